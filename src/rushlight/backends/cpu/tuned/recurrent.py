"""Plans csrc/kernels/recurrent.cpp."""

from __future__ import annotations

from rushlight.backends.cpu.registry import FLOATS, Library, tuned
from rushlight.backends.interface import Launch, Layout


def _plan(library: Library, cells: Layout, weight: Layout, *, backward: bool) -> Launch | None:
    if weight.dtype not in FLOATS:
        return None
    scratch = library.lstm_scratch(backward, *cells.shape, weight.shape[1], weight.dtype.itemsize == 8)
    return Launch(library.lstm_backward if backward else library.lstm, scratch)


@tuned()
def lstm(
    library: Library, inputs: Layout, h0: Layout, c0: Layout, weight: Layout, *, out: tuple[Layout, ...]
) -> Launch | None:
    return _plan(library, out[1], weight, backward=False)


@tuned()
def lstm_backward(
    library: Library,
    grad_out: Layout | None,
    grad_cells: Layout | None,
    c0: Layout,
    weight: Layout,
    cells: Layout,
    gates: Layout,
    *,
    out: tuple[Layout, ...],
) -> Launch | None:
    return _plan(library, cells, weight, backward=True)

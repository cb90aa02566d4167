"""Plans csrc/kernels/lstm.cpp and gru.cpp."""

from __future__ import annotations

from rushlight.backends.cpu.registry import FLOATS, Library, tuned
from rushlight.backends.interface import Launch, Layout


def _plan(library: Library, kernel: str, states: Layout, weight: Layout) -> Launch | None:
    if weight.dtype not in FLOATS:
        return None
    backward, is_double = kernel.endswith("backward"), weight.dtype.itemsize == 8
    return Launch(
        getattr(library, kernel), library.recurrence_scratch(backward, *states.shape, *weight.shape, is_double)
    )


@tuned()
def lstm(
    library: Library, inputs: Layout, h0: Layout, c0: Layout, weight: Layout, *, out: tuple[Layout, ...]
) -> Launch | None:
    return _plan(library, "lstm", out[1], weight)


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
    return _plan(library, "lstm_backward", cells, weight)


@tuned()
def gru(
    library: Library, inputs: Layout, h0: Layout, weight: Layout, bias: Layout | None, *, out: tuple[Layout, ...]
) -> Launch | None:
    return _plan(library, "gru", out[0], weight)


@tuned()
def gru_backward(
    library: Library,
    grad: Layout,
    h0: Layout,
    weight: Layout,
    states: Layout,
    gates: Layout,
    *,
    out: tuple[Layout, ...],
) -> Launch | None:
    return _plan(library, "gru_backward", states, weight)

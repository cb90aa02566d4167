"""Plans csrc/kernels/softmax.cpp."""

from __future__ import annotations

from functools import partial

from rushlight.backends.cpu.registry import Library, tuned
from rushlight.backends.cpu.tuned._layouts import contiguous_floats
from rushlight.backends.interface import Launch, Layout


def _plan(kernel: str, library: Library, *operands: Layout, dim: int, out: Layout) -> Launch | None:
    return Launch(partial(getattr(library, kernel), dim)) if out.ndim and contiguous_floats(*operands, out) else None


for _kernel in ("softmax", "log_softmax", "softmax_backward", "log_softmax_backward"):
    tuned(name=_kernel)(partial(_plan, _kernel))

"""Plans csrc/kernels/reduction.cpp."""

from __future__ import annotations

from functools import partial
from typing import Any

from rushlight.backends.cpu.registry import FLOATS, Library, tuned
from rushlight.backends.interface import Launch, Layout, Shape

_NORMS = {1.0: "sum_of_magnitudes", 2.0: "euclidean_norm"}


def _plan(kernel: str, library: Library, x: Layout, *, dims: Shape, keepdim: bool, out: Layout) -> Launch | None:
    return Launch(partial(getattr(library, kernel), dims)) if x.dtype in FLOATS else None


for _kernel in ("sum", "mean", "amax", "amin"):
    tuned(name=_kernel)(partial(_plan, _kernel))


@tuned()
def vector_norm(library: Library, x: Layout, *, p: float, **parameters: Any) -> Launch | None:
    return _plan(_NORMS[p], library, x, **parameters) if p in _NORMS else None

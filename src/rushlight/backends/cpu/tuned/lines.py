"""Plans csrc/kernels/statistics.cpp and scans.cpp, which see an array as (outer, length, inner)."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from rushlight.backends.cpu.registry import Library, tuned
from rushlight.backends.cpu.tuned._layouts import contiguous_floats
from rushlight.backends.interface import Launch, Layout, Shape


def _along(dims: Shape, x: Layout, run: Callable[..., object]) -> Launch | None:
    """Run along `dims` as one, if they are adjacent."""
    if not dims or dims[-1] - dims[0] != len(dims) - 1 or not contiguous_floats(x):
        return None
    first, end = dims[0], dims[-1] + 1
    shape = tuple(map(math.prod, (x.shape[:first], x.shape[first:end], x.shape[end:])))
    return Launch(lambda x, *results: run(x.reshape(shape), *results))


def _plan_variance(
    takes_root: bool, library: Library, x: Layout, *, dims: Shape, keepdim: bool, correction: float, out: Layout
) -> Launch | None:
    divisor = max(x.numel // out.numel - correction, 0)
    return _along(dims, x, partial(library.variance, divisor, takes_root)) if out.is_contiguous else None


def _plan_extremes(
    largest: bool, library: Library, x: Layout, *, dims: Shape, keepdim: bool, out: Layout | tuple[Layout, ...]
) -> Launch | None:
    locate = partial(library.locate_extremes, largest)
    if isinstance(out, Layout):
        return _along(dims, x, lambda x, indices: locate(x, None, indices)) if out.is_contiguous else None
    return _along(dims, x, locate) if all(each.is_contiguous for each in out) else None


tuned(name="var")(partial(_plan_variance, False))
tuned(name="std")(partial(_plan_variance, True))
for _kernel in ("max", "argmax", "min", "argmin"):
    tuned(name=_kernel)(partial(_plan_extremes, _kernel.endswith("max")))


@tuned()
def logsumexp(library: Library, x: Layout, *, dims: Shape, keepdim: bool, out: Layout) -> Launch | None:
    return _along(dims, x, library.logsumexp) if out.is_contiguous else None


@tuned()
def cumsum(library: Library, x: Layout, *, dim: int, out: Layout) -> Launch | None:
    return _along((dim,), x, library.cumsum) if out.is_contiguous else None

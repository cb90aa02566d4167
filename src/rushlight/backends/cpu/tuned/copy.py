"""Plans csrc/kernels/copy.cpp."""

from __future__ import annotations

import itertools

import numpy as np

from rushlight.backends.cpu.registry import FLOATS, Library, is_float, tuned
from rushlight.backends.interface import Array, Launch, Layout, Shape, do_nothing

CAST_SOURCES = (*FLOATS, np.dtype(np.bool_), np.dtype(np.uint8), np.dtype(np.int64))


@tuned(bfloat16=True)
def copy(library: Library, x: Layout, *, out: Layout) -> Launch | None:
    is_tuned = x.dtype == out.dtype or (x.dtype in CAST_SOURCES and out.dtype in FLOATS)
    is_tuned = is_tuned or {x.dtype.name, out.dtype.name} == {"bfloat16", "float32"}
    return Launch(library.copy) if is_tuned else None


@tuned(bfloat16=True)
def empty(library: Library, *, out: Layout) -> Launch:
    return Launch(do_nothing)


@tuned(bfloat16=True)
def fill(library: Library, value: type, *, out: Layout) -> Launch | None:
    return Launch(library.fill) if is_float(out) or (out.dtype == np.int64 and value is int) else None


@tuned(bfloat16=True)
def cat(library: Library, *parts: Layout, dim: int, out: Layout) -> Launch:
    starts = list(itertools.accumulate((part.shape[dim] for part in parts[:-1]), initial=0))

    def run(*arrays: Array) -> None:
        for start, part in zip(starts, arrays, strict=False):  # The last array is the result.
            library.copy_part(dim, start, part, arrays[-1])

    return Launch(run)


@tuned(bfloat16=True)
def flip(library: Library, x: Layout, *, dims: Shape, out: Layout) -> Launch:
    backwards = (*(slice(None, None, -1 if dim in dims else 1) for dim in range(x.ndim)), ...)
    return Launch(lambda x, out: library.copy(x[backwards], out))

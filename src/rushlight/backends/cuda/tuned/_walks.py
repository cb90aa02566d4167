"""Describes arrays of one shape and any strides to `Walk` in kernels/walk.cuh."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rushlight.backends.cuda.launching import Ints
from rushlight.backends.interface import Layout, Shape

THREADS = 256
REALS = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64")

# For kernels that only move elements, and so need an instance for each size and not for each dtype.
WORD_OF_SIZE = {np.dtype(name).itemsize: np.dtype(name) for name in ("uint8", "int16", "int32", "int64")}
_USUAL_RANK = 6  # Walks are padded to this, so that only a higher rank compiles another instance.


class Dimension(NamedTuple):
    size: int
    strides: Shape  # One for each array.


class Walk(NamedTuple):
    runs: int
    words: tuple[int, ...]  # The kernel's argument.

    @property
    def parameter(self) -> Ints:
        return Ints(len(self.words))

    @property
    def blocks(self) -> int:
        """With a thread for each run. No device's memory holds enough runs to pass the limit of a grid."""
        return blocks_for(self.runs)


def blocks_for(threads: int) -> int:
    return -(-threads // THREADS)


def dimensions(shape: Shape, *strides: Shape, row_major: bool = False) -> list[Dimension]:
    """As few as will do, and at least one. The fastest is first: by the first array's strides, unless `row_major`."""
    given = [Dimension(size, tuple(steps)) for size, *steps in zip(shape, *strides, strict=True) if size != 1][::-1]
    if not row_major:
        given.sort(key=lambda each: each.strides[0] or math.inf)
    merged = given[:1] or [Dimension(1, (0,) * len(strides))]
    for outer in given[1:]:
        inner = merged[-1]
        if outer.strides == tuple(inner.size * step for step in inner.strides):
            merged[-1] = Dimension(inner.size * outer.size, inner.strides)
        else:
            merged.append(outer)
    return merged


def walk_along(dims: Sequence[Dimension], lanes: int) -> Walk:
    """Cut the first dimension into runs of `lanes` elements."""
    (width, steps), *outer = dims
    cut = [Dimension(-(-width // lanes), steps), *outer]
    runs = math.prod(each.size for each in cut)
    padding = (0,) * ((_USUAL_RANK - len(cut)) * (1 + len(steps)))
    described = (word for size, strides in cut for word in (size, *strides))
    return Walk(runs, (runs, len(cut), lanes, width, *described, *padding))


def walk_over(out: Layout, *operands: object, lanes: int) -> Walk:
    """In the order of `out`'s memory. Operands are broadcast to it, and a number has a place like an array's."""
    return walk_along(dimensions(out.shape, out.strides, *(spread(each, out.shape) for each in operands)), lanes)


def spread(operand: object, shape: Shape) -> Shape:
    """The strides of `operand`, broadcast to `shape`."""
    if not isinstance(operand, Layout):
        return (0,) * len(shape)
    own = (0 if size == 1 else stride for size, stride in zip(operand.shape, operand.strides, strict=True))
    return (0,) * (len(shape) - operand.ndim) + tuple(own)


def lanes_of(dtype: np.dtype[Any]) -> int:
    """Enough for one access of 16 bytes, but no more than 8, since each lane is another copy of the code."""
    return min(16 // dtype.itemsize, 8)


def widened(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """`Wide` in kernels/common.cuh."""
    return np.dtype(np.float32) if dtype.name in ("float16", "bfloat16") else dtype

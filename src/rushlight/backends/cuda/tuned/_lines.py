"""Shares the lines of an array among teams of threads, as kernels/lines.cuh expects."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from rushlight.backends.cuda import launching
from rushlight.backends.cuda.launching import C_TYPES, Ints, Kernel, Parameter
from rushlight.backends.cuda.tuned._walks import THREADS, blocks_for, dimensions
from rushlight.backends.interface import Layout, Shape

if TYPE_CHECKING:
    from rushlight.backends.cuda.backend import CudaDevice

DType: TypeAlias = np.dtype[Any]

PLAN, TRIPLE = Ints(6), Ints(3)
INT64, FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)
MAX_WIDTH = 2**29  # Places in a line are ints, and a step past its end must not overflow one.

_TILE = 16
_PACK_BYTES = 16
_WARP = 32
_MAX_PARTS = 65535  # The second dimension of a grid.
_BLOCKS_PER_PROCESSOR = 8  # 2,048 threads, which is the most that one holds.


def kernel(file: str, function: str, template: tuple[DType | bool, ...], *parameters: Parameter) -> Kernel:
    arguments = ", ".join(str(each).lower() if isinstance(each, bool) else C_TYPES[each.name] for each in template)
    return launching.kernel(file, f"lines::{function}<{arguments}>", *parameters, threads=THREADS)


def all_contiguous(*layouts: Layout | None) -> bool:
    return all(each is None or each.is_contiguous for each in layouts)


def shape_around(layout: Layout, start: int, stop: int) -> Shape:
    """Its shape as three dimensions, of which the middle one is those from `start` to `stop`."""
    return math.prod(layout.shape[:start]), math.prod(layout.shape[start:stop]), math.prod(layout.shape[stop:])


def strides_around(layout: Layout, start: int, stop: int) -> Shape | None:
    """The strides for `shape_around`, with 0 for a size of 1; or None if it cannot be viewed so."""
    parts = slice(start), slice(start, stop), slice(stop, None)
    groups = [dimensions(layout.shape[part], layout.strides[part], row_major=True) for part in parts]
    return None if any(len(group) > 1 for group in groups) else tuple(group[0].strides[0] for group in groups)


def divisor(value: int) -> Shape:
    """The words of a `Divisor`, for a value in [1, 2**31)."""
    shift = (value - 1).bit_length()
    return value, 2**32 * (2**shift - value) // value + 1, shift


class Teams(NamedTuple):
    lines: int
    inner: int
    width: int
    lane_bits: int  # A team has 2 ** lane_bits threads,
    gap_bits: int  # whose numbers are 2 ** gap_bits apart.
    is_packed: bool

    @property
    def plan(self) -> Shape:
        return tuple(self)

    @property
    def blocks(self) -> int:
        return blocks_for(self.lines << self.lane_bits)

    @property
    def tiles(self) -> int:
        """How many a thread takes if its line is in one part."""
        return -(-self.width // (_TILE << self.lane_bits))

    def parts(self, device: CudaDevice) -> int:
        """Into how many parts to cut each line, so that there are blocks enough to fill the device."""
        wanted = device.properties.multi_processor_count * _BLOCKS_PER_PROCESSOR
        return max(1, min(wanted // self.blocks, self.tiles, _MAX_PARTS))

    def of_parts(self, parts: int, dtype: DType) -> Teams:
        """The teams that join the results of `parts`, which are an array of (parts, lines)."""
        return teams((1, parts, self.lines), dtype, abreast=min(self.lines, 8))


def teams(shape: Shape, dtype: DType, *, abreast: int = 1, run: int = 0) -> Teams:
    """Teams for the lines along the middle of three dimensions.

    Either `abreast` lines lie side by side in memory, or a line is made of stretches of `run` adjacent elements.
    """
    outer, width, inner = shape
    gap_bits = (min(abreast, _WARP) - 1).bit_length()
    lane_bits = (min(-(-width // _TILE), THREADS >> gap_bits) - 1).bit_length()
    is_packed = run > 0 and run * dtype.itemsize % _PACK_BYTES == 0
    return Teams(outer * inner, inner, width, lane_bits, gap_bits, is_packed)


def teams_along(shape: Shape, strides: Shape, dtype: DType) -> Teams | None:
    """Teams that read an array of three dimensions in the order of its memory, or None if it is too large."""
    _, width, inner = shape
    made = teams(shape, dtype, run=width) if strides[1] == 1 else teams(shape, dtype, abreast=inner)
    return made if width <= MAX_WIDTH and made.blocks <= launching.MAX_BLOCKS else None

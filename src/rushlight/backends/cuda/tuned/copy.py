"""Plans kernels/copy.cu."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from rushlight.backends.cuda.arrays import BYTE, DeviceArray
from rushlight.backends.cuda.launching import C_TYPES, Unsigned, kernel
from rushlight.backends.cuda.registry import tuned
from rushlight.backends.cuda.tuned._walks import (
    REALS,
    THREADS,
    WORD_OF_SIZE,
    Dimension,
    blocks_for,
    dimensions,
    lanes_of,
    spread,
    walk_along,
    walk_over,
)
from rushlight.backends.interface import Launch, Layout, Number, do_nothing

if TYPE_CHECKING:
    from rushlight.backends.cuda.backend import CudaDevice

Copy: TypeAlias = Callable[[DeviceArray | int, DeviceArray | int], None]

_CAST_LANES = 4
_TILE = 32
_LEAST_TILED = 12  # With a shorter side, most of a tile's threads would idle.


def plan_copy(x: Layout, out: Layout) -> Copy:
    """Return `run(x, out)`, which takes arrays or addresses. It broadcasts, and casts between any two of `REALS`."""
    dims = dimensions(out.shape, out.strides, spread(x, out.shape))
    if x.dtype != out.dtype:
        return _cast(dims, x.dtype, out.dtype)
    word = WORD_OF_SIZE[out.dtype.itemsize]
    if transposed := _transposed(dims, word):
        return transposed
    walk = walk_along(dims, lanes_of(word))
    move = kernel("copy.cu", f"strided::copy<{lanes_of(word)}>", walk.parameter, word, word)
    blocks, words = walk.blocks, walk.words
    return lambda x, out: move(blocks, words, out, x)


def _cast(dims: list[Dimension], source: np.dtype[Any], target: np.dtype[Any]) -> Copy:
    walk, place = walk_along(dims, _CAST_LANES), REALS.index(source.name)
    sources = ", ".join(C_TYPES[name] for name in REALS)
    cast = kernel("copy.cu", f"strided::cast<{_CAST_LANES}, {sources}>", walk.parameter, target, BYTE, int)
    blocks, words = walk.blocks, walk.words
    return lambda x, out: cast(blocks, words, out, x, place)


def _transposed(dims: list[Dimension], word: np.dtype[Any]) -> Copy | None:
    columns, *others = dims
    rows = next((each for each in others if each.strides[1] == 1), None)
    if rows is None or columns.strides[0] != 1 or columns.strides[1] <= 1:
        return None
    if min(rows.size, columns.size) < _LEAST_TILED:
        return None

    def in_tiles(side: Dimension, *corner: int) -> Dimension:
        return Dimension(-(-side.size // _TILE), tuple(_TILE * step for step in (*side.strides, *corner)))

    batch = (Dimension(each.size, (*each.strides, 0, 0)) for each in others if each is not rows)
    tiles = walk_along([in_tiles(columns, 0, 1), in_tiles(rows, 1, 0), *batch], 1)
    turn = kernel("copy.cu", f"strided::copy_transposed<{THREADS}>", tiles.parameter, word, word, int, int, int, int)
    matrix = rows.size, columns.size, rows.strides[0], columns.strides[1]
    return lambda x, out: turn(tiles.runs, tiles.words, out, x, *matrix)


def _can_copy(x: Layout, out: Layout) -> bool:
    if x.dtype == out.dtype:
        return out.dtype.itemsize in WORD_OF_SIZE
    return x.dtype.name in REALS and out.dtype.name in REALS


@tuned()
def copy(device: CudaDevice, x: Layout, *, out: Layout) -> Launch | None:
    return Launch(plan_copy(x, out)) if _can_copy(x, out) else None


@tuned()
def cat(device: CudaDevice, *parts: Layout, dim: int, out: Layout) -> Launch | None:
    if not all(_can_copy(part, out) for part in parts):
        return None
    copies = {part: plan_copy(part, out._replace(shape=part.shape)) for part in parts}
    lengths = (part.shape[dim] * out.strides[dim] * out.dtype.itemsize for part in parts[:-1])
    steps = [(copies[part], start) for part, start in zip(parts, itertools.accumulate(lengths, initial=0), strict=True)]

    def run(*arrays: DeviceArray) -> None:
        for (copy_part, start), part in zip(steps, arrays, strict=False):  # The last array is the result.
            copy_part(part, arrays[-1].address + start)

    return Launch(run)


@tuned()
def empty(device: CudaDevice, *, out: Layout) -> Launch:
    return Launch(do_nothing)


@tuned()
def fill(device: CudaDevice, value: type, *, out: Layout) -> Launch | None:
    if (word := WORD_OF_SIZE.get(out.dtype.itemsize)) is None:
        return None
    walk = walk_over(out, lanes=lanes_of(word))
    write = kernel("copy.cu", f"strided::fill<{lanes_of(word)}>", walk.parameter, word, Unsigned)

    def run(value: Number, out: DeviceArray) -> None:
        with np.errstate(all="ignore"):
            element = np.asarray(value).astype(out.dtype)
        write(walk.blocks, walk.words, out, int.from_bytes(element.tobytes(), "little"))

    return Launch(run)


@tuned()
def arange(device: CudaDevice, start: type, step: type, *, out: Layout) -> Launch | None:
    if out.dtype.name not in REALS:
        return None
    number = int if issubclass(start, int) and issubclass(step, int) else float
    count_up = kernel("copy.cu", "strided::arange", out.dtype, int, int, number, number)
    (count,), (stride,) = out.shape, out.strides
    return Launch(lambda start, step, out: count_up(blocks_for(count), out, count, stride, start, step))


@tuned()
def tril(device: CudaDevice, x: Layout, *, diagonal: int, out: Layout) -> Launch | None:
    return _band(x, out, -x.shape[-2], diagonal)


@tuned()
def triu(device: CudaDevice, x: Layout, *, diagonal: int, out: Layout) -> Launch | None:
    return _band(x, out, diagonal, x.shape[-1])


def _band(x: Layout, out: Layout, lowest: int, highest: int) -> Launch | None:
    if (word := WORD_OF_SIZE.get(out.dtype.itemsize)) is None:
        return None
    bounds = [min(max(each, -x.shape[-2]), x.shape[-1]) for each in (lowest, highest)]
    diagonals = (0,) * (x.ndim - 2) + (-1, 1)
    walk = walk_along(dimensions(out.shape, out.strides, x.strides, diagonals), lanes_of(word))
    keep = kernel("copy.cu", f"strided::keep_band<{lanes_of(word)}>", walk.parameter, word, word, int, int)
    return Launch(lambda x, out: keep(walk.blocks, walk.words, out, x, *bounds))

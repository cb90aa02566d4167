"""Kernels that read or write at given positions. Each checks every index before it writes anything."""

from __future__ import annotations

from typing import Any

from rushlight.backends.interface import Array, Layout, Number, Shape
from rushlight.backends.portable._blockwise import BLOCK, blocks
from rushlight.backends.portable.registry import ArrayModule, kernel

_INDEX_BYTES = 8


def check_indices(index: Array, size: int, dim: int, lowest: int = 0, error: type[Exception] = IndexError) -> None:
    for extreme in (index.min(), index.max()) if index.size else ():
        if not lowest <= extreme < size:
            raise error(f"index {extreme} is out of bounds for dimension {dim} with size {size}")


def _reading_bytes(x: Layout, index: Layout, *, out: Layout, **parameters: Any) -> int:
    return out.nbytes + 2 * _INDEX_BYTES * index.numel


def _writing_bytes(x: Layout, index: Layout, source: object, *, out: Layout, **parameters: Any) -> int:
    return 2 * _INDEX_BYTES * index.numel + (source.nbytes if isinstance(source, Layout) else 0)


def _after(dim: int, *indices: Array) -> tuple[Any, ...]:
    return (slice(None),) * dim + indices


def _along(xp: ArrayModule, index: Array, dim: int) -> tuple[Array, ...]:
    grid = xp.indices([1 if each == dim else size for each, size in enumerate(index.shape)], sparse=True)
    return (*grid[:dim], index, *grid[dim + 1 :])


def _write(xp: ArrayModule, x: Array, where: Any, source: Array | Number, reducer: Any, out: Array) -> None:
    xp.copyto(out, x)
    values = xp.asarray(source).astype(out.dtype, copy=False)
    if reducer is not None:
        reducer.at(out, where, values)
    else:
        out[where] = values


@kernel(temporaries=_reading_bytes)
def index_select(xp: ArrayModule, x: Array, index: Array, *, dim: int, out: Array) -> None:
    check_indices(index, x.shape[dim], dim)
    out[...] = x[_after(dim, index)]


@kernel(temporaries=_writing_bytes)
def index_add(xp: ArrayModule, x: Array, index: Array, source: Array, *, dim: int, out: Array) -> None:
    check_indices(index, x.shape[dim], dim)
    _write(xp, x, _after(dim, index), source, xp.add, out)


def _gathering_bytes(x: Layout, index: Layout, *, dim: int, out: Layout) -> int:
    return _INDEX_BYTES * (sum(index.shape) - index.shape[dim] + 4 * min(index.numel, BLOCK))


@kernel(temporaries=_gathering_bytes)
def gather(xp: ArrayModule, x: Array, index: Array, *, dim: int, out: Array) -> None:
    check_indices(index, x.shape[dim], dim, error=RuntimeError)
    where = _along(xp, index, dim)
    if out.size <= BLOCK:
        out[...] = x[where]
        return
    where = xp.broadcast_arrays(*where)
    for block in blocks(out.shape):
        out[block] = x[tuple(places[block] for places in where)]


def _scatterer(name: str, reducer: str | None) -> None:
    @kernel(temporaries=_writing_bytes, name=name)
    def scatter(xp: ArrayModule, x: Array, index: Array, source: Array | Number, *, dim: int, out: Array) -> None:
        check_indices(index, x.shape[dim], dim, error=RuntimeError)
        _write(xp, x, _along(xp, index, dim), source, reducer and getattr(xp, reducer), out)


_scatterer("scatter", None)
_scatterer("scatter_add", "add")
_scatterer("scatter_prod", "multiply")
_scatterer("scatter_amax", "maximum")
_scatterer("scatter_amin", "minimum")


def _positions(x: Array, positions: Array, dim: int, axes: Shape) -> tuple[Any, ...]:
    indices = [positions[place, ...] for place in range(len(axes))]
    for index, size, axis in zip(indices, x.shape[dim:], axes, strict=False):
        check_indices(index, size, axis, lowest=-size)
    return _after(dim, *indices)


@kernel(temporaries=_reading_bytes)
def index(xp: ArrayModule, x: Array, positions: Array, *, dim: int, axes: Shape, out: Array) -> None:
    out[...] = x[_positions(x, positions, dim, axes)]


@kernel(temporaries=_writing_bytes)
def index_put(
    xp: ArrayModule, x: Array, positions: Array, values: Any, *, dim: int, axes: Shape, accumulate: bool, out: Array
) -> None:
    _write(xp, x, _positions(x, positions, dim, axes), values, xp.add if accumulate else None, out)


@kernel(temporaries=lambda x, *, count, out: out.nbytes)
def nonzero(xp: ArrayModule, x: Array, *, count: int, out: Array) -> None:
    for dim, places in enumerate(xp.nonzero(x)):
        out[:, dim] = places

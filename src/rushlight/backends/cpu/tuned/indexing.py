"""Plans csrc/kernels/indexing.cpp. Taking whole slices is gathering with an index that is broadcast."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from rushlight.backends.cpu.registry import FLOATS, Library, tuned
from rushlight.backends.interface import Array, Launch, Layout, Shape
from rushlight.backends.portable.indexing import check_indices

_Check: TypeAlias = Callable[[Array], None]


def _checker(library: Library, size: int, axis: int, lowest: int = 0, error: type[Exception] = IndexError) -> _Check:
    def check(index: Array) -> None:
        if not library.indices_lie_in(lowest, size, index):
            check_indices(index, size, axis, lowest, error)

    return check


def _as_slices(x: Layout, dim: int, index: Layout) -> tuple[Shape, Shape]:
    """The shapes of the index and of the slices that it picks, with as many dimensions as `x`."""
    before, after = x.shape[:dim], x.shape[dim + 1 :]
    return (*[1] * len(before), index.numel, *[1] * len(after)), (*before, index.numel, *after)


def _reshapes_freely(layout: Layout, shape: Shape) -> bool:
    return layout.is_contiguous or [size for size in layout.shape if size > 1] == [size for size in shape if size > 1]


def _plan_reading(
    library: Library, check: _Check, dim: int, shapes: tuple[Shape, Shape], x: Layout, index: Layout, out: Layout
) -> Launch | None:
    index_shape, out_shape = shapes
    if x.dtype not in (*FLOATS, np.int64) or index.dtype != np.int64:
        return None
    if not (_reshapes_freely(index, index_shape) and _reshapes_freely(out, out_shape)):
        return None

    def run(x: Array, index: Array, out: Array) -> None:
        check(index)
        library.gather(dim, x, index.reshape(index_shape), out.reshape(out_shape))

    return Launch(run)


def _plan_adding(
    library: Library, check: _Check, dim: int, shapes: tuple[Shape, Shape], index: Layout, source: Layout
) -> Launch | None:
    index_shape, source_shape = shapes
    if source.dtype not in FLOATS or index.dtype != np.int64:
        return None
    if not (_reshapes_freely(index, index_shape) and _reshapes_freely(source, source_shape)):
        return None

    def run(x: Array, index: Array, source: Array, out: Array) -> None:
        check(index)
        library.copy(x, out)
        library.scatter_add(dim, index.reshape(index_shape), source.reshape(source_shape), out)

    return Launch(run)


@tuned()
def gather(library: Library, x: Layout, index: Layout, *, dim: int, out: Layout) -> Launch | None:
    check = _checker(library, x.shape[dim], dim, error=RuntimeError)
    return _plan_reading(library, check, dim, (index.shape, index.shape), x, index, out)


@tuned()
def scatter_add(library: Library, x: Layout, index: Layout, source: object, *, dim: int, out: Layout) -> Launch | None:
    if not isinstance(source, Layout):
        return None
    check = _checker(library, x.shape[dim], dim, error=RuntimeError)
    return _plan_adding(library, check, dim, (index.shape, index.shape), index, source)


@tuned()
def index_select(library: Library, x: Layout, index: Layout, *, dim: int, out: Layout) -> Launch | None:
    return _plan_reading(library, _checker(library, x.shape[dim], dim), dim, _as_slices(x, dim, index), x, index, out)


@tuned()
def index_add(library: Library, x: Layout, index: Layout, source: Layout, *, dim: int, out: Layout) -> Launch | None:
    return _plan_adding(library, _checker(library, x.shape[dim], dim), dim, _as_slices(x, dim, index), index, source)


@tuned()
def index(library: Library, x: Layout, positions: Layout, *, dim: int, axes: Shape, out: Layout) -> Launch | None:
    if len(axes) != 1:
        return None
    check = _checker(library, x.shape[dim], axes[0], -x.shape[dim])
    return _plan_reading(library, check, dim, _as_slices(x, dim, positions), x, positions, out)


@tuned()
def index_put(
    library: Library,
    x: Layout,
    positions: Layout,
    values: object,
    *,
    dim: int,
    axes: Shape,
    accumulate: bool,
    out: Layout,
) -> Launch | None:
    picked = (*x.shape[:dim], *positions.shape[1:], *x.shape[dim + 1 :])
    if not accumulate or len(axes) != 1 or not isinstance(values, Layout) or values.shape != picked:
        return None
    check = _checker(library, x.shape[dim], axes[0], -x.shape[dim])
    return _plan_adding(library, check, dim, _as_slices(x, dim, positions), positions, values)

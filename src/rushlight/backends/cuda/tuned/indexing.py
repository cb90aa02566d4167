"""Plans kernels/indexing.cu."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rushlight.backends.cuda import faults
from rushlight.backends.cuda.launching import MAX_BLOCKS, Ints
from rushlight.backends.cuda.registry import FLOATS, tuned
from rushlight.backends.cuda.tuned._lines import (
    INT64,
    MAX_WIDTH,
    PLAN,
    TRIPLE,
    kernel,
    shape_around,
    strides_around,
    teams,
)
from rushlight.backends.cuda.tuned._walks import WORD_OF_SIZE, blocks_for, dimensions, widened
from rushlight.backends.interface import Launch, Layout, Shape

if TYPE_CHECKING:
    from rushlight.backends.cuda.backend import CudaDevice

_FILE = "indexing.cu"
_INDEX_DIMS, _RUN, _WAYS, _CHUNK = 4, 1024, 8, 64  # As in that file.
_DIMS = Ints(_INDEX_DIMS)
_KEY = np.dtype(np.uint64)
_CHECK = (int, faults.FAULT, int)  # The size that an index must be within, and where and how to report one that is not.


def _check(device: CudaDevice, x: Layout, dim: int, error: Callable[[str], Exception] = IndexError) -> Shape:
    return x.shape[dim], device.faults.address, faults.out_of_bounds(error, dim)


def _padded(values: list[int], fill: int) -> Shape:
    return (*[fill] * (_INDEX_DIMS - len(values)), *values)


def _selection(device: CudaDevice, x: Layout, index: Layout, dim: int, out: Layout) -> Callable[..., None] | None:
    outer, _, width = shape_around(x, dim, dim + 1)
    strides, out_strides = strides_around(x, dim, dim + 1), strides_around(out, dim, dim + index.ndim)
    dims, t = dimensions(index.shape, index.strides, row_major=True)[::-1], WORD_OF_SIZE.get(x.dtype.itemsize)
    if t is None or not (strides and out_strides) or len(dims) > _INDEX_DIMS or width > MAX_WIDTH:
        return None
    slices = teams((outer, width, index.numel), t, run=width)
    if slices.blocks > MAX_BLOCKS:
        return None
    i = index.dtype
    return partial(
        kernel(_FILE, "index_select", (t, i), PLAN, TRIPLE, TRIPLE, _DIMS, _DIMS, *_CHECK, t, i, t),
        *((slices.blocks, slices.parts(device), 1), slices.plan, strides, out_strides),
        *(_padded([size for size, _ in dims], 1), _padded([step for _, (step,) in dims], 0), *_check(device, x, dim)),
    )


@tuned()
def index_select(device: CudaDevice, x: Layout, index: Layout, *, dim: int, out: Layout) -> Launch | None:
    select = _selection(device, x, index, dim, out)
    return None if select is None else Launch(select)


@tuned()
def gather(device: CudaDevice, x: Layout, index: Layout, *, dim: int, out: Layout) -> Launch | None:
    dims, t, i = [d for d, size in enumerate(out.shape) if size > 1], WORD_OF_SIZE.get(x.dtype.itemsize), index.dtype
    if t is None or len(dims) > _INDEX_DIMS or not out.is_contiguous or blocks_for(out.numel) > MAX_BLOCKS:
        return None
    return Launch(
        partial(
            kernel(_FILE, "gather", (t, i), int, _DIMS, _DIMS, _DIMS, int, *_CHECK, t, i, t),
            *(blocks_for(out.numel), out.numel, _padded([out.shape[d] for d in dims], 1)),
            _padded([0 if d == dim else x.strides[d] for d in dims], 0),
            _padded([index.strides[d] for d in dims], 0),
            *(x.strides[dim], *_check(device, x, dim, RuntimeError)),
        )
    )


def _sorting(index: Layout, check: Shape) -> Callable[[Any, int, int], int]:
    """A function of the indices and the addresses of two arrays of keys, which returns that of the sorted one."""
    count, blocks = index.numel, blocks_for(index.numel)
    sort = kernel(_FILE, "sort_runs", (index.dtype,), int, int, *_CHECK, index.dtype, _KEY)
    merge = kernel(_FILE, "merge_runs", (), int, int, _KEY, _KEY)

    def run(indices: Any, keys: int, spare: int) -> int:
        sort(blocks, count, index.strides[0], *check, indices, keys)
        length = _RUN
        while length < count:
            merge(blocks, count, length, keys, spare)
            keys, spare, length = spare, keys, length * _WAYS
        return keys

    return run


@tuned()
def index_add(device: CudaDevice, x: Layout, index: Layout, source: Layout, *, dim: int, out: Layout) -> Launch | None:
    t, w, size = x.dtype, widened(x.dtype), x.shape[dim]
    outer, count, width = shape = shape_around(source, dim, dim + 1)
    strides, out_strides = strides_around(source, dim, dim + 1), strides_around(out, dim, dim + 1)
    fits = max(size, count) < 2**31 and blocks_for(source.numel) <= MAX_BLOCKS  # A key has 32 bits for each.
    if not (t.name in (*FLOATS, "int32", "int64") and index.ndim == 1 and strides and out_strides and fits):
        return None
    copy = _selection(device, x, Layout((size,), (1,), INT64), dim, out)
    if copy is None:
        return None
    sort = _sorting(index, _check(device, x, dim))
    sum_chunks = kernel(_FILE, "sum_chunks", (t,), TRIPLE, TRIPLE, _KEY, t, w)
    add = kernel(_FILE, "index_add", (t,), TRIPLE, TRIPLE, TRIPLE, int, _KEY, t, w, t)
    key_bytes, chunk_sums = count * _KEY.itemsize, outer * (count // _CHUNK) * width

    def run(x: Any, index: Any, source: Any, out: Any, scratch: Any) -> None:
        if x.address != out.address:
            copy(x, None, out)
        keys, sums = sort(index, scratch.address, scratch.address + key_bytes), scratch.address + 2 * key_bytes
        if chunk_sums:
            sum_chunks(blocks_for(chunk_sums), shape, strides, keys, source, sums)
        add(blocks_for(outer * count * width), shape, strides, out_strides, size, keys, source, sums, out)

    return Launch(run, 2 * key_bytes + chunk_sums * w.itemsize)

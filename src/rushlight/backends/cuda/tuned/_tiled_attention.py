"""Attention as cuBLAS's products around kernels/attention.cu, on one tile of scores at a time.

A tile is a *block* of key heads, with one *band* of queries: some rows, of one of the query heads that share each key
head. Both are cut by shapes alone, and the gradients of keys and values are summed in the order of the bands.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rushlight.backends.cuda import cublas
from rushlight.backends.cuda.launching import Ints, Parameter, Unsigned, kernel
from rushlight.backends.cuda.tuned._gemm import Gemm, addressable, is_addressable, plan_gemm, transposed
from rushlight.backends.cuda.tuned._staging import Scratch, dense
from rushlight.backends.cuda.tuned._walks import THREADS, spread, widened
from rushlight.backends.cuda.tuned.copy import plan_copy
from rushlight.backends.interface import Launch, Layout, Shape
from rushlight.backends.portable.philox import dropout_rule

if TYPE_CHECKING:
    from rushlight.backends.cuda.backend import CudaDevice

# Scores in a tile, unless one row has more. Between these, scratch keeps in proportion to the queries.
SMALLEST_TILE, LARGEST_TILE, _SCORES_PER_ELEMENT = 1 << 20, 1 << 23, 8

_RANK = 5  # `kRank` in the kernels.
_ROWS_PER_BLOCK = THREADS // 32
_PITCH_UNIT = 8  # Aligned rows let cuBLAS use its fastest kernels.
_LARGEST_SIDE = 2**30


class _Block(NamedTuple):
    corner: Shape  # In the leading dimensions of the keys.
    shape: Shape
    first_head: int


class _Band(NamedTuple):
    member: int  # Which of the query heads of a key head.
    top: int
    rows: int
    keys: int  # Those after them are hidden from all its rows.
    is_first: bool


class _Tiling:
    """What the two passes share. Every layout has a dimension of heads."""

    def __init__(
        self, device: CudaDevice, query: Layout, key: Layout, mask: Layout | None, causal: bool, dropout_p: float
    ) -> None:
        self.handle, self.scratch = cublas.handle_of(device), Scratch()
        self.dtype, self.wide = query.dtype, widened(query.dtype)
        self._lead, self._causal = key.shape[:-2], causal
        self._queries, self._keys, self._group = query.shape[-2], key.shape[-2], query.shape[-3] // key.shape[-3]
        self._pitch = self._keys + -self._keys % _PITCH_UNIT

        room = min(max(SMALLEST_TILE, _SCORES_PER_ELEMENT * query.numel), LARGEST_TILE)
        rows = _even_share(self._queries, room // self._pitch)
        self.blocks = list(_blocks(self._lead, room // (rows * self._pitch)))
        self.bands = list(self._bands(rows))
        self._scores = math.prod(self.blocks[0].shape) * rows * self._pitch

        self._workspace_size = cublas.workspace_size(device, self._scores * self.wide.itemsize)
        self._workspace = self.scratch.reserve(self._workspace_size)
        self.shape = (1,) * (_RANK + 1 - query.ndim) + query.shape[:-1]
        self.mask_strides = spread(mask, (*self.shape, self._keys))
        self.dropout = dropout_rule(dropout_p)
        # The kernels' parameters from the tile to dropout.
        masks = np.dtype(bool) if mask is None else mask.dtype
        self.parameters: tuple[Parameter, ...] = (Ints(8), Ints(_RANK), masks, Ints(_RANK + 1), Unsigned, int, float)

    def _bands(self, height: int) -> Iterator[_Band]:
        """The first has all the keys, so that it can write their gradients and the others add to them."""
        tops = reversed(range(0, self._queries, height))
        for number, (top, member) in enumerate(itertools.product(tops, range(self._group))):
            rows = min(height, self._queries - top)
            keys = min(top + rows, self._keys) if self._causal and number else self._keys
            yield _Band(member, top, rows, keys, not number)

    def reserve_scores(self) -> tuple[int, int]:
        """Offsets for a tile in the wide type, and for what is made of it in the operands' type."""
        wide = self.scratch.reserve(self._scores * self.wide.itemsize)
        return wide, wide if self.dtype == self.wide else self.scratch.reserve(self._scores * self.dtype.itemsize)

    def prepare(self, base: int) -> None:
        self.handle.prepare(base + self._workspace, self._workspace_size)

    def gemm(self, left: Layout, right: Layout, out: Layout, alpha: float = 1, beta: float = 0) -> Gemm:
        gemm = plan_gemm(self.handle, left, right, out, alpha, beta)
        assert gemm is not None  # `_can_tile` has seen to that.
        return gemm

    # A tile's part of each kind of array.

    def scores(self, heads: Shape, band: _Band, dtype: np.dtype[Any]) -> Layout:
        padded = dense(Layout((*heads, band.rows, self._pitch), (), dtype))
        return padded._replace(shape=(*heads, band.rows, band.keys))

    def of_queries(self, whole: Layout, heads: Shape, band: _Band) -> Layout:
        *batch, head, row, column = whole.strides
        return Layout((*heads, band.rows, whole.shape[-1]), (*batch, head * self._group, row, column), whole.dtype)

    def of_keys(self, whole: Layout, heads: Shape, band: _Band) -> Layout:
        return whole._replace(shape=(*heads, band.keys, whole.shape[-1]))

    def query_offset(self, whole: Layout, block: _Block, band: _Band) -> int:
        return _offset(whole, (*block.corner[:-1], block.corner[-1] * self._group + band.member, band.top))

    def tile(self, block: _Block, band: _Band) -> tuple[int, tuple[int, ...]]:
        """The blocks of threads for a kernel, and its `Tile`."""
        heads, head_step = math.prod(block.shape), self._group * self._queries
        first = block.first_head * head_step + band.member * self._queries + band.top
        words = heads, band.rows, band.keys, self._pitch, first, head_step, self._keys, self._causal
        return -(-heads * band.rows // _ROWS_PER_BLOCK), words


def forward(
    device: CudaDevice,
    query: Layout,
    key: Layout,
    value: Layout,
    mask: Layout | None,
    result: Layout,
    *,
    causal: bool,
    scale: float,
    dropout_p: float,
) -> Launch | None:
    *given, result = map(_with_heads, (query, key, value, result))
    query, key, value = wanted = list(map(addressable, given))
    if not _can_tile(*wanted, result):
        return None
    tiling = _Tiling(device, query, key, mask, causal, dropout_p)
    fetches = list(map(tiling.scratch.stage, given, wanted))
    scores_at, weights_at = tiling.reserve_scores()
    weigh = kernel("attention.cu", "attention::weigh", tiling.wide, tiling.dtype, tiling.wide, *tiling.parameters)

    @functools.cache
    def products(heads: Shape, band: _Band) -> tuple[Gemm, Gemm]:
        queries, results = (tiling.of_queries(each, heads, band) for each in (query, result))
        keys, values = (tiling.of_keys(each, heads, band) for each in (key, value))
        return (
            tiling.gemm(queries, transposed(keys), tiling.scores(heads, band, tiling.wide), scale),
            tiling.gemm(tiling.scores(heads, band, tiling.dtype), values, results),
        )

    _plan_all(tiling, products)

    def run(*arguments: Any) -> None:
        *inputs, masks, seed, out, log_sums, spare = arguments
        base = spare.address
        at_query, at_key, at_value = (fetch(each, base) for fetch, each in zip(fetches, inputs, strict=True))
        scores, weights = base + scores_at, base + weights_at
        masking = tiling.shape, masks, tiling.mask_strides, seed, *tiling.dropout
        tiling.prepare(base)
        for block, band in itertools.product(tiling.blocks, tiling.bands):
            score, mix = products(block.shape, band)
            blocks, tile = tiling.tile(block, band)
            score.run(at_query + tiling.query_offset(query, block, band), at_key + _offset(key, block.corner), scores)
            weigh(blocks, scores, weights, log_sums, tile, *masking)
            target = out.address + tiling.query_offset(result, block, band)
            mix.run(weights, at_value + _offset(value, block.corner), target)

    return Launch(run, tiling.scratch.size)


class _KeyGradient:
    """Where a block's gradient of the keys or the values is summed: in place, or in float32 if that would round it."""

    def __init__(self, tiling: _Tiling, out: Layout) -> None:
        self._out = self.sums = out
        self._offset: int | None = None
        if len(tiling.bands) > 1 and out.dtype != tiling.wide:
            self.sums = dense(Layout((*tiling.blocks[0].shape, *out.shape[-2:]), (), tiling.wide))
            self._offset = tiling.scratch.reserve(self.sums.nbytes)
            shapes = {block.shape: (*block.shape, *out.shape[-2:]) for block in tiling.blocks}
            self._copies = {
                heads: plan_copy(self.sums._replace(shape=shape), out._replace(shape=shape))
                for heads, shape in shapes.items()
            }

    def address(self, block: _Block, out: int, base: int) -> int:
        return out + _offset(self._out, block.corner) if self._offset is None else base + self._offset

    def finish(self, block: _Block, out: int, base: int) -> None:
        if self._offset is not None:
            self._copies[block.shape](base + self._offset, out + _offset(self._out, block.corner))


def backward(
    device: CudaDevice,
    grad: Layout,
    query: Layout,
    key: Layout,
    value: Layout,
    mask: Layout | None,
    result: Layout,
    out: Sequence[Layout],
    *,
    causal: bool,
    scale: float,
    dropout_p: float,
) -> Launch | None:
    given = list(map(_with_heads, (grad, query, key, value)))
    grad, query, key, value = wanted = list(map(addressable, given))
    grad_query, *others = out = list(map(_with_heads, out))
    if not _can_tile(*wanted, *out):
        return None
    tiling = _Tiling(device, query, key, mask, causal, dropout_p)
    dtype, wide = tiling.dtype, tiling.wide
    fetches = list(map(tiling.scratch.stage, given, wanted))
    places = *tiling.reserve_scores(), *tiling.reserve_scores()
    grad_key, grad_value = (_KeyGradient(tiling, each) for each in others)
    line = dtype, Ints(_RANK + 1)
    parameters = wide, wide, dtype, dtype, wide, *tiling.parameters, *line, *line, int
    weigh = kernel("attention.cu", "attention::weigh_backward", *parameters)
    width = value.shape[-1]
    grad_strides, result_strides = (spread(each, (*tiling.shape, width)) for each in (grad, result))

    @functools.cache
    def products(heads: Shape, band: _Band) -> tuple[Gemm, ...]:
        grads, queries, to_queries = (tiling.of_queries(each, heads, band) for each in (grad, query, grad_query))
        of_keys = key, value, grad_key.sums, grad_value.sums
        keys, values, to_keys, to_values = (tiling.of_keys(each, heads, band) for each in of_keys)
        scores, weights = tiling.scores(heads, band, wide), tiling.scores(heads, band, dtype)
        beta = 0 if band.is_first else 1
        return (
            tiling.gemm(queries, transposed(keys), scores, scale),
            tiling.gemm(grads, transposed(values), scores),
            tiling.gemm(weights, keys, to_queries, scale),
            tiling.gemm(transposed(weights), queries, to_keys, scale, beta),
            tiling.gemm(transposed(weights), grads, to_values, 1, beta),
        )

    _plan_all(tiling, products)

    def run(*arguments: Any) -> None:
        *inputs, masks, seed, results, log_sums, to_query, to_key, to_value, spare = arguments
        base = spare.address
        at_grad, at_query, at_key, at_value = (fetch(each, base) for fetch, each in zip(fetches, inputs, strict=True))
        scores, weights, grad_weights, grad_scores = (base + place for place in places)
        masking = tiling.shape, masks, tiling.mask_strides, seed, *tiling.dropout
        lines = at_grad, grad_strides, results, result_strides, width
        tiling.prepare(base)
        for block in tiling.blocks:
            keys, values = at_key + _offset(key, block.corner), at_value + _offset(value, block.corner)
            for band in tiling.bands:
                score, unmix, for_query, for_key, for_value = products(block.shape, band)
                blocks, tile = tiling.tile(block, band)
                queries = at_query + tiling.query_offset(query, block, band)
                grads = at_grad + tiling.query_offset(grad, block, band)
                score.run(queries, keys, scores)
                unmix.run(grads, values, grad_weights)
                weigh(blocks, scores, grad_weights, weights, grad_scores, log_sums, tile, *masking, *lines)
                for_query.run(grad_scores, keys, to_query.address + tiling.query_offset(grad_query, block, band))
                for_key.run(grad_scores, queries, grad_key.address(block, to_key.address, base))
                for_value.run(weights, grads, grad_value.address(block, to_value.address, base))
            grad_key.finish(block, to_key.address, base)
            grad_value.finish(block, to_value.address, base)

    return Launch(run, tiling.scratch.size)


def _plan_all(tiling: _Tiling, products: Callable[[Shape, _Band], object]) -> None:
    """Fill their cache now, since a replay must not read the settings of its own time."""
    for heads, band in itertools.product({block.shape for block in tiling.blocks}, tiling.bands):
        products(heads, band)


def _with_heads(layout: Layout) -> Layout:
    return layout if layout.ndim > 2 else Layout((1, *layout.shape), (0, *layout.strides), layout.dtype)


def _can_tile(*layouts: Layout) -> bool:
    return all(
        each.ndim <= _RANK + 1 and is_addressable(each) and max(each.shape[-2:]) <= _LARGEST_SIDE for each in layouts
    )


def _offset(layout: Layout, corner: Shape) -> int:
    return sum(index * stride for index, stride in zip(corner, layout.strides, strict=False)) * layout.dtype.itemsize


def _even_share(total: int, most: int) -> int:
    """The size that cuts `total` into as few parts as `most` does, with no sliver at the end."""
    parts = -(-total // max(most, 1))
    return -(-total // parts)


def _blocks(lead: Shape, most_heads: int) -> Iterator[_Block]:
    """Consecutive heads that form a box: one dimension is cut, and those inside it are whole. The first is largest."""
    cut = next(dim for dim in range(len(lead)) if math.prod(lead[dim + 1 :]) <= max(most_heads, 1))
    inner = lead[cut + 1 :]
    step, first = _even_share(lead[cut], most_heads // math.prod(inner)), 0
    for *outer, start in itertools.product(*map(range, lead[:cut]), range(0, lead[cut], step)):
        shape = (*(1,) * cut, min(step, lead[cut] - start), *inner)
        yield _Block((*outer, start, *(0,) * len(inner)), shape, first)
        first += math.prod(shape)

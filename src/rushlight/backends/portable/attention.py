"""Attention, on a few queries of one head at a time. csrc/kernels/attention.cpp describes the arrays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from rushlight.backends.interface import Array, Layout, Shape
from rushlight.backends.portable import philox
from rushlight.backends.portable._half import working_dtype
from rushlight.backends.portable.registry import ArrayModule, kernel

_TILE = 1 << 16  # Elements of scores, unless one row has more.


class _Tile(NamedTuple):
    rows: tuple[Any, ...]  # Indexes the tile's queries.
    key_head: Shape
    scores: Array
    dropout: Array | float  # The factors of its weights.


def _tile_height(key: Array | Layout, value: Array | Layout) -> int:
    return max(1, _TILE // max(*key.shape[-2:], value.shape[-1], 1))


def _tiles(
    xp: ArrayModule,
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    seed: int,
    *,
    causal: bool,
    scale: float,
    dropout_p: float,
) -> Iterator[_Tile]:
    dtype, height, queries, keys = working_dtype(query.dtype), _tile_height(key, value), query.shape[-2], key.shape[-2]
    if mask is not None:
        mask = xp.broadcast_to(mask, (*query.shape[:-1], keys))
    for number, head in enumerate(itertools.product(*map(range, query.shape[:-2]))):
        key_head = (*head[:-1], head[-1] * key.shape[-3] // query.shape[-3]) if head else ()
        for top in range(0, queries, height):
            rows: tuple[Any, ...] = (*head, slice(top, top + height))
            scores = xp.matmul(query[rows], key[key_head].T, dtype=dtype)
            scores *= scale
            if mask is not None:
                scores += xp.where(mask[rows], 0, -math.inf) if mask.dtype == bool else mask[rows]
            if causal:
                scores[xp.arange(top, top + len(scores))[:, None] < xp.arange(keys)] = -math.inf
            dropout: Array | float = 1.0
            if dropout_p:
                first = (number * queries + top) * keys
                dropout = philox.dropout_factors(xp, seed, dropout_p, first, scores.size, dtype).reshape(scores.shape)
            yield _Tile(rows, key_head, scores, dropout)


def _temporaries(query: Layout, key: Layout, value: Layout, *_: Any, **__: Any) -> int:
    height, keys = min(_tile_height(key, value), query.shape[-2]), key.shape[-2]
    width, itemsize = key.shape[-1] + value.shape[-1], working_dtype(query.dtype).itemsize
    return height * keys * (6 * itemsize + philox.BYTES_PER_ELEMENT) + 3 * (height + keys) * width * itemsize


@kernel(temporaries=_temporaries)
def attention(
    xp: ArrayModule, query: Array, key: Array, value: Array, *masking: Any, out: tuple[Array, Array], **settings: Any
) -> None:
    result, log_sums = out
    for rows, key_head, scores, dropout in _tiles(xp, query, key, value, *masking, **settings):
        largest = scores.max(axis=1, keepdims=True, initial=-math.inf)
        largest[largest == -math.inf] = 0  # A hidden row gets weights of 0, not NaN.
        weights = xp.exp(scores - largest)
        total = weights.sum(axis=1, keepdims=True)
        total[total == 0] = 1
        weights *= dropout
        result[rows] = weights @ value[key_head] / total
        log_sums[rows] = xp.concatenate([largest, xp.log(total)], axis=1)


def _backward_temporaries(grad: Layout, query: Layout, key: Layout, value: Layout, *_: Any, **__: Any) -> int:
    widened = 0 if working_dtype(key.dtype) == key.dtype else 4 * (key.numel + value.numel)
    return _temporaries(query, key, value) + widened


@kernel(temporaries=_backward_temporaries)
def attention_backward(
    xp: ArrayModule,
    grad: Array,
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    seed: int,
    result: Array,
    log_sums: Array,
    *,
    out: tuple[Array, Array, Array],
    **settings: Any,
) -> None:
    dtype = working_dtype(query.dtype)
    grad_query = out[0]
    grad_key, grad_value = (each if each.dtype == dtype else xp.empty(each.shape, dtype) for each in out[1:])
    grad_key[...], grad_value[...] = 0, 0
    for rows, key_head, scores, dropout in _tiles(xp, query, key, value, mask, seed, **settings):
        incoming = grad[rows].astype(dtype)
        weights = xp.exp(scores - log_sums[rows][:, :1] - log_sums[rows][:, 1:])
        grad_value[key_head] += (weights * dropout).T @ incoming
        slopes = incoming @ value[key_head].T * dropout - (incoming * result[rows]).sum(axis=1, keepdims=True)
        slopes *= weights * settings["scale"]
        grad_query[rows] = slopes @ key[key_head]
        grad_key[key_head] += slopes.T @ query[rows]
    if grad_key is not out[1]:
        out[1][...], out[2][...] = grad_key, grad_value

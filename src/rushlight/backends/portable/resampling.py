"""Resampling along one dimension, as a product with a sparse matrix that has a row for each new element."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rushlight.backends.interface import Array, Layout
from rushlight.backends.portable._half import working_dtype
from rushlight.backends.portable.registry import ArrayModule, kernel

_BYTES_PER_ENTRY = 128  # While a matrix is being made.
_SMALL_MATRIX = 4096  # Entries. Larger ones are not kept, since they would lie outside the budget.


class _Entries(NamedTuple):
    rows: Array
    columns: Array
    weights: Array


def _triangle(distance: Array) -> Array:
    weights: Array = np.maximum(1 - distance, 0)
    return weights


def _cubic(distance: Array, slope: float) -> Array:
    """Keys's kernel, which has this slope at a distance of 1."""
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * slope
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def _lanczos(distance: Array) -> Array:
    return np.where(distance < 3, np.sinc(distance) * np.sinc(distance / 3), 0)


# The reach of each, and its weight at a distance. Antialiasing follows Pillow, whose cubic is a softer one.
_Filter = tuple[int, Callable[[Array], Array]]
_FILTERS: dict[str, _Filter] = {"linear": (1, _triangle), "cubic": (2, functools.partial(_cubic, slope=-0.75))}
_SMOOTHING: dict[str, _Filter] = {
    "linear": (1, _triangle),
    "cubic": (2, functools.partial(_cubic, slope=-0.5)),
    "lanczos": (3, _lanczos),
}


def _interpolating(method: str, old: int, centers: Array) -> tuple[Array, Array]:
    reach, weigh = _FILTERS[method]
    if method == "linear":
        centers = np.maximum(centers, 0)
    columns = np.floor(centers)[:, None] + np.arange(1 - reach, reach + 1, dtype=centers.dtype)
    return np.clip(columns, 0, old - 1), weigh(abs(columns - centers[:, None]))


def _smoothing(method: str, old: int, centers: Array, step: float) -> tuple[Array, Array]:
    reach, weigh = _SMOOTHING[method]
    stretch = max(step, 1)
    first = np.maximum(np.trunc(centers - reach * stretch + 0.5), 0)
    columns = first[:, None] + np.arange(min(2 * math.ceil(reach * stretch) + 1, old), dtype=centers.dtype)
    weights = np.where(columns < old, weigh(abs(columns + 0.5 - centers[:, None]) / stretch), 0)
    return np.minimum(columns, old - 1), weights / weights.sum(1, keepdims=True)


def _matrix(method: str, old: int, new: int, step: float, align_corners: bool, antialias: bool, dtype: Any) -> _Entries:
    # Places are rounded as PyTorch rounds them, which decides the nearest neighbour when two are as near.
    places, step = np.arange(new, dtype=dtype), dtype.type(step)
    if method.startswith("nearest"):
        columns = np.minimum(np.floor((places if method == "nearest" else places + 0.5) * step), old - 1)[:, None]
        weights = np.ones_like(columns)
    elif antialias:
        columns, weights = _smoothing(method, old, (places + 0.5) * step, step)
    else:
        columns, weights = _interpolating(method, old, places * step if align_corners else (places + 0.5) * step - 0.5)
    rows, taps = np.nonzero(weights)
    return _Entries(rows, columns[rows, taps].astype(np.intp), weights[rows, taps])


def sparse_matrix(transposed: bool, **rule: Any) -> _Entries:
    """The entries that are not zero, row by row."""
    rows, columns, weights = _matrix(**rule)
    if not transposed:
        return _Entries(rows, columns, weights)
    order = np.argsort(columns, kind="stable")
    return _Entries(columns[order], rows[order], weights[order])


def _passes(transposed: bool, **rule: Any) -> list[_Entries]:
    """The matrix in parts that each have at most one entry in a row."""
    rows, columns, weights = sparse_matrix(transposed, **rule)
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    parts = np.split(np.argsort(ranks, kind="stable"), np.cumsum(np.bincount(ranks))[:-1])
    return [_Entries(rows[part], columns[part], weights[part]) for part in parts]


_remembered_passes = functools.lru_cache(maxsize=64)(_passes)


def _count_entries(method: str, new: int, step: float, antialias: bool, **_: object) -> int:
    if method.startswith("nearest"):
        return new
    return new * (2 * math.ceil(_SMOOTHING[method][0] * (max(step, 1) if antialias else 1)) + 1)


def is_worth_keeping(**rule: Any) -> bool:
    return max(_count_entries(**rule), rule["old"]) <= _SMALL_MATRIX


def matrix_bytes(**rule: Any) -> int:
    return _BYTES_PER_ENTRY * _count_entries(**rule)


def _temporaries(x: Layout, *, out: Layout, **rule: Any) -> int:
    copy = 0 if x.is_contiguous else x.nbytes
    return copy + 4 * out.numel * working_dtype(x.dtype).itemsize + matrix_bytes(**rule)


@kernel(temporaries=_temporaries)
def resample(xp: ArrayModule, x: Array, *, dim: int, transposed: bool, out: Array, **rule: Any) -> None:
    x, dtype = xp.ascontiguousarray(x), working_dtype(x.dtype)
    make = _remembered_passes if is_worth_keeping(**rule) else _passes
    passes = make(transposed, dtype=dtype if dtype.kind == "f" else np.dtype(np.float32), **rule)
    if rule["method"].startswith("nearest") and not transposed:
        out[...] = x.take(xp.asarray(passes[0].columns), dim)
        return
    sums = xp.zeros(out.shape, dtype)
    for rows, columns, weights in passes:
        terms = x.take(xp.asarray(columns), dim).astype(dtype, copy=False)
        terms *= xp.asarray(weights).reshape(-1, *[1] * (x.ndim - dim - 1))
        if len(rows) == out.shape[dim]:
            sums += terms
        else:
            sums[(slice(None),) * dim + (xp.asarray(rows),)] += terms
    out[...] = sums

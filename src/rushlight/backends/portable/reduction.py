"""Reductions. Floating-point sums accumulate in float64."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rushlight.backends.interface import Array, Shape
from rushlight.backends.portable._blockwise import widen
from rushlight.backends.portable._lines import block_temporaries, bundles, kept_shape, wide_dtype, windows
from rushlight.backends.portable.registry import ArrayModule, kernel


def _reduction(*, name: str | None = None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register `formula(xp, x, dims, **parameters)`. It gets a bundle of whole lines, and keeps the dimensions."""

    def register(formula: Callable[..., Any]) -> Callable[..., Any]:
        def run(xp: ArrayModule, x: Array, *, dims: Shape, keepdim: bool, out: Array, **parameters: Any) -> None:
            for axes, lines, results in bundles(dims, x, out if keepdim else xp.expand_dims(out, dims)):
                results[...] = formula(xp, lines, axes, **parameters)

        kernel(temporaries=block_temporaries, name=name or formula.__name__)(run)
        return formula

    return register


def _fold(
    xp: ArrayModule, ufunc: Any, start: float, term: Callable[..., Any], x: Array, dims: Shape, *kept: Any
) -> Any:
    """Reduce `term(x, *kept)` in float64, a block at a time. Each of `kept` has one number for each line."""
    result = xp.full(kept_shape(x.shape, dims), start, "float64")
    for block, place in windows(x.shape, dims):
        terms = term(widen(x[block]), *(each[place] for each in kept))
        ufunc(result[place], ufunc.reduce(terms, dims, "float64", keepdims=True), out=result[place])
    return result


def _count(x: Array, dims: Shape) -> int:
    return math.prod(x.shape[dim] for dim in dims)


@_reduction(name="sum")
def total(xp: ArrayModule, x: Array, dims: Shape) -> Any:
    return xp.sum(x, dims, dtype=wide_dtype(x), keepdims=True)


@_reduction()
def mean(xp: ArrayModule, x: Array, dims: Shape) -> Any:
    return total(xp, x, dims) / _count(x, dims)


@_reduction()
def prod(xp: ArrayModule, x: Array, dims: Shape) -> Any:
    return xp.prod(x, dims, dtype=wide_dtype(x), keepdims=True)


@_reduction()
def count_nonzero(xp: ArrayModule, x: Array, dims: Shape) -> Any:
    return _fold(xp, xp.add, 0, lambda block: block != 0, x, dims)


@_reduction()
def var(xp: ArrayModule, x: Array, dims: Shape, *, correction: float) -> Any:
    squares = _fold(xp, xp.add, 0, lambda block, centre: xp.square(block - centre), x, dims, mean(xp, x, dims))
    return squares / max(_count(x, dims) - correction, 0) if x.size else math.nan


@_reduction()
def std(xp: ArrayModule, x: Array, dims: Shape, *, correction: float) -> Any:
    return xp.sqrt(var(xp, x, dims, correction=correction))


@_reduction()
def vector_norm(xp: ArrayModule, x: Array, dims: Shape, *, p: float) -> Any:
    if p == 0:
        return count_nonzero(xp, x, dims)
    if math.isinf(p):
        return _fold(xp, xp.maximum if p > 0 else xp.minimum, -p, xp.abs, x, dims)
    return _fold(xp, xp.add, 0, lambda block: xp.abs(block) ** p, x, dims) ** (1 / p)


@_reduction()
def logsumexp(xp: ArrayModule, x: Array, dims: Shape) -> Any:
    peak = widen(xp.max(x, dims, keepdims=True, initial=-math.inf))
    peak = xp.where(xp.isinf(peak), 0, peak)  # inf - inf would be NaN.
    return xp.log(_fold(xp, xp.add, 0, lambda block, peak: xp.exp(block - peak), x, dims, peak)) + peak


def _method(name: str) -> Callable[..., Any]:
    return lambda xp, x, dims: getattr(xp, name)(x, dims, keepdims=True)


def _search(xp: ArrayModule, x: Array, dims: Shape, largest: bool) -> tuple[Any, Any]:
    """The extreme of each line and its first position. Several `dims` are all of them, as if flattened."""
    find, yields = (xp.argmax, xp.less_equal) if largest else (xp.argmin, xp.greater_equal)
    axis = dims[0] if len(dims) == 1 else None
    values = widen(x[tuple(slice(1 if dim in dims else None) for dim in range(x.ndim))]).copy()
    positions = xp.zeros(values.shape, "int64")
    for block, place in windows(x.shape, dims):
        piece, best = widen(x[block]), values[place]
        found = find(piece, axis, keepdims=True)
        value = piece.take(found) if axis is None else xp.take_along_axis(piece, found, axis)
        found += np.ravel_multi_index([each.start for each in block], x.shape) if axis is None else block[axis].start
        wins = ~yields(value, best) & (best == best)  # A NaN beats all but an earlier NaN.
        xp.copyto(positions[place], found, where=wins)
        xp.copyto(best, value, where=wins)
    return values, positions


def _locator(largest: bool) -> Callable[..., None]:
    """A kernel whose results are the positions, or the values and the positions."""

    def run(xp: ArrayModule, x: Array, *, dims: Shape, keepdim: bool, out: Array | tuple[Array, Array]) -> None:
        results = [
            each if keepdim else xp.expand_dims(each, dims) for each in (out if isinstance(out, tuple) else [out])
        ]
        for axes, lines, *parts in bundles(dims, x, *results, reorder=len(dims) == 1):
            for part, found in zip(parts, _search(xp, lines, axes, largest)[-len(parts) :], strict=True):
                part[...] = found

    return run


for _name in ("any", "all", "amax", "amin"):
    _reduction(name=_name)(_method(_name))
for _name in ("max", "argmax", "min", "argmin"):
    kernel(name=_name, temporaries=block_temporaries)(_locator(largest=_name.endswith("max")))

"""Reductions. Floating-point sums accumulate in float64."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight.backends.interface import Array, Layout, Shape
from rushlight.backends.portable._half import working_dtype
from rushlight.backends.portable.registry import ArrayModule, kernel


def _reduction(*, name: str | None = None, copies: int = 0) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register `formula(xp, x, dims, **parameters)`, which holds up to `copies` arrays like `x` at once."""

    def bound(x: Layout, *, out: Layout, **parameters: Any) -> int:
        return copies * x.numel * max(x.dtype.itemsize, 4) + 4 * 8 * out.numel

    def register(formula: Callable[..., Any]) -> Callable[..., Any]:
        def run(xp: ArrayModule, x: Array, *, dims: Shape, keepdim: bool, out: Array, **parameters: Any) -> None:
            if out.size:
                out[...] = xp.reshape(formula(xp, x, dims, **parameters), out.shape)

        kernel(temporaries=bound, name=name or formula.__name__)(run)
        return formula

    return register


def _wide(x: Array) -> str:
    return "float64" if x.dtype.kind == "f" else "int64"


def _count(x: Array, dims: Shape) -> int:
    return math.prod(x.shape[dim] for dim in dims)


@_reduction(name="sum")
def total(xp: ArrayModule, x: Array, dims: Shape) -> Any:
    return xp.sum(x, dims, dtype=_wide(x), keepdims=True)


@_reduction()
def mean(xp: ArrayModule, x: Array, dims: Shape) -> Any:
    return total(xp, x, dims) / _count(x, dims)


@_reduction()
def prod(xp: ArrayModule, x: Array, dims: Shape) -> Any:
    return xp.prod(x, dims, dtype=_wide(x))


@_reduction(copies=1)
def var(xp: ArrayModule, x: Array, dims: Shape, *, correction: float) -> Any:
    deviations = xp.asarray(x - mean(xp, x, dims).astype(working_dtype(x.dtype)))
    # The rounded mean is slightly off, which shows as a sum of deviations that is not zero.
    count, drift = _count(x, dims), total(xp, deviations, dims)
    squares = total(xp, xp.square(deviations, out=deviations), dims)
    return xp.maximum(squares - drift * drift / count, 0) / max(count - correction, 0)


@_reduction(copies=1)
def std(xp: ArrayModule, x: Array, dims: Shape, *, correction: float) -> Any:
    return xp.sqrt(var(xp, x, dims, correction=correction))


@_reduction(copies=1)
def vector_norm(xp: ArrayModule, x: Array, dims: Shape, *, p: float) -> Any:
    if p == 0:
        return total(xp, x != 0, dims)
    sizes = xp.asarray(xp.abs(x, dtype=working_dtype(x.dtype)))
    if math.isinf(p):
        return sizes.max(dims) if p > 0 else sizes.min(dims)
    sizes **= p
    return total(xp, sizes, dims) ** (1 / p)


@_reduction(copies=1)
def logsumexp(xp: ArrayModule, x: Array, dims: Shape) -> Any:
    peak = xp.max(x, dims, keepdims=True) if x.size else xp.zeros((), x.dtype)
    peak = xp.where(xp.isinf(peak), 0, peak).astype(working_dtype(x.dtype))  # inf - inf would be NaN.
    shifted = xp.asarray(x - peak)
    return xp.log(total(xp, xp.exp(shifted, out=shifted), dims)) + peak


def _method(name: str) -> Callable[..., Any]:
    return lambda xp, x, dims: getattr(xp, name)(x, dims)


def _position(name: str) -> Callable[..., Any]:
    return lambda xp, x, dims: getattr(xp, name)(x, dims[0] if len(dims) == 1 else None)


def _value_and_position(name: str) -> Callable[..., None]:
    def run(xp: ArrayModule, x: Array, *, dims: Shape, keepdim: bool, out: tuple[Array, Array]) -> None:
        values, indices = out
        x, axis = xp.atleast_1d(x), dims[0] if dims else 0
        found = getattr(xp, name)(x, axis, keepdims=True)
        indices[...] = found.reshape(indices.shape)
        values[...] = xp.take_along_axis(x, found, axis).reshape(values.shape)

    return run


def _located_bytes(x: Layout, *, out: tuple[Layout, Layout], **parameters: Any) -> int:
    return x.nbytes + 3 * out[1].nbytes


for _name in ("any", "all", "amax", "amin"):
    _reduction(name=_name)(_method(_name))
for _name in ("max", "min"):
    _reduction(name=f"arg{_name}", copies=1)(_position(f"arg{_name}"))
    kernel(name=_name, temporaries=_located_bytes)(_value_and_position(f"arg{_name}"))


@kernel(temporaries=lambda x, *, dim, out: 8 * x.numel)
def cumsum(xp: ArrayModule, x: Array, *, dim: int, out: Array) -> None:
    sums = xp.atleast_1d(x).astype(_wide(x))
    out[...] = xp.cumsum(sums, dim, out=sums).reshape(out.shape)

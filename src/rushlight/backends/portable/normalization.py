"""Layer, RMS, group and batch normalisation."""

from __future__ import annotations

import math
from typing import Any

from rushlight.backends.interface import Array, Shape
from rushlight.backends.portable._doubles import doubles
from rushlight.backends.portable.registry import ArrayModule, kernel


def _mean(xp: ArrayModule, x: Array, axes: Shape) -> Array:
    # Unlike `mean`, this does not warn if there is nothing to average.
    mean: Array = x.sum(axes, xp.float64, keepdims=True) / math.prod(x.shape[axis] for axis in axes)
    return mean


def _standardize(xp: ArrayModule, x: Array, axes: Shape, eps: float, centered: bool) -> tuple[Array, Array]:
    """Return `x` with a mean square of 1 along `axes`, and the factor that gave it that."""
    deviations = x - _mean(xp, x, axes) if centered else x.astype(xp.float64)
    inverse = 1 / xp.sqrt(_mean(xp, deviations * deviations, axes) + eps)
    deviations *= inverse
    return deviations, inverse


def _scale_and_shift(normal: Array, weight: Array | None, bias: Array | None, out: Array) -> None:
    if weight is not None:
        normal *= weight
    if bias is not None:
        normal += bias
    out[...] = normal


@kernel(temporaries=doubles(4))
def layer_norm(
    xp: ArrayModule,
    x: Array,
    weight: Array | None,
    bias: Array | None,
    *,
    shape: Shape,
    eps: float,
    centered: bool,
    out: Array,
) -> None:
    normal, _ = _standardize(xp, x, tuple(range(-len(shape), 0)), eps, centered)
    _scale_and_shift(normal, weight, bias, out)


@kernel(temporaries=doubles(6))
def layer_norm_backward(
    xp: ArrayModule,
    grad: Array,
    x: Array,
    weight: Array | None,
    *,
    shape: Shape,
    eps: float,
    centered: bool,
    out: tuple[Array, Array, Array],
) -> None:
    grad_x, grad_weight, grad_bias = out
    inner, outer = tuple(range(-len(shape), 0)), tuple(range(x.ndim - len(shape)))
    normal, inverse = _standardize(xp, x, inner, eps, centered)
    grad_weight[...] = (grad * normal).sum(outer)
    grad_bias[...] = grad.sum(outer, xp.float64)
    scaled = xp.multiply(grad, 1 if weight is None else weight, dtype=xp.float64)
    normal *= _mean(xp, scaled * normal, inner)
    if centered:
        scaled -= _mean(xp, scaled, inner)
    scaled -= normal
    grad_x[...] = scaled * inverse


def _all_but_channels(x: Array) -> Shape:
    return (0, *range(2, x.ndim))


def _spread(per_channel: Array | None, x: Array) -> Any:
    """Shape one value for each channel so that it broadcasts against `x`."""
    return None if per_channel is None else per_channel.reshape(per_channel.shape + (1,) * (x.ndim - 2))


def _standardize_channels(xp: ArrayModule, x: Array, mean: Array, variance: Array, eps: float) -> tuple[Array, Array]:
    inverse = 1 / xp.sqrt(_spread(variance, x).astype(xp.float64) + eps)
    normal = xp.subtract(x, _spread(mean, x), dtype=xp.float64)
    normal *= inverse
    return normal, inverse


@kernel(temporaries=doubles(4))
def batch_norm(
    xp: ArrayModule, x: Array, weight: Array | None, bias: Array | None, *, eps: float, out: tuple[Array, Array, Array]
) -> None:
    y, mean, variance = out
    axes = _all_but_channels(x)
    exact_mean = _mean(xp, x, axes)
    mean[...] = exact_mean.ravel()
    variance[...] = _mean(xp, xp.square(x - exact_mean), axes).ravel()
    batch_norm_eval(xp, x, weight, bias, mean, variance, eps=eps, out=y)


@kernel(temporaries=doubles(3))
def batch_norm_eval(
    xp: ArrayModule,
    x: Array,
    weight: Array | None,
    bias: Array | None,
    mean: Array,
    variance: Array,
    *,
    eps: float,
    out: Array,
) -> None:
    normal, _ = _standardize_channels(xp, x, mean, variance, eps)
    _scale_and_shift(normal, _spread(weight, x), _spread(bias, x), out)


@kernel(temporaries=doubles(3))
def batch_norm_affine_backward(
    xp: ArrayModule, grad: Array, x: Array, mean: Array, variance: Array, *, eps: float, out: tuple[Array, Array]
) -> None:
    grad_weight, grad_bias = out
    normal, _ = _standardize_channels(xp, x, mean, variance, eps)
    normal *= grad
    grad_weight[...] = normal.sum(_all_but_channels(x))
    grad_bias[...] = grad.sum(_all_but_channels(x), xp.float64)


@kernel(temporaries=doubles(3))
def batch_norm_backward(
    xp: ArrayModule,
    grad: Array,
    x: Array,
    weight: Array | None,
    mean: Array,
    variance: Array,
    grad_weight: Array,
    grad_bias: Array,
    *,
    eps: float,
    out: Array,
) -> None:
    result, inverse = _standardize_channels(xp, x, mean, variance, eps)
    result *= _spread(grad_weight, x)
    result += _spread(grad_bias, x)
    result /= -math.prod(x.shape[axis] for axis in _all_but_channels(x))
    result += grad
    result *= inverse
    _scale_and_shift(result, _spread(weight, x), None, out)


@kernel(temporaries=1)
def update_running_statistics(
    xp: ArrayModule, mean: Array, variance: Array, momentum: float, correction: float, *, out: tuple[Array, Array]
) -> None:
    for running, batch, share in zip(out, (mean, variance), (momentum, momentum * correction), strict=True):
        running *= 1 - momentum
        running += share * batch


def _in_groups(x: Array, groups: int) -> Array:
    return x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups)


@kernel(temporaries=doubles(4))
def group_norm(
    xp: ArrayModule, x: Array, weight: Array | None, bias: Array | None, *, groups: int, eps: float, out: Array
) -> None:
    normal, _ = _standardize(xp, _in_groups(x, groups), (2,), eps, True)
    _scale_and_shift(normal.reshape(x.shape), _spread(weight, x), _spread(bias, x), out)


@kernel(temporaries=doubles(6))
def group_norm_backward(
    xp: ArrayModule,
    grad: Array,
    x: Array,
    weight: Array | None,
    *,
    groups: int,
    eps: float,
    out: tuple[Array, Array, Array],
) -> None:
    grad_x, grad_weight, grad_bias = out
    normal, inverse = _standardize(xp, _in_groups(x, groups), (2,), eps, True)
    grad_weight[...] = (grad * normal.reshape(x.shape)).sum(tuple(range(2, x.ndim)))
    grad_bias[...] = grad.sum(tuple(range(2, x.ndim)), xp.float64)
    scaled = _in_groups(xp.multiply(grad, 1 if weight is None else _spread(weight, x), dtype=xp.float64), groups)
    normal *= _mean(xp, scaled * normal, (2,))
    scaled -= _mean(xp, scaled, (2,))
    scaled -= normal
    grad_x[...] = (scaled * inverse).reshape(x.shape)

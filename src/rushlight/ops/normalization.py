"""Layer, RMS, group, batch, instance and local response normalisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from rushlight.backends.interface import Shape
from rushlight.core import dtypes, formats
from rushlight.core.checks import as_int, as_ints, require_floating, require_same_dtype, tensor_spec
from rushlight.core.dispatch import apply, apply_many, consume, mutate
from rushlight.core.modes import is_grad_enabled
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.pooling import avg_pool2d
from rushlight.ops.precision import cuda_wide
from rushlight.ops.promotion import as_tensor_operand
from rushlight.ops.rearranging import constant_pad_nd

Gradients: TypeAlias = "tuple[Tensor | None, ...]"


def _wide(dtype: dtypes.dtype) -> dtypes.dtype:
    """The dtype of statistics, and of sums of gradients."""
    return dtypes.promote_types(dtype, dtypes.float32)


def _specs(name: str, *tensors: Tensor | None) -> list[Spec | None]:
    return [None if each is None else tensor_spec(name, each) for each in tensors]


def _check_parameters(name: str, x: Spec, shape: Shape, **parameters: Spec | None) -> None:
    require_floating(name, x)
    for role, spec in parameters.items():
        if not isinstance(spec, Spec | None):
            raise TypeError(f"{name}: {role} must be a Tensor or None, but got {spec.__name__}")
        if spec is not None and spec.shape != shape:
            raise RuntimeError(
                f"{name}: for input of shape {x.shape}, {role} must have shape {shape}, not {spec.shape}"
            )
        if spec is not None and spec.dtype not in (x.dtype, _wide(x.dtype)):
            raise RuntimeError(f"{name}: mixed dtype: input is {x.dtype}, but {role} is {spec.dtype}")
    require_same_dtype(name, **parameters)


def _differentiable_backward(
    grad: Tensor, x: Tensor, weight: Tensor | None, dims: Shape, eps: float, centered: bool = True
) -> tuple[Tensor, Tensor]:
    """The gradient of an `x` that was normalised along `dims`, and that of `weight` before it is summed."""
    x = x.to(_wide(x.dtype))
    deviations = x - x.mean(dims, keepdim=True) if centered else x
    inverse = (deviations.square().mean(dims, keepdim=True) + eps).rsqrt()
    normal, scaled = deviations * inverse, grad if weight is None else grad * weight
    residual = scaled - normal * (scaled * normal).mean(dims, keepdim=True)
    return (residual - scaled.mean(dims, keepdim=True) if centered else residual) * inverse, grad * normal


@primitive
class LayerNorm(Op):
    """Normalises over the trailing `shape`. Unless `centered` it subtracts no mean, and so is RMS norm.

    It saves no statistics: the backward kernel has each row in the cache anyway, and takes them again.
    """

    shape: Shape
    eps: float
    centered: bool
    node_name = "NativeLayerNormBackward0"
    lists = ("x", "weight", "bias")

    def infer(self, x: Spec, weight: Spec | None, bias: Spec | None) -> Spec:
        name = "layer_norm" if self.centered else "rms_norm"
        if not self.shape or x.shape[-len(self.shape) :] != self.shape:
            raise RuntimeError(
                f"{name}: normalized_shape must be one or more of the last sizes of the input, "
                f"but it is {self.shape} for input of shape {x.shape}"
            )
        _check_parameters(name, x, self.shape, weight=weight, bias=bias)
        return x.new()

    def backward(self, grad: Tensor, x: Tensor, weight: Tensor | None) -> Gradients:
        if is_grad_enabled():
            dims = tuple(range(-len(self.shape), 0))
            return *_differentiable_backward(grad, x, weight, dims, self.eps, self.centered), grad
        return apply_many(LayerNormBackward(self.shape, self.eps, self.centered), grad.contiguous(), x, weight)


@primitive
class LayerNormBackward(Op):
    shape: Shape
    eps: float
    centered: bool
    results = ("grad_x", "grad_weight", "grad_bias")

    def infer(self, grad: Spec, x: Spec, weight: Spec | None) -> tuple[Spec, ...]:
        sums = x.new(self.shape, _wide(x.dtype))
        return x.new(), sums, sums


def _trailing_shape(name: str, normalized_shape: Sequence[int]) -> Shape:
    if not isinstance(normalized_shape, tuple | list):
        raise TypeError(f"{name}: normalized_shape must be a tuple of ints, not {normalized_shape!r}")
    return as_ints(name, normalized_shape)


@cuda_wide
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    op = LayerNorm(_trailing_shape("layer_norm", normalized_shape), float(eps), True)
    return apply(op, as_tensor_operand("layer_norm", input).contiguous(), weight, bias)


@cuda_wide
def rms_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float | None = None
) -> Tensor:
    shape, spec = _trailing_shape("rms_norm", normalized_shape), tensor_spec("rms_norm", input)
    if len(shape) > spec.ndim:
        raise ValueError(f"rms_norm: input must have at least {len(shape)} dimensions, but has shape {spec.shape}")
    if weight is not None and tensor_spec("rms_norm", weight).dtype is not spec.dtype:
        weight = weight.to(_wide(spec.dtype))
    eps = dtypes.finfo(_wide(spec.dtype)).eps if eps is None else float(eps)
    return apply(LayerNorm(shape, eps, False), input.contiguous(), weight, None)


def _require_several_values(name: str, count: int, x: Spec) -> None:
    if count == 1:
        raise ValueError(f"{name}: Expected more than 1 value per channel when training, got input size {x.size}")


def _spread(per_channel: Tensor, ndim: int) -> Tensor:
    """Shape one value for each channel so that it broadcasts against the input."""
    return per_channel.view(per_channel.shape + (1,) * (ndim - 2))


def _in_groups(x: Tensor, groups: int) -> Tensor:
    return x.reshape(x.shape[0], groups, math.prod(x.shape[1:]) // groups)


@primitive
class GroupNorm(Op):
    """Normalises each sample's `groups` of adjacent channels. Like `LayerNorm`, it saves no statistics."""

    groups: int
    eps: float
    node_name = "NativeGroupNormBackward0"
    lists = ("x", "weight", "bias")

    def infer(self, x: Spec, weight: Spec | None, bias: Spec | None) -> Spec:
        return x.new()

    def backward(self, grad: Tensor, x: Tensor, weight: Tensor | None) -> Gradients:
        if not is_grad_enabled():
            return apply_many(GroupNormBackward(self.groups, self.eps), grad.contiguous(), x, weight)
        scaled = _in_groups(grad if weight is None else grad * _spread(weight, x.ndim), self.groups)
        grad_x, _ = _differentiable_backward(scaled, _in_groups(x, self.groups), None, (2,), self.eps)
        dims = _all_but_channels(x.ndim)
        return grad_x.reshape(x.shape), (grad * apply(self, x, None, None)).sum(dims), grad.sum(dims)


@primitive
class GroupNormBackward(Op):
    """The gradients of the weight and the bias are each sample's own, and the engine sums them."""

    groups: int
    eps: float
    results = ("grad_x", "grad_weight", "grad_bias")

    def infer(self, grad: Spec, x: Spec, weight: Spec | None) -> tuple[Spec, ...]:
        sums = x.new(x.shape[:2], _wide(x.dtype))
        return x.new(), sums, sums


@cuda_wide
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    x, groups = tensor_spec("group_norm", input), as_int("group_norm", num_groups)
    if x.ndim < 2 or groups <= 0 or x.shape[1] % groups:
        raise RuntimeError(
            f"group_norm: the channels, in dimension 1, must be divisible into {groups} groups, "
            f"but the input has shape {x.shape}"
        )
    _require_several_values("group_norm", x.numel // groups, x)
    weight_spec, bias_spec = _specs("group_norm", weight, bias)
    _check_parameters("group_norm", x, x.shape[1:2], weight=weight_spec, bias=bias_spec)
    if x.device.type != "cuda":
        return in_kernel_layout(apply(GroupNorm(groups, float(eps)), input.contiguous(), weight, bias), x)
    # CUDA has no kernel for that primitive, but has one for each of these steps.
    grouped = _in_groups(input, groups)
    result = layer_norm(grouped, grouped.shape[2:], eps=eps).view(x.shape)
    if weight is not None and bias is not None:
        result = _spread(bias, x.ndim).addcmul(result, _spread(weight, x.ndim))
    elif weight is not None:
        result = result * _spread(weight, x.ndim)
    elif bias is not None:
        result = result + _spread(bias, x.ndim)
    return in_kernel_layout(result.to(x.dtype), x)


def _all_but_channels(ndim: int) -> Shape:
    return (0, *range(2, ndim))


def in_kernel_layout(x: Tensor, like: Spec) -> Tensor:
    """`x` in one of the two layouts that the tuned kernels read."""
    return x.contiguous(formats.contiguous_format if like.is_contiguous else formats.suggested_format(like))


def _batch_norm_spec(x: Spec, **parameters: Spec | None) -> Spec:
    _check_parameters("batch_norm", x, x.shape[1:2], **parameters)
    return x.new() if x.is_contiguous else x.like()


@primitive
class BatchNorm(Op):
    """Normalises each channel by the batch's own mean and biased variance, and returns those too."""

    eps: float
    results = ("out", "mean", "variance")
    node_name = "NativeBatchNormBackward0"
    lists = ("x", "weight", "bias")

    def infer(self, x: Spec, weight: Spec | None, bias: Spec | None) -> tuple[Spec, ...]:
        statistic = x.new(x.shape[1:2], _wide(x.dtype))
        return _batch_norm_spec(x, weight=weight, bias=bias), statistic, statistic

    def backward(
        self, grad: Tensor, x: Tensor, weight: Tensor | None, mean: Tensor, variance: Tensor, needs: tuple[bool, ...]
    ) -> Gradients:
        if is_grad_enabled():
            dims, scale = _all_but_channels(x.ndim), None if weight is None else _spread(weight, x.ndim)
            grad_x, grad_scale = _differentiable_backward(grad, x, scale, dims, self.eps)
            return grad_x, grad_scale.sum(dims), grad.sum(dims)
        # Two steps, so that the second can write over `grad`.
        grad = in_kernel_layout(grad, x._spec)
        sums = apply_many(BatchNormAffineBackward(self.eps), grad, x, mean, variance)
        return consume(BatchNormBackward(self.eps), grad, x, weight, mean, variance, *sums) if needs[0] else None, *sums


@primitive
class BatchNormAffineBackward(Op):
    eps: float
    results = ("grad_weight", "grad_bias")

    def infer(self, grad: Spec, x: Spec, mean: Spec, variance: Spec) -> tuple[Spec, ...]:
        sums = mean.new(dtype=_wide(x.dtype))
        return sums, sums


@primitive
class BatchNormBackward(Op):
    eps: float

    def infer(self, grad: Spec, x: Spec, *per_channel: Spec | None) -> Spec:
        return x.new() if x.is_contiguous else x.like()


@primitive
class BatchNormEval(Op):
    """Normalises each channel by the statistics that it is given."""

    eps: float
    node_name = "NativeBatchNormBackward0"
    lists = ("x", "weight", "bias")

    def infer(self, x: Spec, weight: Spec | None, bias: Spec | None, mean: Spec, variance: Spec) -> Spec:
        return _batch_norm_spec(x, running_mean=mean, running_var=variance, weight=weight, bias=bias)

    def grad_x(self, grad: Tensor, weight: Tensor | None, variance: Tensor) -> Tensor:
        inverse = (variance + self.eps).rsqrt()
        return grad * _spread(inverse if weight is None else inverse * weight, grad.ndim)

    def grad_weight(self, grad: Tensor, x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        if is_grad_enabled():
            return (grad * apply(self, x, None, None, mean, variance)).sum(_all_but_channels(x.ndim))
        grad = in_kernel_layout(grad, x._spec)
        return apply_many(BatchNormAffineBackward(self.eps), grad, x, mean, variance)[0]

    def grad_bias(self, grad: Tensor) -> Tensor:
        return grad.sum(_all_but_channels(grad.ndim))


@primitive
class UpdateRunningStatistics(Op):
    """Moves each by `momentum` towards the batch's, whose variance is first multiplied by `correction`."""

    def infer(
        self, running_mean: Spec, running_var: Spec, mean: Spec, variance: Spec, momentum: type, correction: type
    ) -> None:
        for role, spec in (("running_mean", running_mean), ("running_var", running_var)):
            if spec.shape != mean.shape or _wide(spec.dtype) is not mean.dtype or not spec.dtype.is_floating_point:
                raise RuntimeError(
                    f"batch_norm: {role} must have shape {mean.shape} and dtype {mean.dtype}, "
                    f"but has {spec.shape} and {spec.dtype}"
                )


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    spec = tensor_spec("batch_norm", input)
    if spec.shape == (0,):
        return input.clone()
    if spec.ndim < 2:
        raise RuntimeError(f"batch_norm: the input must have channels in dimension 1, but has shape {spec.shape}")
    if eps < 0 or (training and eps == 0):
        raise ValueError(f"batch_norm: eps must be {'positive' if training else 'non-negative'}, but got {eps}")
    _specs("batch_norm", running_mean, running_var, weight, bias)
    running = [each for each in (running_mean, running_var) if each is not None]
    if is_grad_enabled() and any(each.requires_grad for each in running):
        raise RuntimeError("batch_norm: is not differentiable with respect to running_mean and running_var")
    x = in_kernel_layout(input, spec)

    if not training:
        if len(running) < 2:
            raise RuntimeError("batch_norm: running_mean and running_var must be defined in evaluation mode")
        # The graph gets copies, which a later training step leaves as they are.
        statistics = [each.clone() for each in running] if is_grad_enabled() else running
        return apply(BatchNormEval(float(eps)), x, weight, bias, *statistics)

    if len(running) == 1:
        raise ValueError("batch_norm: running_mean and running_var must either both be None or neither be None")
    count = spec.shape[0] * math.prod(spec.shape[2:])
    _require_several_values("batch_norm", count, spec)
    result, mean, variance = apply_many(BatchNorm(float(eps)), x, weight, bias)
    if running and count:
        mutate(UpdateRunningStatistics(), running, mean, variance, float(momentum), count / (count - 1))
    return result


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Batch normalisation of one sample, which has the channels of all."""
    name, x = "instance_norm", tensor_spec("instance_norm", input)
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps).contiguous()
    if math.prod(x.shape[2:]) == 1:
        raise ValueError(f"{name}: Expected more than 1 spatial element when training, got input size {x.size}")
    given = running_mean, running_var, weight, bias
    roles = "running_mean", "running_var", "weight", "bias"
    _check_parameters(name, x, x.shape[1:2], **dict(zip(roles, _specs(name, *given), strict=True)))
    samples, channels, *size = x.shape
    means, variances, weights, biases = (None if each is None else each.repeat(samples) for each in given)
    merged = input.contiguous().view(1, samples * channels, *size)
    result = batch_norm(merged, means, variances, weights, biases, True, momentum, eps)
    for running, updated in ((running_mean, means), (running_var, variances)):
        if running is not None and updated is not None and samples:
            running.data.copy_(updated.view(samples, channels).mean(0))
    return result.view(x.shape)


def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    x = tensor_spec("local_response_norm", input)
    if x.ndim < 3:
        raise ValueError(f"local_response_norm: expected 3 or more dimensions, but got shape {x.shape}")
    if not x.numel:
        return input
    squares = input.square().reshape(x.shape[0], 1, x.shape[1], -1)
    squares = constant_pad_nd(squares, (0, 0, size // 2, (size - 1) // 2))
    return input / (avg_pool2d(squares, (size, 1), 1).view(x.shape) * alpha + k).pow(beta)

"""Losses that compare element with element."""

from __future__ import annotations

import math
import warnings

from rushlight.core.checks import require_floating, require_same_dtype, tensor_spec
from rushlight.core.dispatch import apply
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec, broadcast_shapes, broadcast_spec
from rushlight.core.tensor import Tensor
from rushlight.ops.activation import softplus
from rushlight.ops.arithmetic import scale_gradient
from rushlight.ops.distances import with_floor
from rushlight.ops.loss_reduction import from_legacy, parse_reduction, reduce_losses, require_tensors
from rushlight.ops.pointwise import Pointwise
from rushlight.ops.precision import autocast_wide, cpu_wide_cuda_unsafe
from rushlight.ops.promotion import as_tensor_operand
from rushlight.ops.rectifiers import Hardtanh


def _shapes_differ(name: str, input: Tensor, target: Tensor) -> str | None:
    if as_tensor_operand(name, input).shape == as_tensor_operand(name, target).shape:
        return None
    return f"{name}: Using a target size ({target.shape}) that is different to the input size ({input.shape})."


def _errors(name: str, input: Tensor, target: Tensor) -> Tensor:
    if problem := _shapes_differ(name, input, target):
        warnings.warn(f"{problem} They are broadcast, which is seldom what is meant.", stacklevel=3)
    return input - target


def _weighted(name: str, losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    if weight is None:
        return reduce_losses(losses, reduction)
    if tensor_spec(name, weight).shape != losses.shape:
        raise ValueError(f"{name}: weight must have the input's size {losses.shape}, but has {weight.shape}")
    return reduce_losses(losses * weight, reduction, weight)


@autocast_wide
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    errors = _errors("mse_loss", input, target)
    require_floating("mse_loss", errors._spec)
    return _weighted("mse_loss", errors.square(), weight, parse_reduction(reduction, size_average, reduce))


@autocast_wide
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    errors = _errors("l1_loss", input, target)
    return _weighted("l1_loss", errors.abs(), weight, parse_reduction(reduction, size_average, reduce))


@autocast_wide
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    if beta < 0:
        raise RuntimeError(f"smooth_l1_loss: does not support negative values for beta, but got {beta}")
    errors = _errors("smooth_l1_loss", input, target)
    losses = _smoothed("smooth_l1_loss", errors, beta) if beta else errors.abs()
    return reduce_losses(losses, parse_reduction(reduction, size_average, reduce))


@primitive
class SmoothL1(Pointwise):
    """x^2 / (2 beta) within beta of zero, and straight lines that continue it."""

    def infer(self, x: Spec, beta: type) -> Spec:
        return self.broadcast(x)

    def grad_x(self, grad: Tensor, x: Tensor, beta: float) -> Tensor:
        return scale_gradient(grad, apply(Hardtanh(), x, -beta, beta), by=1 / beta)


def _smoothed(name: str, errors: Tensor, beta: float) -> Tensor:
    require_floating(name, errors._spec)
    return apply(SmoothL1(), errors, float(beta))


@autocast_wide
def huber_loss(
    input: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Tensor | None = None
) -> Tensor:
    if not delta > 0:
        raise RuntimeError(f"huber_loss: delta must be positive, but got {delta}")
    losses = _smoothed("huber_loss", _errors("huber_loss", input, target), delta) * delta
    if weight is not None:  # Unlike in the other losses, the mean is not over the weights.
        losses = _weighted("huber_loss", losses, weight, "none")
    return reduce_losses(losses, parse_reduction(reduction))


@primitive
class BinaryCrossEntropy(Op):
    """A primitive, because at probabilities of 0 and 1 its gradient is finite, and that of a logarithm is not."""

    def infer(self, x: Spec, target: Spec) -> Spec:
        require_floating("binary_cross_entropy", x)
        require_same_dtype("binary_cross_entropy", input=x, target=target)
        return broadcast_spec(x, target)

    def grad_x(self, grad: Tensor, x: Tensor, target: Tensor) -> Tensor:
        return grad * (x - target) / ((1 - x) * x).clamp(min=1e-12)

    def grad_target(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad * ((1 - x) / x).log()


def _reduce_binary(name: str, losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    if weight is None:
        return reduce_losses(losses, reduction)
    if broadcast_shapes(losses.shape, tensor_spec(name, weight).shape) != losses.shape:
        raise RuntimeError(f"{name}: weight of size {weight.shape} does not broadcast to {losses.shape}")
    return reduce_losses((losses * weight).to(losses.dtype), reduction)


@cpu_wide_cuda_unsafe
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    name, reduction = "binary_cross_entropy", parse_reduction(reduction, size_average, reduce)
    if problem := _shapes_differ(name, input, target):
        raise ValueError(f"{problem} They must be the same.")
    return _reduce_binary(name, apply(BinaryCrossEntropy(), input, target), weight, reduction)


@autocast_wide
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    name, reduction = "binary_cross_entropy_with_logits", parse_reduction(reduction, size_average, reduce)
    if problem := _shapes_differ(name, input, target):
        raise ValueError(f"{problem} They must be the same.")
    require_floating(name, target._spec)
    surprise = softplus(-input, threshold=40)  # -log(sigmoid(input)). From 40 on it is linear, even in float64.
    if pos_weight is not None:
        surprise = surprise * ((as_tensor_operand(name, pos_weight) - 1) * target + 1)
    return _reduce_binary(name, ((1 - target) * input + surprise).to(target.dtype), weight, reduction)


@autocast_wide
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    for each in (input, target):
        require_floating("kl_div", tensor_spec("kl_div", each))
    reduction = from_legacy(reduction, size_average, reduce)
    if reduction == "mean":
        warnings.warn(
            "kl_div: reduction='mean' divides by the number of elements; 'batchmean' gives the divergence", stacklevel=2
        )
    losses = target.exp() * (target - input) if log_target else target.xlogy(target) - target * input
    if reduction == "batchmean":
        return losses.sum() / (input.shape[0] if input.ndim else 1)
    return reduce_losses(losses, parse_reduction(reduction))


@autocast_wide
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    require_tensors("poisson_nll_loss", input, target)
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        stirling = target * target.log() - target + 0.5 * (math.tau * target).log()
        losses = losses + stirling.masked_fill(target <= 1, 0)
    return reduce_losses(losses, parse_reduction(reduction, size_average, reduce))


def gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor | float, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Tensor:
    name, reduction = "gaussian_nll_loss", parse_reduction(reduction)
    require_tensors(name, input, target)
    if (var < 0).any() if isinstance(var, Tensor) else var < 0:
        raise ValueError(f"{name}: var has negative entries")
    if not isinstance(var, Tensor):
        var = input.new_full(input.shape, var)
    elif input.ndim and var.shape == input.shape[:-1]:
        var = var.unsqueeze(-1)
    differing = [size for size, own in zip(var.shape, input.shape, strict=False) if size != own]
    if var.ndim != input.ndim or differing not in ([], [1]):
        raise ValueError(f"{name}: var of size {var.shape} is of incorrect size for an input of size {input.shape}")
    var = with_floor(var, eps)
    losses = 0.5 * (var.log() + (input - target).square() / var)
    return reduce_losses(losses + 0.5 * math.log(math.tau) if full else losses, reduction)

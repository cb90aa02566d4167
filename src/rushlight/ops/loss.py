"""Losses that compare element with element or vector with vector, and the distances that they use."""

from __future__ import annotations

import warnings

from rushlight.core.checks import require_floating, require_same_dtype
from rushlight.core.dispatch import apply
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec, broadcast_shapes, broadcast_spec
from rushlight.core.tensor import Tensor
from rushlight.ops.activation import softplus
from rushlight.ops.arithmetic import div
from rushlight.ops.loss_reduction import parse_reduction, reduce_losses
from rushlight.ops.promotion import as_tensor_operand
from rushlight.ops.selection import minimum, where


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
    if weight.shape != losses.shape:
        raise ValueError(f"{name}: weight must have the input's size {losses.shape}, but has {weight.shape}")
    return reduce_losses(losses * weight, reduction, weight)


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
    losses = errors.abs()
    if beta:
        require_floating("smooth_l1_loss", errors._spec)
        # Clamped, or an infinite error would put NaN into the gradient through the branch not taken.
        losses = where(losses < beta, errors.clamp(-beta, beta).square() * (0.5 / beta), losses - 0.5 * beta)
    return reduce_losses(losses, parse_reduction(reduction, size_average, reduce))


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
    if broadcast_shapes(losses.shape, weight.shape) != losses.shape:
        raise RuntimeError(f"{name}: weight of size {weight.shape} does not broadcast to {losses.shape}")
    return reduce_losses((losses * weight).to(losses.dtype), reduction)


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
        surprise = surprise * ((pos_weight - 1) * target + 1)
    return _reduce_binary(name, ((1 - target) * input + surprise).to(target.dtype), weight, reduction)


def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    return (x1 - x2 + eps).norm(p, -1, keepdim)


def normalize(input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12, out: Tensor | None = None) -> Tensor:
    return div(input, input.norm(p, dim, keepdim=True).clamp(min=eps), out=out)


def check_margin(margin: float) -> None:
    if margin <= 0:
        raise ValueError(f"triplet_margin_loss: margin must be greater than 0, got {margin}")


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    check_margin(margin)
    if not anchor.ndim == positive.ndim == negative.ndim:
        raise RuntimeError(
            "triplet_margin_loss: anchor, positive and negative must have the same number of dimensions, "
            f"but have {anchor.ndim}, {positive.ndim} and {negative.ndim}"
        )
    near, far = pairwise_distance(anchor, positive, p, eps), pairwise_distance(anchor, negative, p, eps)
    if swap:
        far = minimum(far, pairwise_distance(positive, negative, p, eps))
    return reduce_losses((margin + near - far).clamp(min=0), parse_reduction(reduction, size_average, reduce))

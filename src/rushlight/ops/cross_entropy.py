"""Losses for one class among many: cross-entropy, and negative log-likelihood."""

from __future__ import annotations

from rushlight.core import dtypes
from rushlight.core.checks import as_int, require_floating, require_same_dtype, tensor_spec
from rushlight.core.dispatch import apply_many, consume_saved
from rushlight.core.modes import is_grad_enabled
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.loss_reduction import parse_reduction, reduce_losses
from rushlight.ops.precision import autocast_wide
from rushlight.ops.promotion import as_tensor_operand
from rushlight.ops.softmax import log_softmax, softmax


def _check_class_weights(name: str, x: Spec, weight: Spec | None) -> None:
    if weight is not None and weight.shape != x.shape[1:2]:
        raise RuntimeError(
            f"{name}: weight tensor should be defined either for all {x.shape[1]} classes or no classes, "
            f"but has shape {weight.shape}"
        )


def _check_class_indices(name: str, x: Spec, target: Spec, weight: Spec | None) -> None:
    require_floating(name, x)
    if x.ndim < 2:
        raise ValueError(f"{name}: the input must have 1 or more dimensions, but has shape {x.shape}")
    if target.shape[:1] != x.shape[:1]:
        raise ValueError(
            f"{name}: Expected input batch_size ({x.shape[0]}) to match target batch_size "
            f"({target.shape[0] if target.ndim else 0})"
        )
    if target.shape[1:] != x.shape[2:]:
        raise RuntimeError(
            f"{name}: for input of shape {x.shape}, class indices must have shape {x.shape[:1] + x.shape[2:]}, "
            f"but have shape {target.shape}"
        )
    if target.dtype is not dtypes.int64:
        raise RuntimeError(f"{name}: expected target dtype to be Long or Byte, but got {target.dtype.legacy_name}")
    _check_class_weights(name, x, weight)
    require_same_dtype(name, input=x, weight=weight)


def _along_classes(weight: Tensor, ndim: int) -> Tensor:
    return weight.view(weight.shape + (1,) * (ndim - 2))


@primitive
class CrossEntropy(Op):
    """From logits with classes along dimension 1, and class indices. It never holds the probabilities.

    `normalizers` has the log-sum-exp of each position in two parts: the largest logit, and the rest.
    """

    reduction: str
    ignore_index: int
    smoothing: float
    results = ("out", "normalizers")
    node_name = "NllLossBackward0"
    spends = "x"

    def infer(self, x: Spec, target: Spec, weight: Spec | None) -> tuple[Spec, Spec]:
        _check_class_indices("cross_entropy", x, target, weight)
        normalizers = x.new((2, *target.shape), dtypes.promote_types(x.dtype, dtypes.float32))
        return x.new(target.shape if self.reduction == "none" else ()), normalizers

    def grad_x(self, grad: Tensor, x: Tensor, target: Tensor, weight: Tensor | None, normalizers: Tensor) -> Tensor:
        if not is_grad_enabled():
            op = CrossEntropyBackward(self.reduction, self.ignore_index, self.smoothing)
            return consume_saved(op, x, grad.contiguous(), x, target, weight, normalizers)
        classes, target = x.shape[1], target.unsqueeze(1)
        ignored, weight = target == self.ignore_index, x.new_ones(classes) if weight is None else weight
        indices = target.masked_fill(ignored, 0)
        weights = weight[indices].masked_fill(ignored, 0)
        if self.reduction != "sum":
            grad = grad.unsqueeze(1) if self.reduction == "none" else grad / weights.sum()
        grad = grad.expand(target.shape).masked_fill(ignored, 0)
        # The gradient is the probabilities times the whole mass of the smoothed target, less that target.
        wanted = x.new_zeros(x.shape).scatter(1, indices, grad * weights * (1 - self.smoothing))
        if self.smoothing:
            wanted = wanted + grad * _along_classes(weight, x.ndim) * (self.smoothing / classes)
        return softmax(x, 1) * wanted.sum(1, keepdim=True) - wanted


@primitive
class CrossEntropyBackward(Op):
    """Its kernels allow `out` to be `x`."""

    reduction: str
    ignore_index: int
    smoothing: float

    def infer(self, grad: Spec, x: Spec, target: Spec, weight: Spec | None, normalizers: Spec) -> Spec:
        return x.like()


def _as_batch(name: str, input: Tensor, target: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor]:
    """Give a single sample a batch dimension, and class indices their widest dtype."""
    if weight is not None and as_tensor_operand(name, weight).requires_grad and is_grad_enabled():
        raise RuntimeError(f"{name}: is not differentiable with respect to argument 'weight', which requires grad")
    if target._spec.dtype is dtypes.uint8:
        target = target.to(dtypes.int64)
    if input._spec.ndim == 1:
        return input.unsqueeze(0), target if target.ndim else target.unsqueeze(0)
    return input, target


@autocast_wide
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    name, reduction = "cross_entropy", parse_reduction(reduction, size_average, reduce)
    if not label_smoothing <= 1:
        raise RuntimeError(f"{name}: label_smoothing must be between 0.0 and 1.0, but got {label_smoothing}")
    smoothing = max(float(label_smoothing), 0.0)  # PyTorch takes a negative one for none.
    if tensor_spec(name, input).shape == tensor_spec(name, target).shape:
        return _with_probabilities(input, target, weight, ignore_index, reduction, smoothing)
    x, target = _as_batch(name, input, target, weight)
    # Logits are large, so a slice or a transposition is read where it lies if its classes are adjacent.
    if x._spec.strides[1:2] != (1,):
        x = x.contiguous()
    op = CrossEntropy(reduction, as_int(name, ignore_index), smoothing)
    loss = apply_many(op, x, target.contiguous(), None if weight is None else weight.contiguous())[0]
    return loss.view(()) if input._spec.ndim == 1 and reduction == "none" else loss


def _with_probabilities(
    input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, smoothing: float
) -> Tensor:
    if not target.is_floating_point():
        raise RuntimeError(
            f"cross_entropy: a target with the input's shape {tuple(input.shape)} holds class probabilities, "
            f"so it must be floating-point, not {target.dtype}"
        )
    if ignore_index >= 0:
        raise RuntimeError(f"cross_entropy: ignore_index ({ignore_index}) is not supported for floating point target")
    x = input if input.ndim > 1 else input.reshape(1, -1 if input.numel() else 0)
    _check_class_weights("cross_entropy", x._spec, None if weight is None else tensor_spec("cross_entropy", weight))
    if smoothing:
        target = target * (1 - smoothing) + smoothing / max(x.shape[1], 1)
    if weight is not None:
        target = target * _along_classes(weight, x.ndim)
    losses = -(log_softmax(x, 1) * target).sum(1)
    return reduce_losses(losses if input.ndim > 1 else losses.view(()), reduction)


@autocast_wide
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    name, reduction = "nll_loss", parse_reduction(reduction, size_average, reduce)
    x, target = _as_batch(name, as_tensor_operand(name, input), as_tensor_operand(name, target), weight)
    _check_class_indices(name, x._spec, target._spec, None if weight is None else weight._spec)
    ignored = target == as_int(name, ignore_index)
    indices = target.masked_fill(ignored, 0)
    # Reading them would wait for a CUDA device. There `gather` reports a bad one.
    is_checked = indices.numel() and not (indices.is_cuda and x.shape[1])
    for extreme in (int(indices.min()), int(indices.max())) if is_checked else ():
        if not 0 <= extreme < x.shape[1]:
            raise IndexError(f"{name}: Target {extreme} is out of bounds for {x.shape[1]} classes")
    losses = -x.gather(1, indices.unsqueeze(1)).squeeze(1)
    if weight is None:
        weights = ~ignored
    else:
        weights = weight[indices].masked_fill(ignored, 0)
        losses = losses * weights
    losses = losses.masked_fill(ignored, 0)
    return reduce_losses(losses if input.ndim > 1 else losses.view(()), reduction, weights)

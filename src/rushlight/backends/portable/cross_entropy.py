"""Cross-entropy with class indices, along dimension 1 of the logits."""

from __future__ import annotations

from rushlight.backends.interface import Array
from rushlight.backends.portable._doubles import doubles
from rushlight.backends.portable.registry import ArrayModule, kernel
from rushlight.backends.portable.softmax import log_sum_exp


class _Targets:
    """The checked targets and their weights, shaped to broadcast against the logits."""

    def __init__(self, xp: ArrayModule, x: Array, target: Array, weight: Array | None, ignore_index: int) -> None:
        classes, target = x.shape[1], target[:, None]
        self.counted = target != ignore_index
        wrong = self.counted & ((target < 0) | (target >= classes))
        if wrong.any():
            raise IndexError(f"cross_entropy: Target {target[wrong][0]} is out of bounds for {classes} classes")
        self.indices = xp.where(self.counted, target, 0)
        per_class = xp.ones(classes) if weight is None else weight.astype(xp.float64)
        self.class_weights = per_class.reshape(classes, *(1,) * (x.ndim - 2))
        self.weights = xp.where(self.counted, per_class[self.indices] if classes else 0.0, 0)


@kernel(temporaries=doubles(10))
def cross_entropy(
    xp: ArrayModule,
    x: Array,
    target: Array,
    weight: Array | None,
    *,
    reduction: str,
    ignore_index: int,
    smoothing: float,
    out: tuple[Array, Array],
) -> None:
    loss, normalizers = out
    targets = _Targets(xp, x, target, weight, ignore_index)
    peak, log_total = log_sum_exp(xp, x, 1)
    normalizers[0], normalizers[1] = peak[:, 0], log_total[:, 0]
    losses = xp.zeros(peak.shape)
    if x.size:
        losses += (peak - xp.take_along_axis(x, targets.indices, 1) + log_total) * targets.weights * (1 - smoothing)
        if smoothing:
            losses += ((peak - x + log_total) * targets.class_weights).mean(1, keepdims=True) * smoothing
        losses[~targets.counted] = 0
    if reduction == "none":
        loss[...] = losses[:, 0]
    else:
        loss[...] = losses.sum() / (targets.weights.sum() if reduction == "mean" else 1)


@kernel(temporaries=doubles(10))
def cross_entropy_backward(
    xp: ArrayModule,
    grad: Array,
    x: Array,
    target: Array,
    weight: Array | None,
    normalizers: Array,
    *,
    reduction: str,
    ignore_index: int,
    smoothing: float,
    out: Array,
) -> None:
    targets = _Targets(xp, x, target, weight, ignore_index)
    if not x.size:
        return
    grad = grad[:, None] if reduction == "none" else grad / (targets.weights.sum() if reduction == "mean" else 1)
    grad = xp.where(targets.counted, grad, 0).astype(xp.float64)
    # The gradient is the probabilities times the whole mass of the smoothed target, less that target.
    wanted = grad * targets.class_weights * (smoothing / x.shape[1])
    on_target = xp.take_along_axis(wanted, targets.indices, 1) + grad * targets.weights * (1 - smoothing)
    xp.put_along_axis(wanted, targets.indices, on_target, 1)
    peak, log_total = normalizers[:, :, None]
    out[...] = xp.exp(xp.subtract(x, peak, dtype=xp.float64) - log_total) * wanted.sum(1, keepdims=True) - wanted

"""Connectionist temporal classification (Graves et al., 2006)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from rushlight.core import dtypes
from rushlight.core.checks import as_int, require_floating, tensor_spec
from rushlight.core.dispatch import apply
from rushlight.core.modes import is_grad_enabled
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.exchange import as_tensor
from rushlight.ops.loss_reduction import parse_reduction, reduce_losses
from rushlight.ops.precision import autocast_wide

Lengths: TypeAlias = "Tensor | Sequence[int]"


@primitive
class CtcLoss(Op):
    """The loss of each sequence in `x`, which is (time, batch, class). `targets` is padded or concatenated."""

    blank: int

    def infer(self, x: Spec, targets: Spec, input_lengths: Spec, target_lengths: Spec) -> Spec:
        require_floating("ctc_loss", x)
        if x.ndim != 3 or not x.numel or not 0 <= self.blank < x.shape[2]:
            raise RuntimeError(
                f"ctc_loss: log_probs must be (time, batch, class), not empty, and have the blank {self.blank} among "
                f"its classes, but has shape {x.shape}"
            )
        batch = x.shape[1:2]
        if targets.ndim != 1 and targets.shape[:-1] != batch:
            raise RuntimeError(f"ctc_loss: targets must be a vector or have {batch[0]} rows, but got {targets.shape}")
        for role, lengths in (("input_lengths", input_lengths), ("target_lengths", target_lengths)):
            if lengths.shape != batch or lengths.dtype.is_floating_point:
                raise RuntimeError(
                    f"ctc_loss: {role} must be {batch[0]} integers, but is {lengths.dtype} of shape {lengths.shape}"
                )
        return x.new(batch)

    def flops(self, x: Spec, targets: Spec, input_lengths: Spec, target_lengths: Spec) -> int:
        return 200 * x.shape[0] * targets.numel

    def grad_x(self, grad: Tensor, x: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor) -> Tensor:
        if is_grad_enabled():
            raise NotImplementedError("ctc_loss: has no second derivative")
        return apply(CtcLossBackward(self.blank), grad, x, targets, input_lengths, target_lengths)


@primitive
class CtcLossBackward(Op):
    blank: int

    def infer(self, grad: Spec, x: Spec, targets: Spec, input_lengths: Spec, target_lengths: Spec) -> Spec:
        return x.new()


@autocast_wide
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    name, reduction = "ctc_loss", parse_reduction(reduction)
    single = tensor_spec(name, log_probs).ndim == 2
    tensor_spec(name, targets)
    steps, labels = (as_tensor(each, device=log_probs.device).reshape(-1) for each in (input_lengths, target_lengths))
    x = log_probs.unsqueeze(1) if single else log_probs
    losses = apply(CtcLoss(as_int(name, blank)), x, targets.to(x.device, dtypes.int64), steps, labels)
    if zero_infinity:
        losses = losses.masked_fill(losses == math.inf, 0)
    if reduction == "mean":
        losses = losses / labels.clamp(min=1)
    return reduce_losses(losses.view(()) if single else losses, reduction)

"""Optimizer updates, for `mutate`. Each is one pass over a parameter and its state.

Hyperparameters are operands and not fields, because a schedule changes them at every step.
"""

from __future__ import annotations

from typing import Any

from rushlight.core.checks import require_floating
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec


@primitive
class SgdUpdate(Op):
    maximize: bool

    def infer(self, parameter: Spec, grad: Spec, lr: type, weight_decay: type) -> None:
        _require_alike("SGD", parameter, grad=grad)


@primitive
class MomentumUpdate(Op):
    maximize: bool
    nesterov: bool

    def infer(
        self, parameter: Spec, velocity: Spec, grad: Spec, lr: type, weight_decay: type, momentum: type, dampening: type
    ) -> None:
        _require_alike("SGD", parameter, grad=grad, momentum_buffer=velocity)


@primitive
class AdamUpdate(Op):
    """The kernel counts `step` up and derives the bias corrections from it, so that Python never reads a tensor.

    With `amsgrad`, `max_exp_avg_sq` is one more target. The operands are `grad, lr, weight_decay, beta1, beta2, eps`.
    """

    maximize: bool
    decoupled: bool
    amsgrad: bool

    def infer(self, step: Spec, parameter: Spec, exp_avg: Spec, exp_avg_sq: Spec, *rest: Any) -> None:
        if not isinstance(step, Spec) or step.numel != 1:
            raise RuntimeError(f"Adam: the state 'step' must be a tensor of one element, but got {step}")
        others = {"max_exp_avg_sq": rest[0], "grad": rest[1]} if self.amsgrad else {"grad": rest[0]}
        _require_alike("Adam", parameter, exp_avg=exp_avg, exp_avg_sq=exp_avg_sq, **others)


def _require_alike(name: str, parameter: Spec, **others: object) -> None:
    require_floating(name, parameter)
    for role, other in others.items():
        if not isinstance(other, Spec) or other.shape != parameter.shape or other.dtype is not parameter.dtype:
            found = f"shape {other.shape} and {other.dtype}" if isinstance(other, Spec) else other
            raise RuntimeError(
                f"{name}: {role} must have its parameter's shape {parameter.shape} and {parameter.dtype}, not {found}"
            )

"""Rectified Adam (Liu et al., 2020)."""

from __future__ import annotations

import math

from rushlight.optim.fused import ComposedOptimizer, State, average_square_, zero_state
from rushlight.optim.optimizer import Group, ParamsT
from rushlight.tensor import Tensor


class RAdam(ComposedOptimizer):
    """Adam that trusts its estimate of the variance only as far as the number of steps allows."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
            "foreach": foreach,
            "capturable": capturable,
            "decoupled_weight_decay": decoupled_weight_decay,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _start(self, group: Group, param: Tensor) -> State:
        return zero_state(param, "exp_avg", "exp_avg_sq")

    def _move(self, group: Group, param: Tensor, grad: Tensor, state: State, lr: float, step: float) -> None:
        beta1, beta2 = map(float, group["betas"])
        mean = state["exp_avg"].lerp_(grad, 1 - beta1)
        square = average_square_(state["exp_avg_sq"], grad, beta2)
        size, correction = lr / (1 - beta1**step), 1 - beta2**step
        # The number of samples that the running mean is worth: in the limit, and now.
        limit = 2 / (1 - beta2) - 1
        samples = limit - 2 * step * beta2**step / correction
        if samples > 5:
            rectifier = (samples - 4) * (samples - 2) * limit / ((limit - 4) * (limit - 2) * samples)
            param.addcdiv_(mean, square.sqrt().add_(group["eps"]), value=-size * math.sqrt(rectifier * correction))
        else:
            param.add_(mean, alpha=-size)

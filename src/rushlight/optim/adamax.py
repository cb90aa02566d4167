"""Adamax (Kingma and Ba, 2015)."""

from __future__ import annotations

from rushlight.optim.fused import ComposedOptimizer, State, zero_state
from rushlight.optim.optimizer import Group, ParamsT
from rushlight.tensor import Tensor


class Adamax(ComposedOptimizer):
    """Adam with a decaying maximum of the gradient's size in place of its mean square."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _start(self, group: Group, param: Tensor) -> State:
        return zero_state(param, "exp_avg", "exp_inf")

    def _move(self, group: Group, param: Tensor, grad: Tensor, state: State, lr: float, step: float) -> None:
        beta1, beta2 = map(float, group["betas"])
        mean = state["exp_avg"].lerp_(grad, 1 - beta1)
        largest = state["exp_inf"].mul_(beta2).clamp_min_(grad.abs().add_(group["eps"]))
        param.addcdiv_(mean, largest, value=-lr / (1 - beta1**step))

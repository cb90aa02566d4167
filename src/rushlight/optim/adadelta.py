"""Adadelta (Zeiler, 2012)."""

from __future__ import annotations

from rushlight.optim.fused import ComposedOptimizer, State, average_square_, zero_state
from rushlight.optim.optimizer import Group, ParamsT
from rushlight.tensor import Tensor


class Adadelta(ComposedOptimizer):
    """Scales the gradient by the size of recent steps over the size of recent gradients."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        if not 0 <= rho <= 1:
            raise ValueError(f"Adadelta: Invalid rho: {rho}. It must be in [0, 1]")
        defaults = {
            "lr": lr,
            "rho": rho,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
            "capturable": capturable,
            "foreach": foreach,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _start(self, group: Group, param: Tensor) -> State:
        return zero_state(param, "square_avg", "acc_delta")

    def _move(self, group: Group, param: Tensor, grad: Tensor, state: State, lr: float, step: float) -> None:
        rho, eps = group["rho"], group["eps"]
        deviation = average_square_(state["square_avg"], grad, rho).add(eps).sqrt_()
        delta = state["acc_delta"].add(eps).sqrt_().div_(deviation).mul_(grad)
        average_square_(state["acc_delta"], delta, rho)
        param.add_(delta, alpha=-lr)

"""RMSprop (Hinton, 2012), and its centred form (Graves, 2013)."""

from __future__ import annotations

from rushlight.optim.fused import ComposedOptimizer, State, average_square_, zero_state
from rushlight.optim.optimizer import Group, ParamsT
from rushlight.tensor import Tensor


class RMSprop(ComposedOptimizer):
    """Divides the gradient by the root of the running mean of its square or, if `centered`, of its variance."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        if not alpha >= 0:
            raise ValueError(f"RMSprop: Invalid alpha: {alpha}. It must be 0 or more")
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "alpha": alpha,
            "eps": eps,
            "centered": centered,
            "weight_decay": weight_decay,
            "capturable": capturable,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _start(self, group: Group, param: Tensor) -> State:
        wanted = {"square_avg": True, "momentum_buffer": group["momentum"], "grad_avg": group["centered"]}
        return zero_state(param, *(name for name in wanted if wanted[name]))

    def _move(self, group: Group, param: Tensor, grad: Tensor, state: State, lr: float, step: float) -> None:
        spread = average_square_(state["square_avg"], grad, group["alpha"])
        if group["centered"]:
            mean = state["grad_avg"].lerp_(grad, 1 - group["alpha"])
            spread = spread.addcmul(mean, mean, value=-1)
        deviation = spread.sqrt().add_(group["eps"])
        if group["momentum"]:
            param.add_(state["momentum_buffer"].mul_(group["momentum"]).addcdiv_(grad, deviation), alpha=-lr)
        else:
            param.addcdiv_(grad, deviation, value=-lr)

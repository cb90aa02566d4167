"""Resilient backpropagation (Riedmiller and Braun, 1993)."""

from __future__ import annotations

from rushlight.ops.creation import full_like
from rushlight.optim.fused import ComposedOptimizer, State, zero_state
from rushlight.optim.optimizer import Group, ParamsT
from rushlight.tensor import Tensor


class Rprop(ComposedOptimizer):
    """Each element has its own step, which grows while the gradient keeps its sign and shrinks when it flips."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"Rprop: Invalid etas: {etas}. The first must be in (0, 1), and the second above 1")
        defaults = {
            "lr": lr,
            "etas": etas,
            "step_sizes": step_sizes,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _start(self, group: Group, param: Tensor) -> State:
        return zero_state(param, "prev") | {"step_size": full_like(param, group["lr"])}

    def _move(self, group: Group, param: Tensor, grad: Tensor, state: State, lr: float, step: float) -> None:
        shrink, grow = group["etas"]
        agreement = grad * state["prev"]
        flipped = agreement < 0
        factor = full_like(param, 1).masked_fill_(agreement > 0, grow).masked_fill_(flipped, shrink)
        size = state["step_size"].mul_(factor).clamp_(*group["step_sizes"])
        param.addcmul_(state["prev"].copy_(grad).masked_fill_(flipped, 0).sign(), size, value=-1)

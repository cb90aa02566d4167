"""Adagrad (Duchi, Hazan and Singer, 2011)."""

from __future__ import annotations

from rushlight.ops.creation import full_like
from rushlight.optim.fused import ComposedOptimizer, State
from rushlight.optim.optimizer import Group, ParamsT
from rushlight.tensor import Tensor


class Adagrad(ComposedOptimizer):
    """Divides the gradient by the root of the sum of all its squares so far."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "lr_decay": lr_decay,
            "eps": eps,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)
        for group in self.param_groups:  # As in PyTorch, this optimizer has its state from the start.
            self.state.update(self._new_state(group, group["params"]))

    def _start(self, group: Group, param: Tensor) -> State:
        return {"sum": full_like(param, self.defaults["initial_accumulator_value"])}

    def _move(self, group: Group, param: Tensor, grad: Tensor, state: State, lr: float, step: float) -> None:
        deviation = state["sum"].addcmul_(grad, grad).sqrt().add_(group["eps"])
        param.addcdiv_(grad, deviation, value=-lr / (1 + (step - 1) * group["lr_decay"]))

"""Stochastic gradient descent."""

from __future__ import annotations

from rushlight.ops.creation import zeros_like
from rushlight.ops.optimizer import MomentumUpdate, SgdUpdate
from rushlight.optim.fused import FusedOptimizer, update
from rushlight.optim.optimizer import Group, ParamsT
from rushlight.tensor import Tensor


class SGD(FusedOptimizer):
    """`v = momentum * v + (1 - dampening) * g`, then `p -= lr * v`; with `nesterov`, `p -= lr * (g + momentum * v)`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float | Tensor = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError(
                f"SGD: Nesterov momentum requires a momentum and zero dampening, not {momentum} and {dampening}"
            )
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)

    def _new_state(self, group: Group, params: list[Tensor]) -> dict[Tensor, dict[str, Tensor]]:
        if not group["momentum"]:
            return {}
        lacking = (param for param in params if self.state.get(param, {}).get("momentum_buffer") is None)
        return {param: {"momentum_buffer": zeros_like(param)} for param in lacking}

    def _update(self, group: Group, params: list[Tensor], new_state: dict[Tensor, dict[str, Tensor]]) -> None:
        lr, decay, momentum = float(group["lr"]), float(group["weight_decay"]), float(group["momentum"])
        if not momentum:
            plain = SgdUpdate(bool(group["maximize"]))
            for param in params:
                update(plain, (param,), param._grad, lr, decay)
            return
        op, dampening = MomentumUpdate(bool(group["maximize"]), bool(group["nesterov"])), float(group["dampening"])
        for param in params:
            if param in new_state:  # The first velocity is the whole gradient, undamped.
                update(op, (param, new_state[param]["momentum_buffer"]), param._grad, lr, decay, momentum, 0.0)
                self.state[param].update(new_state.pop(param))
            else:
                update(op, (param, self.state[param]["momentum_buffer"]), param._grad, lr, decay, momentum, dampening)

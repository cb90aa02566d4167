"""What the optimizers whose update is one kernel have in common."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.core.modes import enable_grad
from rushlight.optim.optimizer import Group, Optimizer, ParamsT
from rushlight.tensor import Tensor

_NOT_NEGATIVE = {"lr": "learning rate", "momentum": "momentum", "eps": "epsilon", "weight_decay": "weight_decay"}
_UNSUPPORTED = ("differentiable", "capturable")


class FusedOptimizer(Optimizer):
    """`foreach` and `fused` choose between PyTorch's implementations. Here there is one, and both are accepted."""

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        for option, meaning in _NOT_NEGATIVE.items():
            value = defaults.get(option, 0)
            if (isinstance(value, Tensor) and value.numel() != 1) or not value >= 0:
                raise ValueError(f"{type(self).__name__}: Invalid {meaning}: {value}. It must be one number, 0 or more")
        self._refuse_unsupported(defaults)
        super().__init__(params, defaults)

    def _refuse_unsupported(self, options: Group) -> None:
        for option in _UNSUPPORTED:
            if options.get(option):
                raise NotImplementedError(f"{type(self).__name__}: Rushlight does not support {option}=True")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:  # A checkpoint may be older than some options.
            for option, default in self.defaults.items():
                group.setdefault(option, default)

    def _new_state(self, group: Group, params: list[Tensor]) -> dict[Tensor, dict[str, Tensor]]:
        """The state that any of `params` still lack. It must not change the optimizer."""
        raise NotImplementedError

    def _update(self, group: Group, params: list[Tensor], new_state: dict[Tensor, dict[str, Tensor]]) -> None:
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        # All state is made before anything changes, so a step that has no room for it can simply be tried again.
        work = []
        for group in self.param_groups:
            self._refuse_unsupported(group)
            params = [param for param in group["params"] if param._grad is not None]
            work.append((group, params, self._new_state(group, params)))
        for group, params, new_state in work:
            self._update(group, params, new_state)
        return loss

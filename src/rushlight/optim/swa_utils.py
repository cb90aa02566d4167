"""Averages of a model's weights over training (Izmailov et al., 2018)."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from rushlight.core import devices, dtypes
from rushlight.core.modes import no_grad
from rushlight.nn.modules.batchnorm import _BatchNorm
from rushlight.nn.modules.module import Module
from rushlight.ops.creation import zeros
from rushlight.optim.lr_scheduler.base import LRScheduler, Rate, per_group
from rushlight.optim.lr_scheduler.curves import annealing, progress_at
from rushlight.optim.optimizer import Optimizer
from rushlight.tensor import Tensor

# Both take the averages, the model's values, and the number of values in the averages.
_Average: TypeAlias = Callable[[Tensor, Tensor, Tensor], Tensor]
_AverageAll: TypeAlias = Callable[[Sequence[Tensor], Sequence[Tensor], Tensor], None]


def get_swa_avg_fn() -> _Average:
    return lambda average, value, count: average + (value - average) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> _Average:
    if not 0 <= decay <= 1:
        raise ValueError(f"Invalid decay value {decay}. It must be in [0, 1]")
    return lambda average, value, count: decay * average + (1 - decay) * value


def get_swa_multi_avg_fn() -> _AverageAll:
    return _for_all(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> _AverageAll:
    return _for_all(get_ema_avg_fn(decay))


def _for_all(function: _Average) -> _AverageAll:
    @no_grad()
    def update(averages: Sequence[Tensor], values: Sequence[Tensor], count: Tensor) -> None:
        for average, value in zip(averages, values, strict=True):
            average.copy_(function(average, value, count.to(average.device)))

    return update


class AveragedModel(Module):
    """A copy of `model` that holds the average of the values which it has at each `update_parameters`."""

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: devices.device | str | None = None,
        avg_fn: _Average | None = None,
        multi_avg_fn: _AverageAll | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn and multi_avg_fn:
            raise AssertionError("AveragedModel: Only one of avg_fn and multi_avg_fn should be provided")
        self.module = copy.deepcopy(model).to(device=device)
        self.register_buffer("n_averaged", zeros((), dtype=dtypes.int64, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @no_grad()
    def update_parameters(self, model: Module) -> None:
        """Buffers are averaged too if `use_buffers`, and are otherwise copied."""
        ours, theirs = ([*each.parameters(), *each.buffers()] for each in (self.module, model))
        theirs = [value.to(average.device) for average, value in zip(ours, theirs, strict=True)]
        count = len(ours) if self.use_buffers else len(list(model.parameters()))
        if not self.n_averaged:
            count = 0
        update = self.multi_avg_fn or _for_all(self.avg_fn or get_swa_avg_fn())
        if count:
            update(ours[:count], theirs[:count], self.n_averaged)
        for average, value in zip(ours[count:], theirs[count:], strict=True):
            average.copy_(value)
        self.n_averaged.add_(1)


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: devices.device | str | None = None) -> None:
    """Set the running statistics of every batch norm to their means over `loader`."""
    momenta = {module: module.momentum for module in model.modules() if isinstance(module, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    for norm in momenta:
        norm.reset_running_stats()
        norm.momentum = None
    model.train()
    try:
        for batch in loader:
            input = batch[0] if isinstance(batch, list | tuple) else batch
            model(input if device is None else input.to(device))
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Moves the rate to `swa_lr` over `anneal_epochs`, and holds it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | list[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        annealing(anneal_strategy)
        if not isinstance(anneal_epochs, int) or anneal_epochs < 0:
            raise ValueError(f"SWALR: anneal_epochs must be an integer, 0 or more, but is {anneal_epochs}")
        for rate, group in zip(per_group("swa_lr", optimizer, swa_lr), optimizer.param_groups, strict=True):
            group["swa_lr"] = rate
        self._anneal_strategy, self.anneal_epochs = anneal_strategy, anneal_epochs
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        anneal, step = annealing(self._anneal_strategy), self._step_count - 1
        before, now = (anneal(1, 0, progress_at(max(each, 0), self.anneal_epochs)) for each in (step - 1, step))
        kept = now / before if before and self.anneal_epochs else 0  # Of the distance to the goal.
        return [group["swa_lr"] + (group["lr"] - group["swa_lr"]) * kept for group in self.optimizer.param_groups]

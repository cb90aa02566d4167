"""The base class of schedules, and what they share."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from rushlight.core.old import warn_once
from rushlight.optim.optimizer import Group, Optimizer
from rushlight.tensor import Tensor

Rate = Any  # A float, or a tensor of one element.
_Constructor = TypeVar("_Constructor", bound=Callable[..., None])


_HOME = "rushlight.optim.lr_scheduler"  # Where PyTorch looks for these classes in a pickle.


def _warn_of(verbose: object) -> None:
    if verbose:
        warn_once("a scheduler's verbose=True", "print(scheduler.get_last_lr())")


def _once_took_verbose(constructor: _Constructor) -> _Constructor:
    @functools.wraps(constructor)
    def lenient(*args: Any, verbose: object = None, **kwargs: Any) -> None:
        _warn_of(verbose)
        constructor(*args, **kwargs)

    return cast(_Constructor, lenient)


class LRScheduler:
    """The base class of schedules. A subclass defines `get_lr`, which gives each group's rate at `last_epoch`."""

    __module__ = _HOME
    _is_initial = False  # True in the step that the constructor takes.
    _get_lr_called_within_step = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__.startswith(_HOME):
            cls.__module__ = _HOME
            if "__init__" in vars(cls):
                cls.__init__ = _once_took_verbose(cls.__init__)  # type: ignore[method-assign]

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1, verbose: object = None) -> None:
        _warn_of(verbose)
        self.optimizer = optimizer
        for index, group in enumerate(_groups_of(optimizer)):
            if last_epoch == -1:
                group.setdefault("initial_lr", _copy(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(f"param 'initial_lr' is not specified in param_groups[{index}], and resuming needs it")
        self.base_lrs = read_rates(optimizer, "initial_lr")
        self.last_epoch = last_epoch
        self._initial_step()

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        try:
            self.step()
        finally:
            self._is_initial = False

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)

    def get_last_lr(self) -> list[Rate]:
        return self._last_lr

    def get_lr(self) -> list[Rate]:
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr")

    def step(self, epoch: Any = None) -> None:
        """Move on to the next epoch, or jump to the one given."""
        if self._step_count == 1 and not getattr(self.optimizer, "_opt_called", True):
            warnings.warn(
                "Detected call of `lr_scheduler.step()` before `optimizer.step()`. This skips the first rate",
                stacklevel=2,
            )
        self._step_count += 1
        self._update_lr(epoch)

    def _update_lr(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._get_lr_called_within_step = True
        try:
            rates = self.get_lr() if epoch is None else self._get_closed_form_lr()
        finally:
            self._get_lr_called_within_step = False
        self._set(rates)

    def _get_closed_form_lr(self) -> list[Rate]:
        """The rates at `last_epoch`, whatever the present ones are."""
        return self.get_lr()

    def _set(self, rates: Iterable[Rate]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):  # Groups may have been added since.
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(float(rate))
            else:
                group["lr"] = rate
        self._last_lr = read_rates(self.optimizer)


class _LRScheduler(LRScheduler):
    """The base class's old name."""


def _groups_of(optimizer: Optimizer) -> list[Group]:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"{type(optimizer).__name__} is not an Optimizer")
    return optimizer.param_groups


def read_rates(optimizer: Optimizer, option: str = "lr") -> list[Rate]:
    return [_copy(group[option]) for group in optimizer.param_groups]


def _copy(rate: Rate) -> Rate:
    return rate.clone() if isinstance(rate, Tensor) else rate


def per_group(name: str, optimizer: Optimizer, given: Any) -> list[Any]:
    count = len(_groups_of(optimizer))
    if not isinstance(given, list | tuple):
        return [given] * count
    if len(given) != count:
        raise ValueError(f"{name} must have one value for each of the {count} parameter groups, but has {len(given)}")
    return list(given)


def attributes_of(function: object) -> dict[str, Any] | None:
    """What a `state_dict` keeps of a callable object. Of a plain function it keeps nothing."""
    return None if function is None or inspect.isfunction(function) else dict(getattr(function, "__dict__", {}))

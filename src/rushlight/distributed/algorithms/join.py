"""Uneven inputs: a rank that has run out keeps answering the collectives of those that have not."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from rushlight import distributed as dist
from rushlight.core import devices, dtypes
from rushlight.ops.creation import full

__all__ = ["Join", "JoinHook", "Joinable"]


class JoinHook:
    def main_hook(self) -> None:
        """Take part in the collectives of one iteration of the ranks that are still training."""

    def post_hook(self, is_last_joiner: bool) -> None:
        """Runs once, when all ranks have run out."""


class Joinable(ABC):
    """Something with collectives in each iteration. It calls `Join.notify_join_context` before them."""

    _join_context: Join | None = None

    @abstractmethod
    def join_hook(self, **kwargs: Any) -> JoinHook: ...

    @property
    @abstractmethod
    def join_device(self) -> devices.device: ...

    @property
    @abstractmethod
    def join_process_group(self) -> Any: ...


class Join:
    """Wrap the training loop in this. `joinables` come in the order of their collectives, and their hooks get `kwargs`.

    With `throw_on_early_termination`, every rank raises as soon as one has run out.
    """

    def __init__(
        self, joinables: list[Joinable], enable: bool = True, throw_on_early_termination: bool = False, **kwargs: Any
    ) -> None:
        if not joinables:
            raise ValueError("Join: needs at least one joinable")
        self._group, self._device = joinables[0].join_process_group, joinables[0].join_device
        if any(each.join_process_group != self._group for each in joinables):
            raise ValueError("Join: the joinables must have one process group, but have multiple")
        self._joinables, self._throws = list(joinables) if enable else [], throw_on_early_termination
        self._hooks = [each.join_hook(**kwargs) for each in self._joinables]

    def __enter__(self) -> None:
        for each in self._joinables:
            each._join_context = self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        try:
            if error_type is None and self._joinables:
                self._shadow()
        finally:
            for each in self._joinables:
                each._join_context = None

    def _shadow(self) -> None:
        is_last = True
        while self._count_training(False)[0]:
            is_last = False
            for hook in self._hooks:
                hook.main_hook()
        for hook in self._hooks:
            hook.post_hook(is_last)

    def _count_training(self, is_training: bool) -> tuple[int, dist.Work]:
        counter = full((1,), int(is_training), dtype=dtypes.int32, device=self._device)
        work = dist.all_reduce(counter, group=self._group, async_op=True)
        assert work is not None
        work.wait()
        count, size = int(counter), dist.get_world_size(self._group)
        if self._throws and 0 < count < size:
            raise RuntimeError(f"Join: {size - count} of {size} ranks exhausted their inputs before the others")
        return count, work

    @staticmethod
    def notify_join_context(joinable: Joinable) -> dist.Work | None:
        """Tell the ranks that have run out that another iteration begins. Only the first joinable's call counts."""
        context = joinable._join_context
        if context is None or context._joinables[0] is not joinable:
            return None
        return context._count_training(True)[1]

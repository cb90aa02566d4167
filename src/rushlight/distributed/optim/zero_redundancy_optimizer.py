"""`ZeroRedundancyOptimizer`: each rank keeps the state of some parameters, updates those, and sends them round."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

from rushlight import distributed as dist
from rushlight.core import devices
from rushlight.distributed.algorithms.join import Join, Joinable, JoinHook
from rushlight.distributed.algorithms.packing import broadcast_all
from rushlight.optim.optimizer import Group, Optimizer, ParamsT, StateDict
from rushlight.tensor import Tensor

__all__ = ["ZeroRedundancyOptimizer"]

_NAME = "ZeroRedundancyOptimizer"
_MEMBERS = "params", "param_names"  # The entries of a group that are not options.


class ZeroRedundancyOptimizer(Optimizer, Joinable):
    """Runs `optimizer_class(..., **defaults)`, which is `self.optim`, on this rank's share of the parameters.

    All ranks must have the same gradients, as after `DistributedDataParallel`. Large parameters are sent from where
    they lie and small ones are packed, so `parameters_as_bucket_view` has nothing to save.
    """

    def __init__(
        self,
        params: ParamsT,
        optimizer_class: Callable[..., Optimizer],
        process_group: dist.ProcessGroup | None = None,
        parameters_as_bucket_view: bool = False,
        overlap_with_ddp: bool = False,
        **defaults: Any,
    ) -> None:
        if overlap_with_ddp:
            raise NotImplementedError(f"{_NAME}: Rushlight does not have overlap_with_ddp; call step after backward")
        self.rank, self.world_size = dist.get_rank(process_group), dist.get_world_size(process_group)
        if self.rank < 0:
            raise ValueError(f"{_NAME}: this process is not in the process_group")
        self.process_group = dist.group.WORLD if process_group is None else process_group
        self.global_rank, self.parameters_as_bucket_view = dist.get_rank(), parameters_as_bucket_view
        self._shards: list[list[Tensor]] = [[] for _ in range(self.world_size)]
        self._consolidated: dict[int, Any] | None = None  # By the parameter's number.
        super().__init__(params, defaults)
        self.optim = optimizer_class([self._divide(group) for group in self.param_groups], **defaults)
        _copy_options(self.optim.param_groups, self.param_groups)

    def _divide(self, group: Group) -> Group:
        """Deal out its parameters, the largest first and each to the rank with the least. Return this rank's part."""
        loads = [sum(each.numel() for each in shard) for shard in self._shards]
        before = len(self._shards[self.rank])
        for parameter in sorted(group["params"], key=Tensor.numel, reverse=True):
            owner = loads.index(min(loads))
            self._shards[owner].append(parameter)
            loads[owner] += parameter.numel()
        return _options(group) | {"params": self._shards[self.rank][before:]}

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        if hasattr(self, "optim"):
            self.optim.add_param_group(self._divide(self.param_groups[-1]))
            _copy_options(self.optim.param_groups[-1:], self.param_groups[-1:])

    def step(self, closure: Callable[[], Any] | None = None, **kwargs: Any) -> Any:
        Join.notify_join_context(self)
        return self._step(closure, **kwargs)

    def _step(self, closure: Callable[[], Any] | None = None, **kwargs: Any) -> Any:
        self._consolidated = None  # It is out of date, and as large as all the shares together.
        _copy_options(self.param_groups, self.optim.param_groups)
        loss = self.optim.step(**kwargs) if closure is None else self.optim.step(closure, **kwargs)
        _copy_options(self.optim.param_groups, self.param_groups)
        for owner, shard in enumerate(self._shards):
            broadcast_all(shard, owner, self.process_group)
        return loss

    def consolidate_state_dict(self, to: int = 0) -> None:
        """Copy all the state to the CPU of rank `to` of the group, for `state_dict`. Every rank must call this."""
        if not 0 <= to < self.world_size:
            raise ValueError(f"consolidate_state_dict: `to` must be in [0, {self.world_size - 1}], but is {to}")
        numbers = {parameter: number for number, parameter in enumerate(self._all_params())}
        self._consolidated, own = None, self._shards[self.rank]
        gathered: dict[int, Any] = {}
        # One parameter at a time, since a pickle is outside the budget.
        for turn in range(max(map(len, self._shards))):
            has_state = turn < len(own) and own[turn] in self.optim.state
            mine = {numbers[own[turn]]: _on_host(self.optim.state[own[turn]])} if has_state else {}
            everyone: list[Any] | None = [None] * self.world_size if self.rank == to else None
            dist.gather_object(mine, everyone, group=self.process_group, group_dst=to)
            for entry in everyone or ():
                gathered |= entry
        if self.rank == to:
            self._consolidated = dict(sorted(gathered.items()))

    def state_dict(self) -> StateDict:
        """What `optimizer_class` alone would give, so either can load the other's."""
        if self._consolidated is None:
            raise RuntimeError(
                f"{_NAME}: the state has not been consolidated on this rank since the last step. Call "
                f"consolidate_state_dict(to={self.rank}) on all ranks first"
            )
        parameters = self._all_params()
        self.state.update((parameters[number], entry) for number, entry in self._consolidated.items())
        try:
            return super().state_dict()
        finally:
            self.state.clear()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Each rank is given the whole, and keeps its share. The number of ranks may have changed."""
        own = set(self._shards[self.rank])
        numbers = [number for group in state_dict["param_groups"] for number in group["params"]]
        kept = {number for number, parameter in zip(numbers, self._all_params(), strict=False) if parameter in own}
        state = {number: entry for number, entry in state_dict["state"].items() if number in kept}
        super().load_state_dict({**state_dict, "state": state})
        _copy_options(self.param_groups, self.optim.param_groups)
        self.optim.__setstate__({"state": copy.copy(self.state), "param_groups": self.optim.param_groups})
        self.state.clear()
        self._consolidated = None

    def join_hook(self, **kwargs: Any) -> JoinHook:
        return _Shadow(self)

    @property
    def join_device(self) -> devices.device:
        return self._all_params()[0].device

    @property
    def join_process_group(self) -> Any:
        return self.process_group


class _Shadow(JoinHook):
    """A rank that has run out of batches still updates its share."""

    def __init__(self, optimizer: ZeroRedundancyOptimizer) -> None:
        self._optimizer = optimizer

    def main_hook(self) -> None:
        self._optimizer._step()


def _options(group: Group) -> Group:
    return {option: value for option, value in group.items() if option not in _MEMBERS}


def _copy_options(sources: list[Group], targets: list[Group]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.update(_options(source))


def _on_host(item: Any) -> Any:
    if isinstance(item, Tensor):
        return item.cpu()
    if isinstance(item, dict):
        return {key: _on_host(value) for key, value in item.items()}
    return type(item)(map(_on_host, item)) if type(item) in (list, tuple) else item

"""Reading the arguments that the operations share: groups, ranks, tensors and timeouts."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from datetime import timedelta

from rushlight.distributed.groups import Group, GroupMember, ProcessGroup, get_group_rank, get_rank, registry, resolve
from rushlight.tensor import Tensor


def member_of(name: str, group: Group) -> ProcessGroup | None:
    """The group in which to run `name`. None, with a warning, if this rank is no member."""
    if group == GroupMember.NON_GROUP_MEMBER:
        message = f"Running {name} on global rank {get_rank()} which does not belong to the given group."
        warnings.warn(message, stacklevel=3)
        return None
    chosen = resolve(group)
    if registry.pid != os.getpid():
        raise RuntimeError(f"{name}: the process group belongs to the process that this one was forked from")
    return chosen


def rank_within(name: str, group: ProcessGroup, in_job: int | None, in_group: int | None) -> int:
    """Read a pair of arguments such as `src` and `group_src`."""
    if (in_job is None) == (in_group is None):
        raise ValueError(f"{name}: Must specify either a global rank or a group rank, but got {in_job} and {in_group}")
    rank = in_group if in_job is None else get_group_rank(group, in_job)
    if rank is None or not 0 <= rank < group.size():
        raise RuntimeError(f"{name}: invalid rank: {rank}; the group has {group.size()} ranks")
    return int(rank)


def root_within(name: str, group: ProcessGroup, in_job: int | None, in_group: int | None) -> int:
    """As `rank_within`, but by default the job's first rank."""
    return rank_within(name, group, 0 if in_job is None and in_group is None else in_job, in_group)


def sender_within(name: str, group: ProcessGroup, in_job: int | None, in_group: int | None) -> int | None:
    """As `rank_within`, but by default None, for any rank."""
    return None if in_job is None and in_group is None else rank_within(name, group, in_job, in_group)


def root_with_list(
    name: str, group: ProcessGroup, in_job: int | None, in_group: int | None, parameter: str, given: object
) -> int:
    """The rank that gathers or scatters, which is the one to be `given` a list."""
    root = root_within(name, group, in_job, in_group)
    if (root == group.rank()) != bool(given):
        wanted = "must NOT be specified on other ranks than" if given else "must be specified on"
        raise ValueError(f"{name}: Argument ``{parameter}`` {wanted} rank {group._ranks[root]}")
    return root


def tensors_of(name: str, parameter: str, given: object) -> Sequence[Tensor]:
    """A parameter whose name ends in "list" takes several."""
    is_list = parameter.endswith("list")
    tensors = given if is_list else [given]
    if not isinstance(tensors, list | tuple) or not all(isinstance(each, Tensor) for each in tensors):
        wanted = "List[torch.Tensor]" if is_list else "torch.Tensor"
        raise TypeError(f"{name}: Expected parameter `{parameter}` of type {wanted}, but got {type(given).__name__}")
    return tensors


def seconds_of(timeout: timedelta) -> float:
    if not isinstance(timeout, timedelta):
        raise TypeError(f"Expected timeout argument to be of type datetime.timedelta, got {timeout!r}")
    return timeout.total_seconds()

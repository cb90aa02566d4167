"""Making process groups, and ending them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import numpy as np

from rushlight.core.devices import device
from rushlight.distributed import job
from rushlight.distributed.arguments import seconds_of
from rushlight.distributed.backends import Backend, by_device_type, is_mpi_available, is_nccl_available
from rushlight.distributed.errors import DistBackendError
from rushlight.distributed.groups import Group, GroupMember, ProcessGroup, registry, resolve
from rushlight.distributed.work import Steps, progress

if TYPE_CHECKING:
    from rushlight.distributed.on_mpi import MpiEngine

default_pg_timeout = timedelta(minutes=30)


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: object = None,
    group_name: str = "",
    pg_options: object = None,
    device_id: device | int | None = None,
) -> None:
    """Join the other ranks, in the default group. `group_name` means nothing, as in PyTorch."""
    if registry.default is not None:
        raise ValueError("trying to initialize the default process group twice!")
    if store is not None:
        raise NotImplementedError("init_process_group: Rushlight lacks stores, since MPI joins the ranks; omit `store`")
    backend, seconds = _read_options(backend or Backend.UNDEFINED, timeout, pg_options)
    bound = _read_device(device_id)
    comm = job.join(None if rank == -1 else rank, None if world_size == -1 else world_size, init_method, seconds)
    from rushlight.distributed.on_mpi import MpiEngine

    registry.reset()
    everyone = MpiEngine(comm, range(comm.Get_size()))
    registry.default = registry.add(ProcessGroup(everyone, backend, seconds, "default_pg"))
    registry.default.bound_device_id = bound


def _read_options(backend: str, timeout: timedelta | None, pg_options: object) -> tuple[str, float]:
    backend = Backend(backend)
    if pg_options is not None:
        raise NotImplementedError("Rushlight lacks the options of PyTorch's back ends; omit `pg_options`")
    if not is_mpi_available():
        raise RuntimeError("rushlight.distributed needs MPI: pip install 'rushlight[distributed]'")
    if Backend.NCCL in by_device_type(backend).values() and not is_nccl_available():
        raise RuntimeError(
            "Distributed package doesn't have NCCL built in: it needs a CUDA device, real or emulated, and for a real "
            "one NVIDIA's NCCL library (pip install nvidia-nccl-cu13). The backend 'gloo' needs neither"
        )
    return backend, seconds_of(default_pg_timeout if timeout is None else timeout)


def _read_device(device_id: device | int | None) -> device | None:
    bound = None if device_id is None else device(device_id)
    if bound is not None and (bound.type != "cuda" or bound.index is None):
        raise ValueError(f"device_id must be an accelerator with an index, such as cuda:0, but got {bound}")
    return bound


def destroy_process_group(group: Group = None) -> None:
    if group == GroupMember.NON_GROUP_MEMBER:
        return
    if group is None and registry.default is None:
        raise AssertionError("Process group cannot be None: init_process_group has not been called")
    chosen = resolve(group)
    is_all = chosen is registry.default
    for each in reversed(list(registry.groups)) if is_all else [chosen]:
        each._close()
        del registry.groups[each]
    if is_all:
        registry.default = None


def new_group(
    ranks: Iterable[int] | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: object = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
    device_id: device | None = None,
    sort_ranks: bool = True,
) -> Any:
    """A group of `ranks`, or NON_GROUP_MEMBER on the others. Only members ever wait, and only for each other."""
    world = resolve(None)
    backend, seconds = _read_options(backend or world._backend, timeout, pg_options)
    bound = _read_device(device_id) or world.bound_device_id
    members = world._ranks if ranks is None else [int(rank) for rank in (sorted(ranks) if sort_ranks else ranks)]
    if len(set(members)) != len(members):
        raise ValueError(f"new_group: ranks list must not contain duplicate entries, got {members}")
    for rank in members:
        if not 0 <= rank < world.size():
            raise ValueError(f"new_group: Rank {rank} is out of range. Valid ranks are 0 to {world.size() - 1}")
    if world.rank() not in members:
        return None if use_local_synchronization else GroupMember.NON_GROUP_MEMBER
    others = [rank for rank in members if rank != world.rank()]
    world._start("new_group", _meet(world._mpi, members, others), peers=others, lane="new", timeout=seconds).wait()
    with progress.lock:
        made = ProcessGroup(
            job.guarded(lambda: world._mpi.subgroup(members), seconds, others),
            backend,
            seconds,
            group_desc or "undefined",
        )
    made.bound_device_id = bound
    return registry.add(made)


def _meet(mpi: MpiEngine, members: list[int], others: list[int]) -> Steps:
    """MPI's own wait for the members could be neither interrupted nor timed out."""
    from rushlight.distributed.on_mpi import NEW_GROUP

    ours = np.full(mpi.size, -1)
    ours[: len(members)] = members
    theirs = {rank: np.empty_like(ours) for rank in others}
    requests = [mpi.comm.Irecv(theirs[rank], rank, NEW_GROUP) for rank in others]
    yield [(request, None) for request in requests + [mpi.comm.Isend(ours, rank, NEW_GROUP) for rank in others]]
    for rank, listed in theirs.items():
        if (listed != ours).any():
            raise DistBackendError(
                f"new_group: got ranks {members}, but rank {rank} got {listed[listed >= 0].tolist()}"
            )


def new_subgroups(
    group_size: int | None = None,
    group: Group = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: object = None,
    group_desc: str | None = None,
) -> tuple[Any, list[Any]]:
    """Cut `group` into equal parts. Return this rank's, and them all. By default a part has a rank for each GPU."""
    from rushlight import cuda

    size, ranks = cuda.device_count() if group_size is None else group_size, resolve(group)._ranks
    if size <= 0:
        raise ValueError(
            f"new_subgroups: group_size must be positive, and without CUDA must be given; got {group_size}"
        )
    if size > len(ranks) or len(ranks) % size:
        raise ValueError(f"new_subgroups: the world size ({len(ranks)}) must be divisible by group_size ({size})")
    parts = [ranks[start : start + size] for start in range(0, len(ranks), size)]
    return new_subgroups_by_enumeration(parts, timeout, backend, pg_options, group_desc)


def new_subgroups_by_enumeration(
    ranks_per_subgroup_list: Sequence[Sequence[int]],
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: object = None,
    group_desc: str | None = None,
) -> tuple[Any, list[Any]]:
    listed = [rank for ranks in ranks_per_subgroup_list or () for rank in ranks]
    if not listed or len(set(listed)) != len(listed):
        raise ValueError(f"expected lists of ranks that have none in common, but got {ranks_per_subgroup_list}")
    made = [new_group(ranks, timeout, backend, pg_options, group_desc=group_desc) for ranks in ranks_per_subgroup_list]
    return next((each for each in made if isinstance(each, ProcessGroup)), None), made

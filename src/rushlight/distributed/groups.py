"""Process groups: making them, ending them, and asking about them."""

from __future__ import annotations

import itertools
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from rushlight.backends.cuda.emulated import EmulatedDevice
from rushlight.core.devices import CPU, cuda_device, device
from rushlight.distributed import job
from rushlight.distributed.backends import Backend, by_device_type, is_mpi_available, is_nccl_available
from rushlight.distributed.errors import DistBackendError
from rushlight.distributed.work import Lane, Steps, Task, Work, progress
from rushlight.tensor import Tensor

if TYPE_CHECKING:
    from rushlight.distributed.on_mpi import MpiEngine
    from rushlight.distributed.on_nccl import NcclEngine

default_pg_timeout = timedelta(minutes=30)


class ProcessGroup:
    """Ranks that communicate. `init_process_group` and `new_group` make them."""

    def __init__(self, mpi: MpiEngine, backend: str, timeout: float, description: str) -> None:
        self._mpi, self._backend, self._timeout = mpi, backend, timeout
        self._ranks = list(mpi.ranks)
        self._backends = by_device_type(backend)
        self._nccl: dict[device, NcclEngine] = {}
        self._lanes: dict[object, Lane] = {}  # That of the collectives is at None.
        self.group_name, self.group_desc = str(next(_world.names)), description
        self.bound_device_id: device | None = None

    def rank(self) -> int:
        return self._mpi.rank

    def size(self) -> int:
        return self._mpi.size

    def name(self) -> str:
        return self._backends.get("cpu", Backend.NCCL)

    def allreduce(self, tensors: Tensor | list[Tensor], op: Any = None) -> Work:
        """Communication hooks call this form."""
        from rushlight.distributed.collectives import ReduceOp, all_reduce

        (tensor,) = [tensors] if isinstance(tensors, Tensor) else tensors
        work = all_reduce(tensor, op or ReduceOp.SUM, self, async_op=True)
        assert work is not None
        return work

    def __reduce__(self) -> Any:
        raise TypeError("cannot pickle 'ProcessGroup' object")

    def _backend_for(self, place: device) -> str:
        if place.type not in self._backends:
            raise RuntimeError(
                f"No backend type associated with device type {place.type}: this group's backend is {self._backend!r}. "
                "With 'cpu:gloo,cuda:nccl' it takes tensors on both"
            )
        return self._backends[place.type]

    def _engine_for(self, place: device) -> tuple[MpiEngine | NcclEngine, device]:
        """With the device on which it needs its operands."""
        backend = self._backend_for(place)
        if place is CPU or isinstance(cuda_device(place), EmulatedDevice):
            return self._mpi, place
        if backend != Backend.NCCL:
            return self._mpi, CPU
        if place not in self._nccl:
            from rushlight.distributed.on_nccl import NcclEngine

            self._nccl[place] = NcclEngine(self, place)
        return self._nccl[place], place

    def _start(
        self,
        name: str,
        steps: Steps,
        results: Iterable[Tensor] = (),
        *,
        peers: Iterable[int] | None = None,
        lane: object = None,
        timeout: float | None = None,
        is_awaited: bool = False,
    ) -> Work:
        """Run `steps` after all others in the `lane` of that name. A message with no `peers` is from any rank."""
        ranks = [self._ranks[peer] for peer in (self._mpi.peers if peers is None else peers)]
        seconds = self._timeout if timeout is None else timeout
        task = Task(name, steps, ranks, seconds, list(results), needs_all=lane is None or peers is not None)
        with progress.lock:
            if len(self._lanes) > 256:  # A program may use a new tag for each message.
                self._lanes = {key: each for key, each in self._lanes.items() if each.queue or each.fault}
            work = progress.start(task, self._lanes.setdefault(lane, Lane()), is_awaited)
        progress.advance()
        return work

    def _close(self) -> None:
        """Finish what is in flight first, unless something has failed, or an exception is on its way up."""
        lanes = list(self._lanes.values())
        is_sound = sys.exception() is None and not any(lane.fault for lane in lanes)
        if is_sound:
            sending = [lane for key, lane in self._lanes.items() if not (isinstance(key, tuple) and key[0] == "recv")]
            progress.wait(lambda: not any(lane.queue for lane in sending))
        progress.abandon(DistBackendError("the process group has been destroyed"), lanes)
        is_sound = is_sound and not any(lane.fault for lane in lanes)
        for engine in self._nccl.values():
            engine.close(is_sound)
        if is_sound:  # Or stray messages could reach a later communicator that MPI gives the same context.
            with progress.lock:
                self._mpi.comm.Free()


Group: TypeAlias = ProcessGroup | int | None  # None is the default group, and the number is NON_GROUP_MEMBER.


class _World:
    def __init__(self) -> None:
        self.default: ProcessGroup | None = None
        self.groups: dict[ProcessGroup, None] = {}
        self.names = itertools.count()
        self.pid = os.getpid()


_world = _World()


class _HasWorld(type):
    @property
    def WORLD(cls) -> ProcessGroup | None:
        return _world.default


class group(metaclass=_HasWorld):
    pass


class GroupMember(metaclass=_HasWorld):
    NON_GROUP_MEMBER = -100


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
    global _world
    if _world.default is not None:
        raise ValueError("trying to initialize the default process group twice!")
    if store is not None:
        raise NotImplementedError("init_process_group: Rushlight lacks stores, since MPI joins the ranks; omit `store`")
    backend, seconds = _read_options(backend or Backend.UNDEFINED, timeout, pg_options)
    bound = _read_device(device_id)
    comm = job.join(None if rank == -1 else rank, None if world_size == -1 else world_size, init_method, seconds)
    from rushlight.distributed.on_mpi import MpiEngine

    _world = _World()
    _world.default = _register(ProcessGroup(MpiEngine(comm, range(comm.Get_size())), backend, seconds, "default_pg"))
    _world.default.bound_device_id = bound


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


def seconds_of(timeout: timedelta) -> float:
    if not isinstance(timeout, timedelta):
        raise TypeError(f"Expected timeout argument to be of type datetime.timedelta, got {timeout!r}")
    return timeout.total_seconds()


def _register(made: ProcessGroup) -> ProcessGroup:
    _world.groups[made] = None
    return made


def destroy_process_group(group: Group = None) -> None:
    if group == GroupMember.NON_GROUP_MEMBER:
        return
    if group is None and _world.default is None:
        raise AssertionError("Process group cannot be None: init_process_group has not been called")
    chosen = resolve(group)
    is_all = chosen is _world.default
    for each in reversed(list(_world.groups)) if is_all else [chosen]:
        each._close()
        del _world.groups[each]
    if is_all:
        _world.default = None
        job.leave()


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
    return _register(made)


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


def resolve(group: Group) -> ProcessGroup:
    """Read a `group=` argument, of which this rank has to be a member."""
    chosen = _world.default if group is None else group
    if chosen is None:
        raise ValueError("Default process group has not been initialized, please make sure to call init_process_group.")
    if not isinstance(chosen, ProcessGroup) or chosen not in _world.groups:
        raise ValueError(
            f"Invalid process group specified: {group!r} is none that this rank has, or has been destroyed"
        )
    return chosen


def member_of(name: str, group: Group) -> ProcessGroup | None:
    """The group in which to run `name`. None, with a warning, if this rank is no member."""
    if group == GroupMember.NON_GROUP_MEMBER:
        message = f"Running {name} on global rank {get_rank()} which does not belong to the given group."
        warnings.warn(message, stacklevel=3)
        return None
    chosen = resolve(group)
    if _world.pid != os.getpid():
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


def is_initialized() -> bool:
    return _world.default is not None


def is_torchelastic_launched() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def get_rank(group: Group = None) -> int:
    return -1 if group == GroupMember.NON_GROUP_MEMBER else resolve(group).rank()


def get_world_size(group: Group = None) -> int:
    return -1 if group == GroupMember.NON_GROUP_MEMBER else resolve(group).size()


def get_backend(group: Group = None) -> str:
    return resolve(group)._backend


def get_backend_config(group: Group = None) -> str:
    return ",".join(f"{kind}:{name}" for kind, name in resolve(group)._backends.items())


def get_process_group_ranks(group: Group) -> list[int]:
    return list(resolve(group)._ranks)


def get_group_rank(group: Group, global_rank: int) -> int:
    if group is _world.default:
        return global_rank
    if global_rank not in resolve(group)._ranks:
        raise ValueError(f"Global rank {global_rank} is not part of group {resolve(group)._ranks}")
    return resolve(group)._ranks.index(global_rank)


def get_global_rank(group: Group, group_rank: int) -> int:
    if group is _world.default:
        return group_rank
    if not 0 <= group_rank < resolve(group).size():
        raise ValueError(f"Group rank {group_rank} is not part of group {resolve(group)._ranks}")
    return resolve(group)._ranks[group_rank]


def get_pg_count() -> int:
    return len(_world.groups)


def get_node_local_rank(fallback_rank: int | None = None) -> int:
    rank = os.environ.get("LOCAL_RANK", fallback_rank)
    if rank is None:
        raise RuntimeError(
            "LOCAL_RANK is not in the environment. `rushlight run --nproc` sets it; or pass fallback_rank"
        )
    return int(rank)

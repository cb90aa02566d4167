"""Process groups, the list of those that this rank has, and what can be asked about them."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

from rushlight.backends.cuda.emulated import EmulatedDevice
from rushlight.core.devices import CPU, cuda_device, device
from rushlight.distributed.backends import Backend, by_device_type
from rushlight.distributed.errors import DistBackendError
from rushlight.distributed.reductions import ReduceOp
from rushlight.distributed.work import Lane, Steps, Task, Work, progress
from rushlight.tensor import Tensor

if TYPE_CHECKING:
    from rushlight.distributed.on_mpi import MpiEngine
    from rushlight.distributed.on_nccl import NcclEngine


class ProcessGroup:
    """Ranks that communicate. `init_process_group` and `new_group` make them."""

    def __init__(self, mpi: MpiEngine, backend: str, timeout: float, description: str) -> None:
        self._mpi, self._backend, self._timeout = mpi, backend, timeout
        self._ranks = list(mpi.ranks)
        self._backends = by_device_type(backend)
        self._nccl: dict[device, NcclEngine] = {}
        self._lanes: dict[object, Lane] = {}  # That of the collectives is at None.
        self.group_name, self.group_desc = str(next(registry.names)), description
        self.bound_device_id: device | None = None

    def rank(self) -> int:
        return self._mpi.rank

    def size(self) -> int:
        return self._mpi.size

    def name(self) -> str:
        return self._backends.get("cpu", Backend.NCCL)

    def allreduce(self, tensors: Tensor | list[Tensor], op: Any = None) -> Work:
        """Communication hooks call this form."""
        from rushlight.distributed.collectives import all_reduce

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


class Registry:
    """The groups that this rank is a member of."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.default: ProcessGroup | None = None
        self.groups: dict[ProcessGroup, None] = {}
        self.names = itertools.count()
        self.pid = os.getpid()

    def add(self, made: ProcessGroup) -> ProcessGroup:
        self.groups[made] = None
        return made


registry = Registry()


class _HasWorld(type):
    @property
    def WORLD(cls) -> ProcessGroup | None:
        return registry.default


class group(metaclass=_HasWorld):
    pass


class GroupMember(metaclass=_HasWorld):
    NON_GROUP_MEMBER = -100


def resolve(group: Group) -> ProcessGroup:
    """Read a `group=` argument, of which this rank has to be a member."""
    chosen = registry.default if group is None else group
    if chosen is None:
        raise ValueError("Default process group has not been initialized, please make sure to call init_process_group.")
    if not isinstance(chosen, ProcessGroup) or chosen not in registry.groups:
        raise ValueError(
            f"Invalid process group specified: {group!r} is none that this rank has, or has been destroyed"
        )
    return chosen


def is_initialized() -> bool:
    return registry.default is not None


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
    if group is registry.default:
        return global_rank
    if global_rank not in resolve(group)._ranks:
        raise ValueError(f"Global rank {global_rank} is not part of group {resolve(group)._ranks}")
    return resolve(group)._ranks.index(global_rank)


def get_global_rank(group: Group, group_rank: int) -> int:
    if group is registry.default:
        return group_rank
    if not 0 <= group_rank < resolve(group).size():
        raise ValueError(f"Group rank {group_rank} is not part of group {resolve(group)._ranks}")
    return resolve(group)._ranks[group_rank]


def get_pg_count() -> int:
    return len(registry.groups)


def get_node_local_rank(fallback_rank: int | None = None) -> int:
    rank = os.environ.get("LOCAL_RANK", fallback_rank)
    if rank is None:
        raise RuntimeError(
            "LOCAL_RANK is not in the environment. `rushlight run --nproc` sets it; or pass fallback_rank"
        )
    return int(rank)

"""How ranks become one MPI job. Import `mpi4py.MPI` only after `join`: importing it starts MPI."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, TypeVar, cast
from urllib.parse import SplitResult

from rushlight.backends import placement
from rushlight.distributed.job import address, library
from rushlight.distributed.job.world import Gathered, Launched, World, launched_place

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

T = TypeVar("T")

_world: World | None = None  # MPI starts once in a process, so this outlasts any process group.


def join(rank: int | None, world_size: int | None, init_method: str | None, timeout: float) -> Intracomm:
    """A new communicator of all ranks. None means: from `init_method`, the environment or the launcher."""
    global _world
    url, rank, size = _resolve(rank, world_size, init_method)
    mpi = library.load()
    if _world is None:
        world = _choose(url, rank, size)
        world.start(timeout)
        _world = world
    if _world.pid != os.getpid():
        raise RuntimeError(
            "init_process_group: this process was forked after its parent had started MPI, which cannot start again. "
            "Use the start method 'spawn'"
        )
    if size == 1:
        return cast("Intracomm", mpi.COMM_SELF.Dup())
    if size != _world.size:
        raise RuntimeError(
            f"init_process_group: this process is in an MPI job of {_world.size}, so it cannot join one of {size}. "
            "MPI starts once in a process: use new processes, or new_group for some of the ranks"
        )
    names = _world.guarded(lambda: mpi.COMM_WORLD.allgather(rank), timeout)
    if sorted(names) != list(range(size)):
        raise ValueError(f"init_process_group: each rank must be given once, but they are {names}")
    _world.names = names
    return cast("Intracomm", _world.guarded(lambda: mpi.COMM_WORLD.Split(0, rank), timeout))


def check(ranks: Collection[int] | None = None, since: float = 0.0) -> None:
    """Raise RuntimeError if one of `ranks`, which the caller has awaited `since` that `time.monotonic()`, has gone.

    Name the ranks of the operation, since others are free to finish.
    """
    if _world is not None:
        _world.check(ranks, since)


def guarded(call: Callable[[], T], timeout: float, ranks: Collection[int] | None = None) -> T:
    """Make a call of MPI's that has no form that can be polled, such as `Create_group`, with `check` in force."""
    return call() if _world is None else _world.guarded(call, timeout, ranks)


def _resolve(rank: int | None, size: int | None, init_method: str | None) -> tuple[SplitResult, int, int]:
    url, rank_in_url, size_in_url = address.parse(init_method)
    rank, size = rank_in_url if rank is None else rank, size_in_url if size is None else size
    rank = address.variable("RANK") if rank is None else rank
    size = address.variable("WORLD_SIZE") if size is None else size
    if (place := placement.from_launcher()) is not None:
        rank, size = place.rank if rank is None else rank, place.size if size is None else size
    if rank is None:
        raise address.missing("RANK")
    if size is None:
        raise address.missing("WORLD_SIZE")
    if not 0 <= rank < size:
        raise ValueError(f"init_process_group: rank must be in [0, world_size), but they are {rank} and {size}")
    return url, rank, size


def _choose(url: SplitResult, rank: int, size: int) -> World:
    if (place := launched_place()) is not None and place.size == size:
        return Launched(place)
    if size == 1:
        return World()
    if library.load().Is_initialized():
        raise RuntimeError(
            "init_process_group: MPI has already started in this process alone, as `from mpi4py import MPI` makes it "
            "do. Import that afterwards, or start the ranks with mpiexec"
        )
    meeting_place = address.of(url)
    address.require_one_machine(meeting_place, size)
    return Gathered(rank, size, meeting_place)

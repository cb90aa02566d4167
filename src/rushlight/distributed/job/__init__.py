"""How ranks become one MPI job. Import `mpi4py.MPI` only after `join`: importing it starts MPI."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


def join(rank: int | None, world_size: int | None, init_method: str | None, timeout: float) -> Intracomm:
    """A new communicator of all ranks. None means: from the environment, or from MPI."""
    from mpi4py import MPI

    return MPI.COMM_WORLD.Dup()


def check(ranks: Collection[int] | None = None, since: float = 0.0) -> None:
    """Raise RuntimeError if one of `ranks`, which the caller has awaited `since` that `time.monotonic()`, has gone.

    Name the ranks of the operation, since others are free to finish.
    """


def leave() -> None:
    """`join` may be called again."""

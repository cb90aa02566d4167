"""The collectives as MPI requests, on bytes in host memory. Ranks here are those within the group.

MPI moves the data and NumPy does the arithmetic. Each element is reduced by one rank, in the order of the ranks, and
then sent to the others. So all get the same bits, whatever the size of the tensor or an element's place in it; every
dtype works; and MPI allocates no temporaries, which a budget could not count.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from mpi4py import MPI

from rushlight.backends.interface import Array
from rushlight.core.dtypes import dtype
from rushlight.distributed.operands import host_bytes
from rushlight.distributed.reductions import ReduceOp
from rushlight.distributed.work import Mismatch, Step, Steps

# Tags. Those of the user's messages come after them.
COLLECTIVE, ROLL_CALL, NEW_GROUP, NCCL_ID, OBJECTS, FIRST_USER_TAG = range(6)

_MESSAGE = 4 << 20  # Longer ones go in pieces: a count is 32 bits in most MPIs, and each piece is a sign of life.
_STAGING, _LEAST_PIECE = 512 << 10, 16 << 10  # For a reduction: in all, so that it stays in the cache; for each peer.
_DESCRIPTION = 128

_COMBINE: dict[ReduceOp, np.ufunc] = {
    ReduceOp.SUM: np.add,
    ReduceOp.AVG: np.add,
    ReduceOp.PRODUCT: np.multiply,
    ReduceOp.MIN: np.minimum,
    ReduceOp.MAX: np.maximum,
    ReduceOp.BAND: np.bitwise_and,
    ReduceOp.BOR: np.bitwise_or,
    ReduceOp.BXOR: np.bitwise_xor,
}


class MpiEngine:
    """Its methods reserve what they need at once, and return steps, which allocate nothing."""

    def __init__(self, comm: MPI.Intracomm, ranks: Sequence[int]) -> None:
        self.comm, self.rank, self.size = comm, comm.Get_rank(), comm.Get_size()
        self.ranks = ranks  # In the whole job, for messages.
        self.peers = [(self.rank + step) % self.size for step in range(1, self.size)]
        self.last_tag = int(MPI.COMM_WORLD.Get_attr(MPI.TAG_UB) or 32767)
        self._piece = max(_STAGING // max(self.size - 1, 1) // 64 * 64, _LEAST_PIECE)
        self._staging: weakref.ref[Array] | None = None

    def agree(self, description: str) -> Steps:
        """Wait for all ranks, and fail on them all unless they have described the same operation."""
        ours, theirs = description.encode().ljust(_DESCRIPTION)[:_DESCRIPTION], bytearray(_DESCRIPTION * self.size)
        yield [(self.comm.Iallgather(ours, theirs), None)]
        if theirs != ours * self.size:
            calls: dict[str, list[int]] = {}
            for index, rank in enumerate(self.ranks):
                calls.setdefault(theirs[index * _DESCRIPTION :][:_DESCRIPTION].decode().rstrip(), []).append(rank)
            listed = "; ".join(f"{call} on rank {', '.join(map(str, ranks))}" for call, ranks in calls.items())
            raise Mismatch(f"Detected mismatch between collectives on ranks: {listed}")

    def checked(self, check: Steps, steps: Steps, finish: Callable[[], None]) -> Steps:
        """The whole of an operation."""
        yield from check
        source = yield from steps
        finish()
        return source

    def broadcast(self, data: Array, root: int) -> Steps:
        for piece in _pieces(data):
            yield [(self.comm.Ibcast(piece, root), None)]

    def exchange(self, sends: Mapping[int, Array], receives: Mapping[int, Array]) -> Steps:
        """Send and receive at most one message for each rank. The sizes are known to match."""
        if self.rank in receives:
            receives[self.rank][:] = sends[self.rank]
        requests: list[Step] = []
        for start, messages in ((self.comm.Irecv, receives), (self.comm.Isend, sends)):
            for peer in self.peers:
                if peer in messages:
                    requests += [(start(piece, peer, COLLECTIVE), None) for piece in _pieces(messages[peer])]
        yield requests

    def all_gather(self, source: Array, targets: Sequence[Array]) -> Steps:
        return self.exchange(dict.fromkeys(range(self.size), source), dict(enumerate(targets)))

    def agree_on_sizes(self, name: str, sends: Sequence[int], receives: Sequence[int]) -> Steps:
        """Fail on all ranks unless each expects as many bytes from every other as that sends it."""
        ours, table = np.array([sends, receives], np.int64), np.empty((self.size, 2, self.size), np.int64)
        yield [(self.comm.Iallgather(ours, table), None)]
        for source, target in np.argwhere(table[:, 0] != table[:, 1].T):
            raise Mismatch(
                f"{name}: rank {self.ranks[source]} sends {table[source, 0, target]} bytes to rank "
                f"{self.ranks[target]}, which expects {table[target, 1, source]}"
            )

    def reduce(self, source: Array, target: Array | None, of: dtype, op: ReduceOp, root: int | None) -> Steps:
        """Into the `target` of `root`, or of all ranks. It may be `source` itself."""
        piece = min(self._piece, -(-len(source) // (self.size * 64)) * 64)
        staging = self._reserve(piece)

        def steps() -> Steps:
            for start in range(0, len(source), piece * self.size or 1):
                shares = [slice(start + rank * piece, start + (rank + 1) * piece) for rank in range(self.size)]
                parts = [source[share] for share in shares]
                reduced = staging[: len(parts[self.rank])] if target is None else target[shares[self.rank]]
                yield from self._reduce_parts(parts, reduced, staging, of, op)
                sends = {peer: reduced for peer in self.peers if root in (None, peer)}
                yield from self.exchange(sends, {} if target is None else {n: target[shares[n]] for n in self.peers})

        return steps()

    def reduce_scatter(self, sources: Sequence[Array], target: Array, of: dtype, op: ReduceOp) -> Steps:
        longest = max(map(len, sources))
        piece = min(self._piece, longest)
        staging = self._reserve(piece)

        def steps() -> Steps:
            for start in range(0, longest, piece or 1):
                share = slice(start, start + piece)
                yield from self._reduce_parts([source[share] for source in sources], target[share], staging, of, op)

        return steps()

    def _reserve(self, piece: int) -> Array:
        """The collectives of a group run in turn, so those in flight share their staging."""
        staging = self._staging() if self._staging else None
        if staging is None or len(staging) < piece * len(self.peers):
            staging = host_bytes(piece * len(self.peers))
            self._staging = weakref.ref(staging)
        return staging

    def _reduce_parts(self, parts: Sequence[Array], target: Array, staging: Array, of: dtype, op: ReduceOp) -> Steps:
        """Give each rank its part, and combine those for this one."""
        size = len(target)
        rows = {peer: staging[row * size : (row + 1) * size] for row, peer in enumerate(sorted(self.peers))}
        yield from self.exchange({peer: parts[peer] for peer in self.peers}, rows)
        if not self.peers:
            target[:] = parts[0]
            return
        kind = of.to_real().numpy
        total, *others = (rows.get(rank, parts[rank]).view(kind) for rank in range(self.size))
        result, running = target.view(kind), staging[:size].view(kind)  # The first row is used up by the first sum.
        with np.errstate(all="ignore"):
            for other in others:
                total = _COMBINE[op](total, other, out=result if other is others[-1] else running)
            if op is ReduceOp.AVG:
                divide: np.ufunc = np.divide if of.is_differentiable else np.floor_divide
                divide(result, self.size, out=result, casting="unsafe")

    def send(self, data: Array, peer: int, tag: int) -> Steps:
        """A piece that is not full ends a message, so that the receiver can tell its length."""
        yield [(self.comm.Isend(piece, peer, tag), None) for piece in _pieces(data, ends_short=True)]

    def receive(self, data: Array, peer: int | None, tag: int) -> Steps:
        """Its value is the sender."""
        if peer is None:  # MPICH can lose a message from another machine to a receive from ANY_SOURCE.
            yield [(_Arrival(self.comm, tag), status := MPI.Status())]
            peer = status.Get_source()
        received = 0
        for piece in _pieces(data, ends_short=True):
            status = MPI.Status()
            request = self.comm.Irecv(piece, peer, tag)
            try:
                yield [(request, status)]
            except GeneratorExit:
                if request:
                    request.Cancel()
                raise
            is_cut = status.Get_error() == MPI.ERR_TRUNCATE
            received += status.Get_count()
            if is_cut or status.Get_count() != len(piece):
                sent = "more" if is_cut else received
                raise RuntimeError(f"recv: the tensor has {len(data)} bytes, but the sender's has {sent}")
        return peer

    def subgroup(self, members: Sequence[int]) -> MpiEngine:
        """This blocks, so call it once all of `members` are known to have come."""
        everyone = self.comm.Get_group()
        chosen: Any = everyone.Incl(members)
        comm = self.comm.Create_group(chosen, NEW_GROUP)
        chosen.Free()
        everyone.Free()
        return MpiEngine(comm, members)


class _Arrival:
    """A request that is complete once any rank's message with `tag` is there to be received."""

    def __init__(self, comm: MPI.Intracomm, tag: int) -> None:
        self._comm, self._tag = comm, tag

    def Test(self, status: MPI.Status) -> bool:
        return self._comm.Iprobe(MPI.ANY_SOURCE, self._tag, status)


def _pieces(data: Array, ends_short: bool = False) -> Iterator[Array]:
    return (data[start : start + _MESSAGE] for start in range(0, len(data) + ends_short, _MESSAGE))

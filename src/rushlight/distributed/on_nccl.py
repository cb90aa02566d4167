"""The collectives as NCCL calls, on bytes in a real device's memory. Ranks here are those within the group.

A call is queued at once, in the program's order, on a stream of the engine's own. That stream takes over the buffers,
so whatever next uses or frees one waits for it on the device, and nothing needs to stay pinned. Meanwhile the hosts
compare their calls through MPI. If they differ, or a rank is lost, the communicator is aborted, which ends the kernels.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rushlight.backends.cuda.nccl import library
from rushlight.core.devices import cuda_device, device
from rushlight.core.dtypes import bool as boolean, dtype, int16, uint8
from rushlight.distributed.errors import DistBackendError
from rushlight.distributed.on_mpi import NCCL_ID
from rushlight.distributed.reductions import ReduceOp
from rushlight.distributed.work import Steps, no_steps

if TYPE_CHECKING:
    from rushlight.backends.cuda.interface import Event
    from rushlight.distributed.groups import ProcessGroup

_ID_BYTES = 128


class NcclEngine:
    """It has the methods of `MpiEngine`. They queue their work at once, and leave the waiting to the device."""

    def __init__(self, group: ProcessGroup, place: device) -> None:
        self._group, self._nccl = group, library()
        self._device: Any = cuda_device(place)
        self._stream = self._device.new_stream(-1)
        self._rank, self._byte = group.rank(), self._nccl.NCCL_UINT8
        self._comms: dict[int | None, Any] = {}  # The group's at None, and one for each peer of a send or a receive.
        self._batch: list[tuple[Callable[[], None], Any]] | None = None
        self._finishes: list[Callable[[], None]] = []
        self._is_aborted = False

    def _comm(self, peer: int | None = None) -> Any:
        """NCCL's own wait for the others cannot be interrupted, so they meet first."""
        if self._is_aborted:
            raise DistBackendError("the NCCL communicator was aborted after an earlier operation had failed")
        if peer not in self._comms:
            members = range(self._group.size()) if peer is None else sorted({self._rank, peer})
            identity = np.zeros(_ID_BYTES, np.uint8)
            if self._rank == members[0]:  # For each id, NCCL listens on a port until all members have called.
                with self._reporting():
                    identity[:] = np.frombuffer(self._nccl.get_unique_id(), np.uint8)
            steps, lane = self._share(identity, members, peer), None if peer is None else ("nccl", peer)
            self._group._start("connecting NCCL", steps, peers=set(members) - {self._rank}, lane=lane).wait()
            self._device.select()
            with self._reporting(". Each rank needs a GPU of its own; the backend 'gloo' lets them share one"):
                comm = self._nccl.NcclCommunicator(len(members), identity.tobytes(), members.index(self._rank))
            self._comms[peer] = comm
        return self._comms[peer]

    def _share(self, identity: Any, members: Sequence[int], peer: int | None) -> Steps:
        mpi = self._group._mpi
        if peer is None:
            yield from mpi.agree("the first collective on NCCL")
            yield from mpi.broadcast(identity, 0)
        elif peer != self._rank:
            theirs = np.empty_like(identity)
            yield [(mpi.comm.Irecv(theirs, peer, NCCL_ID), None), (mpi.comm.Isend(identity, peer, NCCL_ID), None)]
            if peer == members[0]:
                identity[:] = theirs

    @contextlib.contextmanager
    def _reporting(self, if_misused: str = "") -> Iterator[None]:
        try:
            yield
        except self._nccl.NcclError as error:
            self.close(is_sound=False)
            raise DistBackendError(f"NCCL failed: {error}{if_misused if 'USAGE' in str(error) else ''}") from None

    @contextlib.contextmanager
    def _queueing(self, *arrays: Any) -> Iterator[int]:
        """Gives the stream's handle. The calls inside are one group to NCCL, so none waits for another."""
        with self._reporting(), self._device.queueing(self._stream, arrays):
            self._nccl.groupStart()
            try:
                yield self._stream.handle
            finally:
                self._nccl.groupEnd()

    def checked(self, check: Steps, steps: Steps, finish: Callable[[], None]) -> Steps:
        if self._batch is None:
            finish()
        else:
            self._finishes.append(finish)

        def aborting() -> Steps:
            try:
                yield from check
            except BaseException:
                self.close(is_sound=False)
                raise
            return (yield from steps)

        return aborting()

    def _arithmetic(self, data: Any, of: dtype, op: ReduceOp) -> tuple[int, int, int]:
        """NCCL's count, type and operation."""
        real = uint8 if of is boolean else of.to_real()
        if real is int16:
            raise TypeError(f"Input tensor data type is not supported for NCCL process group: {of}")
        if of is boolean and op is ReduceOp.SUM:
            op = ReduceOp.MAX  # A sum of bytes would not be 0 or 1, and could overflow.
        kind, name = f"NCCL_{real.name.upper()}", "NCCL_PROD" if op is ReduceOp.PRODUCT else f"NCCL_{op.name}"
        return len(data) // real.itemsize, getattr(self._nccl, kind), getattr(self._nccl, name)

    def reduce(self, source: Any, target: Any, of: dtype, op: ReduceOp, root: int | None) -> Steps:
        arithmetic, comm = self._arithmetic(source, of, op), self._comm()
        addresses = source.address, (source if target is None else target).address
        with self._queueing(source, target) as stream:
            if root is None:
                comm.allReduce(*addresses, *arithmetic, stream)
            else:
                comm.reduce(*addresses, *arithmetic, root, stream)
        return no_steps()

    def reduce_scatter(self, sources: Sequence[Any], target: Any, of: dtype, op: ReduceOp) -> Steps:
        """Always by a reduction to each rank: whether the parts lie together is not known to be the same on all."""
        arithmetic, comm = [self._arithmetic(source, of, op) for source in sources], self._comm()
        with self._queueing(*sources, target) as stream:
            for root, source in enumerate(sources):
                comm.reduce(source.address, target.address, *arithmetic[root], root, stream)
        return no_steps()

    def broadcast(self, data: Any, root: int) -> Steps:
        comm = self._comm()
        with self._queueing(data) as stream:
            comm.broadcast(data.address, data.address, len(data), self._byte, root, stream)
        return no_steps()

    def all_gather(self, source: Any, targets: Sequence[Any]) -> Steps:
        comm = self._comm()
        with self._queueing(source, *targets) as stream:
            for root, target in enumerate(targets):
                comm.broadcast(source.address, target.address, len(target), self._byte, root, stream)
        return no_steps()

    def exchange(self, sends: Mapping[int, Any], receives: Mapping[int, Any]) -> Steps:
        comm = self._comm()
        with self._queueing(*sends.values(), *receives.values()) as stream:
            for call, messages in ((comm.send, sends), (comm.recv, receives)):
                for peer, data in messages.items():
                    call(data.address, len(data), self._byte, peer, stream)
        return no_steps()

    def send(self, data: Any, peer: int, tag: int) -> Steps:
        """As in PyTorch, NCCL matches messages by their order, and not by `tag`."""
        return self._message(self._comm(peer).send, data, peer)

    def receive(self, data: Any, peer: int | None, tag: int) -> Steps:
        if peer is None:
            raise RuntimeError("recv: NCCL cannot receive from any rank; give `src`")
        return self._message(self._comm(peer).recv, data, peer)

    def _message(self, call: Callable[..., None], data: Any, peer: int) -> Steps:
        def queue() -> None:
            call(data.address, len(data), self._byte, int(peer > self._rank), self._stream.handle)

        def steps() -> Steps:
            yield []
            return peer

        if self._batch is None:
            with self._queueing(data):
                queue()
        else:
            self._batch.append((queue, data))
        return steps()

    @contextlib.contextmanager
    def together(self, peers: Collection[int]) -> Iterator[None]:
        """Hold back the sends and receives inside, and queue them as one group."""
        for peer in sorted(peers):  # All ranks connect their pairs in one order, so none waits in a circle.
            self._comm(peer)
        batch = self._batch = []
        finishes = self._finishes = []
        try:
            yield
        finally:
            self._batch, self._finishes = None, []
        with self._queueing(*(data for _, data in batch)):
            for queue, _ in batch:
                queue()
        for finish in finishes:
            finish()

    def drain(self) -> Steps:
        """Steps that end when all that is queued now has run."""
        end = self._device.new_event(timed=False)
        end.record(self._stream)

        def steps() -> Steps:
            yield [(_Ending(end, self), None)]

        return steps()

    def raise_if_failed(self) -> None:
        with self._reporting():
            for comm in self._comms.values():
                comm.check_async_error()

    def close(self, is_sound: bool) -> None:
        with self._device.lock:  # No other thread is queueing a call.
            comms, self._comms, self._is_aborted = self._comms, {}, True
            for comm in comms.values():
                if is_sound:
                    comm.destroy()
                else:
                    comm.abort()


class _Ending:
    """An event, as a request."""

    def __init__(self, event: Event, engine: NcclEngine) -> None:
        self._event, self._engine = event, engine

    def Test(self, status: None) -> bool:
        self._engine.raise_if_failed()
        return self._event.query()

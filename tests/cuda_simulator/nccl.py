"""NCCL, between processes that are one MPI job. A group of calls runs when it ends, and waits for the other ranks."""

import functools
import itertools
import pickle

import ml_dtypes
import numpy as np

from cuda_simulator.machine import machine

NCCL_SUM, NCCL_PROD, NCCL_MAX, NCCL_MIN, NCCL_AVG = range(5)
NCCL_INT8, NCCL_UINT8, NCCL_INT32, NCCL_INT64 = 0, 1, 2, 4
NCCL_FLOAT16, NCCL_FLOAT32, NCCL_FLOAT64, NCCL_BFLOAT16 = 6, 7, 8, 9
available = True

__all__ = ["NcclCommunicator", "NcclError", "available", "get_unique_id", "get_version", "groupEnd", "groupStart"]
__all__ += [name for name in dir() if name.startswith("NCCL_")]

_DTYPES = {0: "i1", 1: "u1", 2: "i4", 4: "i8", 6: "f2", 7: "f4", 8: "f8", 9: ml_dtypes.bfloat16}
_UFUNCS = np.add, np.multiply, np.maximum, np.minimum, np.add
_tags = itertools.count(100)
_groups = []
_unused_ids = []


class NcclError(RuntimeError):
    pass


def _world():
    from mpi4py import MPI

    return MPI.COMM_WORLD


def get_version():
    return 22707


def get_unique_id():
    machine.require(not _unused_ids, "an id was never used, so NCCL would listen for its ranks for ever")
    _unused_ids.append(pickle.dumps((_world().rank, next(_tags) * _world().size + _world().rank)).ljust(128))
    return _unused_ids[-1]


def groupStart():
    _groups.append([])


def groupEnd():
    calls = _groups.pop()
    sent = [request for call in calls for request in next(call)]
    for call in calls:
        next(call, None)
    for request in sent:
        request.wait()


def _grouped(method):
    """A call yields once it has sent, and then receives."""

    @functools.wraps(method)
    def call(comm, *arguments):
        machine.require(comm.is_open, "a communicator was used after its end")
        machine.require(machine.thread.device == comm.device, "NCCL was called while another device was current")
        machine.require(_groups, "the simulator runs NCCL's calls only in groups")
        _groups[-1].append(method(comm, *arguments))

    return call


def _array(address, count, datatype, stream):
    size = count * np.dtype(_DTYPES[datatype]).itemsize
    machine.work("NCCL", stream, (address, size))
    return machine.bytes_at(address, size).view(_DTYPES[datatype])


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        machine.require(type(commId) is bytes and len(commId) == 128, "that is no unique id")
        (maker, self._tag), world = pickle.loads(commId), _world()
        self._rank, self.device, self.is_open = rank, machine.thread.device, True
        arrivals = [(rank, world.rank, self.device)]
        if world.rank == maker:
            _unused_ids.remove(commId)
            arrivals += [world.recv(tag=self._tag) for _ in range(ndev - 1)]
            for _, member, _ in arrivals[1:]:
                world.send(arrivals, member, self._tag)
        else:
            world.send(arrivals[0], maker, self._tag)
            arrivals = world.recv(source=maker, tag=self._tag)
        if len({device for _, _, device in arrivals}) < ndev:
            raise NcclError("NCCL_ERROR_INVALID_USAGE: two ranks are on one device")
        self._members = {index: member for index, member, _ in arrivals}
        machine.require(sorted(self._members) == list(range(ndev)), f"the ranks are {list(self._members)}")

    def _post(self, array, peers):
        return [_world().isend(array.tobytes(), self._members[peer], self._tag) for peer in peers]

    def _fetch(self, like, peer):
        data = _world().recv(source=self._members[peer], tag=self._tag)
        machine.require(len(data) == like.nbytes, "two ranks gave NCCL different sizes")
        return np.frombuffer(data, like.dtype)

    def _reduce(self, sendbuf, recvbuf, count, datatype, op, roots, stream):
        is_apart = abs(sendbuf - recvbuf) >= count * np.dtype(_DTYPES[datatype]).itemsize
        machine.require(self._rank not in roots or sendbuf == recvbuf or is_apart, "the buffers overlap in part")
        yield self._post(_array(sendbuf, count, datatype, stream), roots)
        if self._rank in roots:
            out = _array(recvbuf, count, datatype, stream)
            total = functools.reduce(_UFUNCS[op], [self._fetch(out, peer) for peer in sorted(self._members)])
            out[:] = total / len(self._members) if op == NCCL_AVG else total

    @_grouped
    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        return self._reduce(sendbuf, recvbuf, count, datatype, op, self._members, stream)

    @_grouped
    def reduce(self, sendbuf, recvbuf, count, datatype, op, root, stream):
        return self._reduce(sendbuf, recvbuf, count, datatype, op, [root], stream)

    @_grouped
    def broadcast(self, sendbuff, recvbuff, count, datatype, root, stream):
        yield self._post(_array(sendbuff, count, datatype, stream), self._members) if root == self._rank else []
        out = _array(recvbuff, count, datatype, stream)
        out[:] = self._fetch(out, root)

    @_grouped
    def send(self, sendbuf, count, datatype, peer, stream):
        yield self._post(_array(sendbuf, count, datatype, stream), [peer])

    @_grouped
    def recv(self, recvbuf, count, datatype, peer, stream):
        yield []
        out = _array(recvbuf, count, datatype, stream)
        out[:] = self._fetch(out, peer)

    def check_async_error(self):
        machine.require(self.is_open, "a communicator was used after its end")

    def destroy(self):
        self.is_open = False

    def abort(self):
        self.is_open = False

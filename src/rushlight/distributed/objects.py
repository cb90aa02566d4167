"""The collectives on Python objects. They are pickled, so a rank can run code on the others: trust them all.

Pickles travel through MPI on the host with any back end, so a `device` argument has nothing to choose.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rushlight.backends.interface import Array
from rushlight.distributed.arguments import member_of, rank_within, root_with_list, root_within, sender_within
from rushlight.distributed.groups import Group, ProcessGroup
from rushlight.distributed.work import Steps, Work


def _pickled(obj: object) -> Array:
    return np.frombuffer(pickle.dumps(obj), np.uint8)


def _exchange(description: str, group: ProcessGroup, sends: Mapping[int, Array], sources: Sequence[int]) -> list[Any]:
    """Send pickles to some ranks, and return the objects from others."""
    mpi, received = group._mpi, {}

    def steps() -> Steps:
        yield from mpi.agree(description)
        sizes = {rank: np.empty(8, np.uint8) for rank in sources}
        yield from mpi.exchange({rank: _length_of(data) for rank, data in sends.items()}, sizes)
        received.update({rank: _room_for(size) for rank, size in sizes.items()})
        yield from mpi.exchange(sends, received)

    group._start(description, steps(), is_awaited=True).wait()
    return [pickle.loads(received.pop(rank).data) for rank in sources]


def _length_of(data: Array) -> Array:
    return np.array([len(data)], "<i8").view(np.uint8)


def _room_for(length: Array) -> Array:
    return np.empty(length.view("<i8")[0], np.uint8)


def _require_room(name: str, objects: Sequence[Any] | None, count: int) -> None:
    if objects is None or len(objects) < count:
        raise ValueError(f"{name}: expected a list of {count} elements, but got {len(objects or ())}")


def all_gather_object(object_list: list[Any], obj: object, group: Group = None) -> None:
    if (chosen := member_of("all_gather_object", group)) is None:
        return
    everyone = range(chosen.size())
    _require_room("all_gather_object", object_list, len(everyone))
    sends = dict.fromkeys(everyone, _pickled(obj))
    object_list[: len(everyone)] = _exchange("all_gather_object()", chosen, sends, everyone)


def gather_object(
    obj: object,
    object_gather_list: list[Any] | None = None,
    dst: int | None = None,
    group: Group = None,
    group_dst: int | None = None,
) -> None:
    if (chosen := member_of("gather_object", group)) is None:
        return
    root = root_with_list("gather_object", chosen, dst, group_dst, "object_gather_list", object_gather_list)
    sources = range(chosen.size() if object_gather_list else 0)
    _require_room("gather_object", object_gather_list or [], len(sources))
    gathered = _exchange(f"gather_object(to {root})", chosen, {root: _pickled(obj)}, sources)
    if object_gather_list:
        object_gather_list[: len(sources)] = gathered


def broadcast_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Group = None,
    device: object = None,
    group_src: int | None = None,
) -> None:
    if (chosen := member_of("broadcast_object_list", group)) is None:
        return
    root = root_within("broadcast_object_list", chosen, src, group_src)
    description = f"broadcast_object_list({len(object_list)} objects, from {root})"
    if root == chosen.rank():
        _exchange(description, chosen, dict.fromkeys(chosen._mpi.peers, _pickled(list(object_list))), ())
    else:
        (object_list[:],) = _exchange(description, chosen, {}, [root])


def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: Sequence[Any] | None = None,
    src: int | None = None,
    group: Group = None,
    group_src: int | None = None,
) -> None:
    name = "scatter_object_list"
    if (chosen := member_of(name, group)) is None:
        return
    _require_room(name, scatter_object_output_list, 1)
    root, sends = root_within(name, chosen, src, group_src), {}
    if root == chosen.rank():
        if scatter_object_input_list is None or len(scatter_object_input_list) != chosen.size():
            raise ValueError(f"{name}: the source must give one object for each of {chosen.size()} ranks")
        sends = dict(enumerate(map(_pickled, scatter_object_input_list)))
    (scatter_object_output_list[0],) = _exchange(f"{name}(from {root})", chosen, sends, [root])


def _message(kind: str, group: ProcessGroup, peer: int | None, steps: Callable[[int], Steps]) -> Work:
    from rushlight.distributed.on_mpi import OBJECTS

    peers = None if peer is None else [peer]
    work = group._start(f"{kind}_object_list", steps(OBJECTS), peers=peers, lane=(kind, peer, OBJECTS), is_awaited=True)
    work.wait()
    return work


def send_object_list(
    object_list: list[Any],
    dst: int | None = None,
    group: Group = None,
    device: object = None,
    group_dst: int | None = None,
    use_batch: bool = False,
) -> None:
    if (chosen := member_of("send_object_list", group)) is None:
        return
    peer, data = rank_within("send_object_list", chosen, dst, group_dst), _pickled(list(object_list))
    if peer == chosen.rank():
        raise ValueError("send_object_list: Invalid destination rank: it is the rank of the current process")

    def steps(tag: int) -> Steps:
        yield from chosen._mpi.send(_length_of(data), peer, tag)
        yield from chosen._mpi.send(data, peer, tag)

    _message("send", chosen, peer, steps)


def recv_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Group = None,
    device: object = None,
    group_src: int | None = None,
    use_batch: bool = False,
) -> int:
    """Return the sender's rank in the whole job."""
    if (chosen := member_of("recv_object_list", group)) is None:
        return -1
    peer = sender_within("recv_object_list", chosen, src, group_src)
    received = []

    def steps(tag: int) -> Steps:
        length = np.empty(8, np.uint8)
        sender = yield from chosen._mpi.receive(length, peer, tag)
        received.append(_room_for(length))
        return (yield from chosen._mpi.receive(received[0], sender, tag))

    sender = chosen._ranks[_message("recv", chosen, peer, steps).source_rank()]
    objects = pickle.loads(received.pop().data)
    if len(objects) != len(object_list):
        raise RuntimeError(f"recv_object_list: the list has {len(object_list)} elements, but {len(objects)} were sent")
    object_list[:] = objects
    return sender

"""Messages from one rank to another. Those of one tag arrive in the order in which they were sent."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from rushlight.distributed.arguments import member_of, rank_within, sender_within, tensors_of
from rushlight.distributed.groups import Group, ProcessGroup, resolve
from rushlight.distributed.operands import Operands
from rushlight.distributed.work import Work, no_steps
from rushlight.tensor import Tensor


def isend(
    tensor: Tensor, dst: int | None = None, group: Group = None, tag: int = 0, group_dst: int | None = None
) -> Work | None:
    if (chosen := member_of("isend", group)) is None:
        return None
    return _start("send", chosen, tensor, rank_within("isend", chosen, dst, group_dst), tag)


def irecv(
    tensor: Tensor, src: int | None = None, group: Group = None, tag: int = 0, group_src: int | None = None
) -> Work | None:
    """From any rank, unless one is given."""
    if (chosen := member_of("irecv", group)) is None:
        return None
    peer = sender_within("irecv", chosen, src, group_src)
    return _start("recv", chosen, tensor, peer, tag)


def _start(kind: str, group: ProcessGroup, tensor: Tensor, peer: int | None, tag: int) -> Work:
    from rushlight.distributed.on_mpi import FIRST_USER_TAG

    tensors_of(kind, "tensor", tensor)
    if not 0 <= tag <= group._mpi.last_tag - FIRST_USER_TAG:
        raise RuntimeError(f"{kind}: Tag must be in [0, {group._mpi.last_tag - FIRST_USER_TAG}], but got {tag}")
    engine, place = group._engine_for(tensor.device)
    operands, tag = Operands(place), FIRST_USER_TAG + tag
    if kind == "recv":
        steps = engine.receive(operands.write(tensor), peer, tag)
    else:
        assert peer is not None
        steps = engine.send(operands.read(tensor), peer, tag)
    whole = engine.checked(no_steps(), steps, operands.finish)
    return group._start(kind, whole, [tensor], peers=None if peer is None else [peer], lane=(kind, peer, tag))


def send(
    tensor: Tensor, dst: int | None = None, group: Group = None, tag: int = 0, group_dst: int | None = None
) -> None:
    if (chosen := member_of("send", group)) is None:
        return
    peer = rank_within("send", chosen, dst, group_dst)
    if peer == chosen.rank():
        raise ValueError(f"send: Invalid destination rank: {chosen._ranks[peer]} is the rank of the current process")
    _start("send", chosen, tensor, peer, tag).wait()


def recv(
    tensor: Tensor, src: int | None = None, group: Group = None, tag: int = 0, group_src: int | None = None
) -> int:
    """Return the sender's rank in the whole job."""
    work = irecv(tensor, src, group, tag, group_src)
    if work is None:
        return -1
    work.wait()
    return resolve(group)._ranks[work.source_rank()]


class P2POp:
    """A call of `isend` or `irecv`, for `batch_isend_irecv`."""

    def __init__(
        self,
        op: Callable[..., Work | None],
        tensor: Tensor,
        peer: int | None = None,
        group: Group = None,
        tag: int = 0,
        group_peer: int | None = None,
    ) -> None:
        if op not in (isend, irecv):
            raise ValueError(f"P2POp: Invalid ``op``. Expected distributed.isend or distributed.irecv, but got {op!r}")
        tensors_of("P2POp", "tensor", tensor)
        self.op, self.tensor, self.group, self.tag = op, tensor, resolve(group), tag
        self.group_peer = rank_within("P2POp", self.group, peer, group_peer)
        self.peer = self.group._ranks[self.group_peer]


def batch_isend_irecv(p2p_op_list: list[P2POp]) -> list[Work]:
    """Start them together, so that on NCCL none waits for another."""
    if not isinstance(p2p_op_list, list) or not all(isinstance(each, P2POp) for each in p2p_op_list):
        raise ValueError("batch_isend_irecv: Invalid ``p2p_op_list``. Each op is expected to be of type P2POp")
    group, place = p2p_op_list[0].group, p2p_op_list[0].tensor.device
    if any(each.group is not group for each in p2p_op_list):
        raise ValueError("batch_isend_irecv: All ops need to use the same group.")
    engine, _ = group._engine_for(place)
    together = getattr(engine, "together", contextlib.nullcontext)
    with together({each.group_peer for each in p2p_op_list}):
        works = [each.op(each.tensor, each.peer, group, each.tag) for each in p2p_op_list]
    return [work for work in works if work is not None]

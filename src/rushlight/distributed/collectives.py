"""Operations that all ranks of a group call together.

Each first has the ranks compare what they were asked to do, so a mismatch is an error on them all.
"""

from __future__ import annotations

import itertools
import math
import zlib
from collections.abc import Sequence
from datetime import timedelta

import numpy as np

from rushlight.autograd import no_grad
from rushlight.backends.interface import Array
from rushlight.distributed.arguments import member_of, rank_within, root_with_list, seconds_of, tensors_of
from rushlight.distributed.errors import DistBackendError
from rushlight.distributed.groups import Group, ProcessGroup
from rushlight.distributed.operands import Operands
from rushlight.distributed.reductions import PremulSum, ReduceOp, checked_reduction
from rushlight.distributed.work import Steps, Work, progress
from rushlight.tensor import Tensor


class _Call:
    """One collective, on tensors that share a device and a dtype."""

    def __init__(
        self, name: str, group: ProcessGroup, mixed: type[Exception] = ValueError, **arguments: object
    ) -> None:
        tensors = [tensor for key, given in arguments.items() for tensor in tensors_of(name, key, given)]
        self.name, self.group, self.dtype, self._device = name, group, tensors[0].dtype, tensors[0].device
        for tensor in tensors:
            if tensor.dtype is not self.dtype:
                raise mixed(f"{name}: Invalid usage of tensors with different dtypes, {self.dtype} and {tensor.dtype}")
            if tensor.device is not self._device:
                raise RuntimeError(
                    f"{name}: expected tensors on one device, but got {self._device} and {tensor.device}"
                )
        self.engine, place = group._engine_for(self._device)
        self.operands = Operands(place)

    def reduction(self, op: ReduceOp | PremulSum) -> ReduceOp:
        return checked_reduction(self.name, op, self.dtype, self.group._backend_for(self._device))

    def read_term(self, tensor: Tensor, op: ReduceOp | PremulSum, apart: bool = False) -> Array:
        if isinstance(op, PremulSum):
            with no_grad():
                tensor = (tensor * op.factor).to(tensor.dtype).view(tensor.shape)
        return self.operands.read(tensor, apart)

    def split(self, data: Array) -> list[Array]:
        return _cut(data, [len(data) // self.group.size()] * self.group.size())

    def require_one_each(self, tensors: Sequence[Tensor], like: Tensor | None = None) -> None:
        if len(tensors) != self.group.size():
            raise RuntimeError(
                f"{self.name}: invalid tensor list (expected length {self.group.size()}, got {len(tensors)})"
            )
        for index, tensor in enumerate(tensors):
            if like is not None:
                self.require_shape(tensor, like, index)

    def require_shape(self, tensor: Tensor, like: Tensor, index: int) -> None:
        if (tensor.shape or (1,)) != (like.shape or (1,)):
            raise RuntimeError(
                f"{self.name}: invalid tensor size at index {index} "
                f"(expected {tuple(like.shape)}, got {tuple(tensor.shape)})"
            )

    def require_multiple(self, whole: Tensor, part: Tensor) -> None:
        if whole.numel() != part.numel() * self.group.size():
            raise RuntimeError(
                f"{self.name}: invalid tensor size: one of shape {tuple(whole.shape)} does not hold "
                f"{self.group.size()} of shape {tuple(part.shape)}, one for each rank"
            )

    def run(
        self, details: str, steps: Steps, results: Sequence[Tensor], async_op: bool, check: Steps | None = None
    ) -> Work | None:
        """`details` is what the ranks must agree on. `check` goes on to compare what cannot be put so briefly."""
        operands, group = self.operands, self.group
        description = f"{self.name}({details}, {self.dtype})"

        def agree() -> Steps:
            yield from group._mpi.agree(description)
            yield from check or ()

        whole = self.engine.checked(agree(), steps, operands.finish)
        return _conclude(group._start(self.name, whole, results, is_awaited=not async_op), async_op)


def _conclude(work: Work, async_op: bool) -> Work | None:
    if async_op:
        return work
    work.wait()
    return None


def _cut(data: Array, sizes: Sequence[int]) -> list[Array]:
    return [data[end - size : end] for size, end in zip(sizes, itertools.accumulate(sizes), strict=True)]


def _sizes(tensors: Sequence[Tensor]) -> str:
    sizes = [tensor.numel() for tensor in tensors]
    return f"{sizes if len(sizes) <= 4 else f'{sum(sizes)} (#{zlib.crc32(str(sizes).encode()):x})'} elements"


def _shares_memory(tensor: Tensor, others: Sequence[Tensor]) -> bool:
    """Whether their spans meet."""
    start, end = tensor._offset, tensor._offset + tensor._spec.span
    return any(
        other._storage is tensor._storage and other._offset < end and start < other._offset + other._spec.span
        for other in others
    )


def all_reduce(
    tensor: Tensor, op: ReduceOp | PremulSum = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    if (chosen := member_of("all_reduce", group)) is None:
        return None
    return _reduce(_Call("all_reduce", chosen, tensor=tensor), tensor, op, None, async_op)


def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp | PremulSum = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """The tensors of the other ranks stay as they are."""
    if (chosen := member_of("reduce", group)) is None:
        return None
    root = rank_within("reduce", chosen, dst, group_dst)
    return _reduce(_Call("reduce", chosen, tensor=tensor), tensor, op, root, async_op)


def _reduce(call: _Call, tensor: Tensor, op: ReduceOp | PremulSum, root: int | None, async_op: bool) -> Work | None:
    reduction, target = call.reduction(op), None
    if root in (None, call.group.rank()):
        target = call.operands.write(tensor, reads=True)
    source = call.read_term(tensor, op) if target is None or isinstance(op, PremulSum) else target
    details = f"{tensor.numel()} elements, {reduction.name}{'' if root is None else f', to {root}'}"
    return call.run(details, call.engine.reduce(source, target, call.dtype, reduction, root), [tensor], async_op)


def broadcast(
    tensor: Tensor, src: int | None = None, group: Group = None, async_op: bool = False, group_src: int | None = None
) -> Work | None:
    if (chosen := member_of("broadcast", group)) is None:
        return None
    root, call = rank_within("broadcast", chosen, src, group_src), _Call("broadcast", chosen, tensor=tensor)
    data = call.operands.read(tensor) if root == chosen.rank() else call.operands.write(tensor)
    return call.run(f"{tensor.numel()} elements, from {root}", call.engine.broadcast(data, root), [tensor], async_op)


def all_gather(tensor_list: list[Tensor], tensor: Tensor, group: Group = None, async_op: bool = False) -> Work | None:
    """The ranks' tensors may differ in size, if each list has them so."""
    if (chosen := member_of("all_gather", group)) is None:
        return None
    call, rank = _Call("all_gather", chosen, tensor=tensor, tensor_list=tensor_list), chosen.rank()
    call.require_one_each(tensor_list)
    call.require_shape(tensor_list[rank], tensor, rank)
    source = call.operands.read(tensor, _shares_memory(tensor, [*tensor_list[:rank], *tensor_list[rank + 1 :]]))
    steps = call.engine.all_gather(source, [call.operands.write(each) for each in tensor_list])
    return call.run(_sizes(tensor_list), steps, tensor_list, async_op)


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """The input may be this rank's part of the output."""
    if (chosen := member_of("all_gather_into_tensor", group)) is None:
        return None
    call = _Call("all_gather_into_tensor", chosen, RuntimeError, output_tensor=output_tensor, input_tensor=input_tensor)
    call.require_multiple(output_tensor, input_tensor)
    source = call.operands.read(input_tensor, _is_misplaced(input_tensor, output_tensor, chosen))
    steps = call.engine.all_gather(source, call.split(call.operands.write(output_tensor)))
    return call.run(f"{input_tensor.numel()} elements", steps, [output_tensor], async_op)


def _is_misplaced(part: Tensor, whole: Tensor, group: ProcessGroup) -> bool:
    """Whether `part` lies in `whole`, and not at this rank's place."""
    return _shares_memory(part, [whole]) and part._offset != whole._offset + group.rank() * part.numel()


def reduce_scatter(
    output: Tensor,
    input_list: list[Tensor],
    op: ReduceOp | PremulSum = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    if (chosen := member_of("reduce_scatter", group)) is None:
        return None
    call = _Call("reduce_scatter", chosen, output=output, input_list=input_list)
    call.require_one_each(input_list)
    call.require_shape(input_list[chosen.rank()], output, chosen.rank())
    reduction = call.reduction(op)
    sources = [call.read_term(each, op, _shares_memory(each, [output])) for each in input_list]
    steps = call.engine.reduce_scatter(sources, call.operands.write(output), call.dtype, reduction)
    return call.run(f"{_sizes(input_list)}, {reduction.name}", steps, [output], async_op)


def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: ReduceOp | PremulSum = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """The output may be this rank's part of the input."""
    if (chosen := member_of("reduce_scatter_tensor", group)) is None:
        return None
    call = _Call("reduce_scatter_tensor", chosen, RuntimeError, output=output, input=input)
    call.require_multiple(input, output)
    reduction = call.reduction(op)
    sources = call.split(call.read_term(input, op, _is_misplaced(output, input, chosen)))
    steps = call.engine.reduce_scatter(sources, call.operands.write(output), call.dtype, reduction)
    return call.run(f"{input.numel()} elements, {reduction.name}", steps, [output], async_op)


all_gather_single, reduce_scatter_single = all_gather_into_tensor, reduce_scatter_tensor


def gather(
    tensor: Tensor,
    gather_list: list[Tensor] | None = None,
    dst: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    if (chosen := member_of("gather", group)) is None:
        return None
    root = root_with_list("gather", chosen, dst, group_dst, "gather_list", gather_list)
    targets = gather_list or []
    call = _Call("gather", chosen, tensor=tensor, gather_list=targets)
    if targets:
        call.require_one_each(targets, tensor)
    sends = {root: call.operands.read(tensor, _shares_memory(tensor, targets))}
    steps = call.engine.exchange(sends, dict(enumerate(map(call.operands.write, targets))))
    return call.run(f"{tensor.numel()} elements, to {root}", steps, targets, async_op)


def scatter(
    tensor: Tensor,
    scatter_list: list[Tensor] | None = None,
    src: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    if (chosen := member_of("scatter", group)) is None:
        return None
    root = root_with_list("scatter", chosen, src, group_src, "scatter_list", scatter_list)
    sources = scatter_list or []
    call = _Call("scatter", chosen, tensor=tensor, scatter_list=sources)
    if sources:
        call.require_one_each(sources, tensor)
    sends = {rank: call.operands.read(each, _shares_memory(each, [tensor])) for rank, each in enumerate(sources)}
    steps = call.engine.exchange(sends, {root: call.operands.write(tensor)})
    return call.run(f"{tensor.numel()} elements, from {root}", steps, [tensor], async_op)


def all_to_all(
    output_tensor_list: list[Tensor], input_tensor_list: list[Tensor], group: Group = None, async_op: bool = False
) -> Work | None:
    if (chosen := member_of("all_to_all", group)) is None:
        return None
    if not (output_tensor_list or input_tensor_list):
        raise RuntimeError(f"all_to_all: invalid tensor list (expected length {chosen.size()}, got 0)")
    call = _Call("all_to_all", chosen, output_tensor_list=output_tensor_list, input_tensor_list=input_tensor_list)
    call.require_one_each(output_tensor_list)
    call.require_one_each(input_tensor_list)
    sources = [call.operands.read(each, _shares_memory(each, output_tensor_list)) for each in input_tensor_list]
    return _all_to_all(call, sources, list(map(call.operands.write, output_tensor_list)), output_tensor_list, async_op)


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    if (chosen := member_of("all_to_all_single", group)) is None:
        return None
    call = _Call("all_to_all_single", chosen, output=output, input=input)
    sent, received = _split_bytes(input, input_split_sizes, chosen), _split_bytes(output, output_split_sizes, chosen)
    sources = _cut(call.operands.read(input, _shares_memory(input, [output])), sent)
    return _all_to_all(call, sources, _cut(call.operands.write(output), received), [output], async_op)


def _split_bytes(tensor: Tensor, rows: Sequence[int] | None, group: ProcessGroup) -> list[int]:
    rows = [len(tensor) // group.size()] * group.size() if rows is None or not len(rows) else list(map(int, rows))
    if len(rows) != group.size() or sum(rows) != len(tensor) or min(rows) < 0:
        raise RuntimeError(
            f"all_to_all_single: Split sizes {rows} don't divide dim 0 of shape {tuple(tensor.shape)} "
            f"among {group.size()} ranks"
        )
    return [count * math.prod(tensor.shape[1:]) * tensor.dtype.itemsize for count in rows]


def _all_to_all(
    call: _Call, sources: list[Array], targets: list[Array], results: Sequence[Tensor], async_op: bool
) -> Work | None:
    check = call.group._mpi.agree_on_sizes(call.name, list(map(len, sources)), list(map(len, targets)))
    steps = call.engine.exchange(dict(enumerate(sources)), dict(enumerate(targets)))
    return call.run("any sizes", steps, results, async_op, check)


def barrier(
    group: Group = None, async_op: bool = False, device_ids: list[int] | None = None, timeout: timedelta | None = None
) -> Work | None:
    """The hosts meet, once each one's NCCL operations have ended. So no device has to be chosen by `device_ids`."""
    if (chosen := member_of("barrier", group)) is None:
        return None
    if device_ids is not None and not isinstance(device_ids, list):
        raise TypeError(f"barrier: device_ids type should be List[int], but got {device_ids!r}")
    drains = [engine.drain() for engine in chosen._nccl.values()]

    def steps() -> Steps:
        for drain in drains:
            yield from drain
        yield from chosen._mpi.agree("barrier()")

    seconds = None if timeout is None else seconds_of(timeout)
    return _conclude(chosen._start("barrier", steps(), timeout=seconds, is_awaited=not async_op), async_op)


def monitored_barrier(
    group: Group = None, timeout: timedelta | float | None = None, wait_all_ranks: bool = False
) -> None:
    """A barrier in which rank 0 names the first rank that has not come in time, or with `wait_all_ranks` them all."""
    if (chosen := member_of("monitored_barrier", group)) is None:
        return
    from rushlight.distributed.on_mpi import ROLL_CALL

    seconds = (
        chosen._timeout if timeout is None else timeout if isinstance(timeout, int | float) else seconds_of(timeout)
    )
    mpi, nothing = chosen._mpi, np.empty(0, np.uint8)

    def start(kind: str, peer: int) -> Work:
        steps = (mpi.send if kind == "send" else mpi.receive)(nothing, peer, ROLL_CALL)
        return chosen._start("monitored_barrier", steps, peers=[peer], lane=(kind, peer, ROLL_CALL), timeout=seconds)

    if mpi.rank:
        start("send", 0).wait()
        start("recv", 0).wait()
        return
    answers = {chosen._ranks[peer]: start("recv", peer) for peer in mpi.peers}
    progress.wait(lambda: all(work._is_done for work in answers.values()), seconds)
    if late := [str(rank) for rank, work in answers.items() if not work._is_done or not work.is_success()]:
        named = f"Ranks {', '.join(late)}" if wait_all_ranks else f"Rank {late[0]}"
        raise DistBackendError(f"[Rank 0]: {named} failed to pass monitoredBarrier in {seconds * 1000:.0f} ms")
    for work in [start("send", peer) for peer in mpi.peers]:
        work.wait()

"""Sending many tensors with few collectives, and no second copy: large ones go from where they lie."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rushlight import distributed as dist
from rushlight.core import devices, dtypes
from rushlight.core.modes import no_grad
from rushlight.core.spec import Spec
from rushlight.core.tensor import uninitialized
from rushlight.distributed.operands import alias
from rushlight.ops.joining import cat
from rushlight.tensor import Tensor

# From this size on, copying a tensor in and out costs more than a collective of its own.
_TRAVELS_ALONE = 256 << 10
PACK_BYTES = 1 << 20


def plan_packs(tensors: Sequence[Tensor], order: Iterable[int], caps: Sequence[int] = (PACK_BYTES,)) -> list[list[int]]:
    """Groups of indices, each placed where its last member is in `order`. The last cap serves all later packs."""
    open_packs: dict[tuple[dtypes.dtype, devices.device], tuple[list[int], int]] = {}
    packs: list[list[int]] = []
    places = {index: place for place, index in enumerate(order)}
    for index in places:
        tensor, cap = tensors[index], min(caps[min(len(packs), len(caps) - 1)], PACK_BYTES)
        if tensor.nbytes >= min(_TRAVELS_ALONE, cap):
            packs.append([index])
            continue
        members, size = open_packs.get((tensor.dtype, tensor.device), ([], 0))
        if not members or size + tensor.nbytes > cap:
            members, size = [], 0
            packs.append(members)
        members.append(index)
        open_packs[tensor.dtype, tensor.device] = members, size + tensor.nbytes
    return sorted(packs, key=lambda members: places[members[-1]])


def dense_layout(tensor: Tensor) -> Spec:
    return tensor._spec if tensor._spec.is_dense else tensor._spec.new()


def _flat(tensor: Tensor) -> Tensor:
    """The elements in the order of `dense_layout`. It is a copy only if `tensor` has gaps."""
    spec = tensor._spec
    return alias(tensor if spec.is_dense else alias(tensor, spec).contiguous(), spec.new((spec.numel,)))


def pack(tensors: Sequence[Tensor]) -> Tensor:
    """One vector of them all. That of a single tensor is its own memory."""
    return _flat(tensors[0]) if len(tensors) == 1 else cat([_flat(tensor) for tensor in tensors])


def parts_of(packed: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    """A view of `packed` for each of the tensors that it was made from."""
    parts, start = [], 0
    for tensor in tensors:
        parts.append(alias(packed, dense_layout(tensor), start))
        start += tensor._spec.numel
    return parts


def unpack(packed: Tensor, tensors: Sequence[Tensor]) -> None:
    for tensor, part in zip(tensors, parts_of(packed, tensors), strict=True):
        if part._storage is not tensor._storage:
            alias(tensor, tensor._spec).copy_(part)


def broadcast_all(tensors: Sequence[Tensor], source: int, group: dist.ProcessGroup | None) -> None:
    """Give every rank the values of `source`, which is a rank within `group`."""
    receives = dist.get_rank(group) != source
    with no_grad():
        for members in plan_packs(tensors, range(len(tensors))):
            chosen = [tensors[index] for index in members]
            if receives and len(chosen) > 1:
                packed = uninitialized(chosen[0]._spec.new((sum(each._spec.numel for each in chosen),)))
            else:
                packed = pack(chosen)
            dist.broadcast(packed, group=group, group_src=source)
            if receives:
                unpack(packed, chosen)


class GradBucket:
    """What a communication hook is given: this rank's own gradients of some parameters, as one vector."""

    def __init__(self, index: int, buffer: Tensor, parameters: list[Tensor], is_last: bool) -> None:
        self._index, self._buffer, self._parameters, self._is_last = index, buffer, parameters, is_last

    def index(self) -> int:
        return self._index

    def buffer(self) -> Tensor:
        return self._buffer

    def set_buffer(self, buffer: Tensor) -> None:
        self._buffer = buffer

    def parameters(self) -> list[Tensor]:
        return list(self._parameters)

    def gradients(self) -> list[Tensor]:
        """Views of the buffer, in the shapes of the parameters."""
        parts, start = [], self._buffer.storage_offset()
        for layout in map(dense_layout, self._parameters):
            parts.append(self._buffer.as_strided(layout.shape, layout.strides, start))
            start += layout.numel
        return parts

    def is_last(self) -> bool:
        return self._is_last

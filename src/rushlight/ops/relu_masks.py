"""Replaces a result that ReLU has saved with one bit for each element, once nothing else holds it.

Most results are saved by the next layer too, and then a mask would only add bytes and time. Which ones are not is
unknown when they are made, so each ReLU looks back over the last few. Nobody can write to a result that it replaces.

A mask of W words has element i, in memory order, in bit i // W of word i % W. The bit is set if the gradient passes.
"""

from __future__ import annotations

import weakref

from rushlight.core import dtypes, events
from rushlight.core.devices import CPU
from rushlight.core.dispatch import apply, apply_over, consume
from rushlight.core.op import Op, primitive
from rushlight.core.op_node import OpNode
from rushlight.core.saved import Saved
from rushlight.core.spec import Spec, broadcast_spec
from rushlight.core.tensor import Tensor, is_alone_on_storage, uninitialized
from rushlight.memory.errors import tolerated
from rushlight.memory.keeper import keeper
from rushlight.memory.origin import running

LEAST_ELEMENTS = 1 << 18
_MOST_WATCHED = 32
_BITS = 32
_RESULT = 1  # Its slot in the node.

watched: list[weakref.ref[OpNode]] = []  # Oldest first. The keeper's lock guards it.


@primitive
class PackMask(Op):
    """Of a dense `x`."""

    def infer(self, x: Spec) -> Spec:
        return x.new((-(-x.numel // _BITS),), dtypes.int32)


@primitive
class ApplyMask(Op):
    """`x`, with zeros where the mask is clear. It has the layout of the tensor that was packed."""

    def infer(self, x: Spec, mask: Spec) -> Spec:
        return x


class PackedResult(Saved):
    """Takes the place of a saved result. Its `item` is the mask, and the node hands it to the rule as it is."""

    __slots__ = ("_node", "_spec")

    def __init__(self, result: Tensor, node: OpNode) -> None:
        self.item, self._spec, self._node = apply(PackMask(), result), result._spec, weakref.ref(node)
        events.saved(self, self.item)

    def gate(self, grad: Tensor) -> Tensor:
        """ReLU's gradient, where no graph is being built."""
        # As without a mask, down to the strides of dimensions of size 1: packing can depend on the budget.
        layout = broadcast_spec(self._spec, grad._spec)
        if grad._spec is layout:
            return consume(ApplyMask(), grad, self.item)
        alike = uninitialized(layout).copy_(grad)
        return apply_over(alike, ApplyMask(), (alike, self.item))

    def stand_in(self) -> Tensor:
        """A tensor with the result's history, which gives the same gradients of any order."""
        ones_and_zeros = self.gate(uninitialized(self._spec).fill_(1))
        ones_and_zeros._node, ones_and_zeros._requires_grad = self._node(), True
        return ones_and_zeros


def watch(result: Tensor) -> None:
    """`result` is large, and has just come from a ReLU. If that was in place, it may have another's node."""
    spec, node = result._spec, result._node
    if not (isinstance(node, OpNode) and node.derivative.op.kernel == "relu" and spec.is_dense):
        return
    if spec.device is CPU and not keeper.is_in_checkpoint():  # CUDA has no kernels for masks. A checkpoint needs none.
        with keeper.lock:
            watched.append(weakref.ref(node))
            del watched[:-_MOST_WATCHED]


def pack_lonely_results() -> None:
    lonely, shared = [], []
    with keeper.lock:
        for reference in watched:
            node = reference()
            if node is None or not (slots := node.saved) or not _can_be_packed(slots[_RESULT]):
                continue
            if is_alone_on_storage(slots[_RESULT].item):  # Backward in another thread may be holding it.
                lonely.append((node, slots))
            else:
                shared.append(reference)
        watched[:] = shared
    outer = running.fixed
    try:
        for node, slots in lonely:
            running.fixed = node.origin  # A mask belongs to its own ReLU, not to the later one that packs it.
            with tolerated:
                slots[_RESULT] = PackedResult(slots[_RESULT].item, node)
    finally:
        running.fixed = outer


def _can_be_packed(saved: Saved) -> bool:
    """Not if backward has an error to raise about it, nor if it would have to be restored first."""
    if type(saved) is not Saved or saved.unpack_hook is not None or saved.check is not None:
        return False
    return bool(saved.item._counter.version == saved.version and saved.item._storage.value.buffer is not None)

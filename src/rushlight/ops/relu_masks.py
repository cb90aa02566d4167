"""Replaces a result that ReLU has saved with one bit for each element, once nothing else holds it.

Most results are saved by the next layer too, and then a mask would only add bytes and time. Which ones are not is
unknown when they are made, so each ReLU looks back over the last few. Nobody can write to a result that it replaces.

A mask of W words has element i, in memory order, in bit i // W of word i % W. The bit is set if the gradient passes.
"""

from __future__ import annotations

import copy
import functools
import weakref
from sys import getrefcount

from rushlight.core import dtypes
from rushlight.core.devices import CPU
from rushlight.core.dispatch import apply
from rushlight.core.op import Op, primitive
from rushlight.core.op_node import OpNode
from rushlight.core.saved import Saved
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, new_tensor
from rushlight.memory.errors import tolerated
from rushlight.memory.keeper import keeper

LEAST_ELEMENTS = 1 << 18
_MOST_WATCHED = 32
_BITS = 32
_RESULT = 1  # Its slot in the node.

watched: list[weakref.ref[OpNode]] = []  # Oldest first. The keeper's lock guards it.


@primitive
class PackMask(Op):
    def infer(self, x: Spec) -> Spec:
        return x.new((-(-x.numel // _BITS),), dtypes.int32)


@primitive
class UnpackMask(Op):
    """Ones and zeros, which give ReLU the same gradient as its result."""

    flat: Spec

    def parameters(self) -> dict[str, int]:
        return {}

    def infer(self, mask: Spec) -> Spec:
        return self.flat


def watch(result: Tensor) -> None:
    """`result` is large, and has just come from a ReLU. If that was in place, it may have another's node."""
    spec, node = result._spec, result._node
    if not (isinstance(node, OpNode) and node.derivative.op.kernel == "relu" and spec.is_dense):
        return
    if spec.device is CPU and not keeper.checkpoints:  # CUDA has no kernels for masks, and a checkpoint needs none.
        with keeper.lock:
            watched.append(weakref.ref(node))
            del watched[:-_MOST_WATCHED]


def pack_lonely_results() -> None:
    lonely, shared = [], []
    with keeper.lock:
        for reference in watched:
            slots = node.saved if (node := reference()) else None
            if not slots or not _can_be_packed(slots[_RESULT]):
                continue
            if _is_lonely(slots[_RESULT].item):
                lonely.append(slots)
            else:
                shared.append(reference)
        watched[:] = shared
    for slots in lonely:
        with tolerated:
            slots[_RESULT] = _packed(slots[_RESULT])


def _can_be_packed(saved: Saved) -> bool:
    """Not if backward has an error to raise about it, nor if it would have to be restored first."""
    if saved.unpack_hook is not None or saved.check is not None:
        return False
    return bool(saved.item._counter.version == saved.version and saved.item._storage.value.buffer is not None)


def _is_lonely(result: Tensor) -> bool:
    """`is_sole_holder`, for a tensor that only its node has, and that backward in another thread may be reading."""
    expected = 3 if result._counter is result._storage else 2
    return getrefcount(result._storage) == expected and result._storage.value.exposure is None


def _packed(saved: Saved) -> Saved:
    result, packed = saved.item, copy.copy(saved)
    flat = result._spec.new((result._spec.numel,))
    packed.item = apply(PackMask(), new_tensor(result._storage, flat, result._offset))
    packed.unpack_hook, packed.edge = functools.partial(_unpacked, UnpackMask(flat), result._spec), None
    return packed


def _unpacked(op: UnpackMask, spec: Spec, mask: Tensor) -> Tensor:
    return new_tensor(apply(op, mask)._storage, spec)

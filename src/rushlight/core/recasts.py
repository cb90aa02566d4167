"""A cast of a frozen weight is not kept for backward, even with no budget: it is as large as a weight, and cheap."""

from __future__ import annotations

import weakref

from rushlight.core.node import Node
from rushlight.core.storage import Storage
from rushlight.core.tensor import Tensor
from rushlight.memory.keeper import keeper

living: dict[weakref.ref[Storage], None] = {}  # While there are none, the dispatcher looks no closer.


def is_frozen_weight(tensor: Tensor) -> bool:
    whole = tensor if tensor._base is None else tensor._base
    return whole._is_parameter and not whole._requires_grad


def note(cast: Tensor) -> Tensor:
    """`cast` was made with a recipe."""
    living[weakref.ref(cast._storage, living.pop)] = None
    return cast


def drop_saved(node: Node) -> None:
    """Each cast is dropped once. A program that uses it again has kept it on purpose, perhaps for a loop."""
    saved = [each._storage for each in node.holdings() if isinstance(each, Tensor)]
    if casts := [storage for storage in saved if weakref.ref(storage) in living]:
        with keeper.lock:
            values = [storage.value for storage in casts]
            node.anchor = node.anchor or keeper.adopt(values, node)
            keeper.leave_to_replay(values)
            for storage in casts:
                living.pop(weakref.ref(storage), None)

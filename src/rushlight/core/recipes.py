"""Records how an operation's results could be made again. Callers hold the keeper's lock."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from rushlight.core.modes import state
from rushlight.core.op_node import OpNode
from rushlight.core.plan import Plan
from rushlight.core.storage import Storage
from rushlight.core.tensor import Tensor, fills_storage
from rushlight.memory.errors import tolerated
from rushlight.memory.keeper import keeper
from rushlight.memory.values import Value


def is_recording(plan: Plan) -> bool:
    return keeper.is_recording(plan.allocator) and (state.grad_enabled or not state.plain_backward)


def record(
    plan: Plan, operands: Sequence[Any], outputs: list[Storage], node: OpNode | None, target: Tensor | None = None
) -> None:
    """Record the recipe of `outputs`; for a write through `target`, also give its storage a new value."""
    inputs, places, exposed = [], [], False
    for operand in operands:
        if isinstance(operand, Tensor):
            inputs.append(operand._storage)
            places.append(operand._offset)
            exposed = exposed or operand._storage.value.exposure is not None
        else:
            places.append(operand)
    usable = not exposed or _copy_exposed(operands, inputs, places, outputs, node)

    write, updates, cost = None, False, plan.cost
    if target is not None:
        storage = target._storage
        updates = usable and (storage in inputs or not fills_storage(target))
        write = target._offset, updates
        if updates:
            inputs.insert(0, storage)
        else:
            keeper.before_write(storage)
    if usable:
        anchor = keeper.record(functools.partial(plan.replay, places, write), cost, inputs, outputs, node, updates)
        if node is not None:
            node.anchor = anchor


def _copy_exposed(
    operands: Sequence[Any], inputs: list[Storage], places: list[Any], outputs: list[Storage], node: OpNode | None
) -> bool:
    """Point a recipe at private copies of the bytes that others could change. False if that is not worth it."""
    tensors = [(place, operand) for place, operand in enumerate(operands) if isinstance(operand, Tensor)]
    exposed = [(index, *pair) for index, pair in enumerate(tensors) if pair[1]._storage.value.is_exposed]
    sizes = [tensor._spec.span * tensor._spec.dtype.itemsize for _, _, tensor in exposed]
    if exposed and (node is None or sum(sizes) >= sum(output.value.nbytes for output in outputs)):
        return False
    for (index, place, tensor), size in zip(exposed, sizes, strict=True):
        value, start = tensor._storage.value, tensor._offset * tensor._spec.dtype.itemsize
        assert value.buffer is not None
        copy = None
        with tolerated:
            copy = value.allocator.allocate(size, value.origin)
        if copy is None:
            return False
        copy[:] = value.buffer[start : start + size]
        inputs[index], places[place] = Storage(Value(copy, value.allocator, value.origin)), 0
    return True

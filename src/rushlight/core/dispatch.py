"""The one path of every operation.

    plan -> pin the operands, restoring any that are missing -> reserve results and scratch, evicting if needed
    -> record the node and the recipe -> run the kernel

All but the last step happen under the keeper's lock. The arrays made on the way pin their buffers until the end.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.backends.interface import Viewer
from rushlight.core import aliasing, events, recasts
from rushlight.core.checks import not_a_tensor
from rushlight.core.dtypes import can_cast
from rushlight.core.modes import state
from rushlight.core.node import Edge, edge_to
from rushlight.core.op import Op, ViewOp
from rushlight.core.op_node import Derivative, OpNode
from rushlight.core.plan import Form, Plan, plan_for, view_plan_for
from rushlight.core.recipes import is_recording, record
from rushlight.core.storage import Storage
from rushlight.core.tensor import DETACHED_VIEW, Tensor, new_tensor, spreading_class, subclasses
from rushlight.memory.keeper import keeper
from rushlight.memory.origin import Origin, here
from rushlight.memory.values import Value

_history, _itinerary = keeper.history, keeper.itinerary


def apply(op: Op, *operands: Any) -> Tensor:
    """Run `op` into new memory. Operands are tensors, or immutable values such as numbers and None."""
    if state.autocast is not None:
        operands = state.autocast(op, operands)
    return _run(plan_for(op, operands), operands)[0]


def apply_to(op: Op, operands: tuple[Any, ...]) -> Tensor:
    """`apply`, for a caller that has the operands in a tuple: Python does not inline a call that unpacks one."""
    if state.autocast is not None:
        operands = state.autocast(op, operands)
    return _run(plan_for(op, operands), operands, 4)[0]


def apply_many(op: Op, *operands: Any) -> tuple[Tensor, ...]:
    """`apply`, for an operation with several results."""
    if state.autocast is not None:
        operands = state.autocast(op, operands)
    return tuple(_run(plan_for(op, operands), operands))


def apply_view(op: ViewOp, x: Tensor) -> Tensor:
    return apply_views(op, x)[0]


def apply_views(op: ViewOp, x: Tensor) -> tuple[Tensor, ...]:
    if not isinstance(x, Tensor):
        raise not_a_tensor(op.kernel, x)
    layouts, derivative = view_plan_for(op, x._spec)
    base = None if x._base is None else aliasing.base_of(x)
    node, origin, version = None, here(2), DETACHED_VIEW
    if state.grad_enabled:
        if base is None or x._view_version != DETACHED_VIEW:
            version = x._counter.version
        if aliasing.requires_grad(x):
            node = derivative.node_class(derivative, derivative.route(1), (edge_to(x),), origin)
    views: list[Tensor] = []
    for spec, offset in layouts:
        view = new_tensor(x._storage, spec, x._offset + offset, x._counter, type(x) if x._spreads else None)
        view._base, view._origin, view._view_version = x if base is None else base, origin, version
        if node is not None:
            view._node, view._output, view._requires_grad = node, len(views), True
        views.append(view)
    return tuple(views)


def apply_inplace(op: Op, target: Tensor, *others: Any) -> Tensor:
    """Replace `target` with `op(target, *others)`. The kernel's `out` is then exactly its first operand."""
    result = plan_for(op, (target, *others)).results[0]
    if result.shape != target._spec.shape:
        raise RuntimeError(
            f"output with shape {list(target._spec.shape)} doesn't match the broadcast shape {list(result.shape)}"
        )
    if result.dtype is target._spec.dtype:
        return _write(op, Form.UPDATE, target, others)
    if not can_cast(result.dtype, target._spec.dtype):
        raise RuntimeError(f"result type {result.dtype} can't be cast to the desired output type {target._spec.dtype}")
    return target.copy_(apply(op, target.clone() if state.grad_enabled else target, *others))


def update(op: Op, target: Tensor, *others: Any) -> Tensor:
    """`apply_inplace`, where the result is known to have the shape and dtype of `target`."""
    return _write(op, Form.UPDATE, target, others)


def overwrite(op: Op, target: Tensor, *operands: Any) -> Tensor:
    """Fill `target` from `operands` alone. `infer` and the rules see `target` first; the kernel gets it as `out`."""
    return _write(op, Form.OVERWRITE, target, operands)


def mutate(op: Op, targets: Sequence[Tensor], *operands: Any) -> None:
    """Update `targets` outside the graph and never again, as an optimizer does. The kernel gets them as `out`."""
    plan = plan_for(op, (*targets, *operands), Form.OVERWRITE, len(targets))
    for target in targets:
        _require_writable(target)
    origin = here()
    with keeper.lock:
        arguments = _pin(plan.reads_and_writes, [*operands, *targets])
        token = plan.reserve_extras(arguments) if plan.has_extras else None
        for target in targets:
            keeper.before_write(target._storage)
        if plan.allocator.is_busy:
            _visit(plan, operands, targets)
        for target in targets:
            _count_write(target, origin)
    plan.run(*arguments)
    del token, arguments
    for listener in events.ran:
        listener(operands, targets)


def consume(op: Op, grad: Tensor, *others: Any) -> Tensor:
    """`apply`, for a rule's only use of `grad`: the result takes over its memory if nothing else holds that."""
    return apply_over(grad if grad is state.spare else None, op, (grad, *others))


def consume_saved(op: Op, saved: Tensor, *operands: Any) -> Tensor:
    """`apply`, for a rule's last use of the operand that its primitive `spends`. That is among `operands` too."""
    return apply_over(saved if saved is state.spare else None, op, operands)


def apply_over(donor: Tensor | None, op: Op, operands: Sequence[Any]) -> Tensor:
    """`apply`, but into `donor` if that has the result's spec. It is an operand that nothing else holds."""
    plan = plan_for(op, operands)
    if donor is None or donor._spec is not plan.results[0] or state.grad_enabled:
        return _run(plan, operands)[0]
    with keeper.lock:
        arguments = _pin(plan.reads_and_writes, [*operands, donor])
        token = plan.reserve_extras(arguments) if plan.has_extras else None
        keeper.before_write(donor._storage)
        if plan.allocator.is_busy:
            _visit(plan, operands, (donor,))
    plan.run(*arguments)
    del token, arguments
    for listener in events.ran:
        listener(operands, (donor,))
    return donor


def _run(plan: Plan, operands: Sequence[Any], own_frames: int = 3) -> list[Tensor]:
    allocator, origin = plan.allocator, here(own_frames)
    cls = spreading_class(operands) if subclasses.in_use else None
    node = None
    results: list[Tensor] = []
    if plan.derivative.differentiable and state.grad_enabled and (cls is None or not cls._is_volatile):
        node = _node_for(plan.derivative, operands, origin)
    with keeper.lock:
        arguments = _pin(plan.reads, operands)
        for spec, nbytes, view in plan.makes:
            buffer = allocator.allocate(nbytes, origin)
            arguments.append(view(buffer, 0))
            result = new_tensor(Storage(Value(buffer, allocator, origin)), spec, 0, None, cls)
            if node is not None and len(results) < len(node.result_specs):
                result._node, result._output, result._requires_grad = node, len(results), True
            results.append(result)
        token = plan.reserve_extras(arguments) if plan.has_extras else None
        if (allocator.records or keeper.checkpoints) and is_recording(plan):
            record(plan, operands, [result._storage for result in results], node)
        if allocator.is_busy:
            _visit(plan, operands, results)
    plan.run(*arguments)
    del token, arguments
    if node is not None:  # Only now, since a pack hook may read the results.
        node.save(operands, results)
        if recasts.living:
            recasts.drop_saved(node)
    for listener in events.ran:
        listener(operands, results)
    return results


def _write(op: Op, form: Form, target: Tensor, others: Sequence[Any]) -> Tensor:
    _require_writable(target)
    storage, origin, operands = target._storage, here(3), [target]
    for other in others:
        is_alias = isinstance(other, Tensor) and other._storage is storage
        operands.append(_apart_from(target, other) if is_alias else other)
    plan = plan_for(op, operands, form, 1)

    node, grad_enabled = None, state.grad_enabled
    if grad_enabled:
        node = None if target._is_volatile else _node_for(plan.derivative, operands, origin)
        aliasing.check_writable(target, node is not None)
    if node is not None:
        is_saved = any(operands[slot] is target for slot in node.route.saved_operands)
        original = target.clone() if is_saved else target
        node.save([original if operand is target else operand for operand in operands], ())

    read, arguments = operands[plan.skipped :], None
    try:
        with keeper.lock:
            arguments = _pin(plan.reads_and_writes, [*read, target])
            token = plan.reserve_extras(arguments) if plan.has_extras else None
            if (plan.allocator.records or keeper.checkpoints) and is_recording(plan) and not storage.value.is_exposed:
                record(plan, read, [storage], node, target)
            else:
                keeper.before_write(storage)
            if plan.allocator.is_busy:
                _visit(plan, read, (target,))
            _count_write(target, origin)  # Before the kernel, which could be interrupted just as it ends.
        plan.run(*arguments)
    except BaseException as error:
        if arguments is not None and isinstance(error, IndexError):
            target._counter.version -= 1  # As in PyTorch, a bad index spoils no graph that has saved the target.
        if arguments is not None and storage.value.recipe is not None:
            with keeper.lock:
                keeper.catch_up()
                keeper.before_write(storage)  # The bytes are not what the recipe would make.
        raise
    del token, arguments

    if node is not None:
        node.save((), (target,))
    if grad_enabled:
        aliasing.record_write(target, node, form is Form.UPDATE, op.node_name)
    for listener in events.ran:
        listener(read, (target,))
    return target


def _count_write(target: Tensor, origin: Origin) -> None:
    target._counter.count(origin)
    target._storage.writes += 1


def _node_for(derivative: Derivative, operands: Sequence[Any], origin: Origin) -> OpNode | None:
    """None if no operand wants a gradient."""
    edges: list[Edge] = [None] * len(operands)
    wanted = 0
    for place in derivative.differentiable:
        operand = operands[place]
        if operand._base is not None:
            aliasing.refresh(operand)
        if operand._requires_grad:
            edges[place] = edge_to(operand) if operand._node is None else (operand._node, operand._output)
            wanted |= 1 << place
    if not wanted:
        return None
    return derivative.node_class(derivative, derivative.routes.get(wanted) or derivative.route(wanted), edges, origin)


def _pin(viewers: Sequence[tuple[int, Viewer]], operands: Sequence[Any]) -> list[Any]:
    """The operands, with arrays for tensors."""
    if _history.deaths or _history.unsettled:
        keeper.safe_point()
    arguments = [*operands]
    for place, view in viewers:
        tensor = operands[place]
        buffer = tensor._storage.value.buffer
        if buffer is None:
            break
        arguments[place] = view(buffer, tensor._offset)
    else:
        return arguments
    arguments = [*operands]  # Which pins none, so that the keeper is free to move them.
    buffers = keeper.pin([operands[place]._storage.value for place, _ in viewers])
    for (place, view), buffer in zip(viewers, buffers, strict=True):
        arguments[place] = view(buffer, operands[place]._offset)
    return arguments


def _visit(plan: Plan, operands: Sequence[Any], results: Sequence[Tensor]) -> None:
    if _itinerary.now < _itinerary.rests_until:
        _itinerary.now += plan.cost
        return
    values = []
    for place, _ in plan.reads:
        values.append(operands[place]._storage.value)
    for result in results:
        values.append(result._storage.value)
    keeper.visit(plan.allocator, plan.op, plan.cost, values)


def _require_writable(target: Tensor) -> None:
    value = target._storage.value
    if value.exposure is not None and value.buffer is not None and not value.buffer.flags.writeable:
        raise RuntimeError("cannot write to a tensor over a read-only NumPy array. Please clone() the tensor first.")
    if target._spec.is_expanded:
        raise RuntimeError(
            "unsupported operation: more than one element of the written-to tensor refers to a single memory "
            f"location (shape {target._spec.shape}, strides {target._spec.strides}). Please clone() the tensor first."
        )


def _apart_from(target: Tensor, other: Tensor) -> Tensor:
    """`other`, of the same storage, or a copy if the kernel would read elements that it has already written."""
    ours, theirs, gap = target._spec, other._spec, other._offset - target._offset
    if (theirs is ours and not gap) or gap >= ours.span or -gap >= theirs.span:
        return other
    if ours.is_dense and theirs.is_dense and theirs.numel == ours.numel and (gap or theirs.strides != ours.strides):
        raise RuntimeError(
            "unsupported operation: some elements of the input tensor and the written-to tensor refer to a single "
            "memory location. Please clone() the tensor before performing the operation."
        )
    return other.clone()

"""The user's code that a backward pass calls: hooks on tensors and on nodes, and callbacks for its end."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import TypeAlias

from rushlight.autograd.function import FunctionNode
from rushlight.core.aliasing import writable
from rushlight.core.hooks import Hooks
from rushlight.core.node import AccumulateGrad, Gradients, Node
from rushlight.core.tensor import Tensor

Slots: TypeAlias = "list[Tensor | None]"


class _Current(threading.local):
    callbacks: list[Callable[[], object]] | None = None  # Those of the innermost backward pass.


current_pass = _Current()


def queue_callback(callback: Callable[[], object]) -> None:
    """For a hook: call `callback` once the backward pass has ended, unless it fails."""
    if current_pass.callbacks is None:
        raise RuntimeError("Final callbacks can only be installed during backward pass")
    current_pass.callbacks.append(callback)


def retain_gradient(tensor: Tensor) -> None:
    """Have backward fill `.grad` of a tensor that is not a leaf."""
    if tensor._node is not None:
        tensor._node.ensure_hooks().retaining[tensor._output] = weakref.ref(tensor)


def run_tensor_hooks(hooks: Hooks, grads: Slots) -> None:
    for output, table in hooks.on_gradient.items():
        for hook in list(table.values()):
            if (given := grads[output]) is not None:
                given = writable(given)
                (grads[output],) = replaced([given], [hook(given)], keep_on_none=True)
    for output, reference in hooks.retaining.items():
        tensor, grad = reference(), grads[output]
        if tensor is not None and grad is not None:
            tensor._grad = grad.clone() if tensor._grad is None else tensor._grad + grad


def replaced(old: Gradients, new: Gradients | None, keep_on_none: bool = False) -> Slots:
    """What a hook returned in place of `old`, once it is known to be fit for that."""
    if new is None:
        return list(old)
    if len(new) != len(old):
        raise RuntimeError(f"hook returned {len(new)} gradients, but {len(old)} were expected")
    for before, after in zip(old, new, strict=True):
        if after is not None and not isinstance(after, Tensor):
            raise TypeError(f"hook must return a tensor or None, not {type(after).__name__}")
        if after is not None and before is not None and (before.shape, before.dtype) != (after.shape, after.dtype):
            raise RuntimeError(
                f"hook has changed the size or type of a gradient, from {tuple(before.shape)} {before.dtype} "
                f"to {tuple(after.shape)} {after.dtype}"
            )
    return [before if after is None and keep_on_none else after for before, after in zip(old, new, strict=True)]


def calls_out(node: Node) -> bool:
    if node.hooks is not None or isinstance(node, FunctionNode):
        return True
    return type(node) is AccumulateGrad and node.variable._hooks is not None

"""Tensors that a node keeps for backward."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.core import events
from rushlight.core.modes import no_grad, state
from rushlight.core.node import Node, edge_to
from rushlight.core.tensor import Tensor, detached


class Saved:
    """A tensor, with the version that it had. A result is kept detached: it holds its node, which holds this."""

    __slots__ = ("__weakref__", "check", "edge", "item", "unpack_hook", "version")

    def __init__(self, tensor: Tensor, is_result: bool) -> None:
        self.item: Any = detached(tensor) if is_result else tensor
        self.version = tensor._counter.version
        self.unpack_hook: Callable[[Any], Tensor] | None = None
        self.check: Callable[[Tensor, Node], None] | None = None  # Raises if the bytes have changed unseen.
        if state.saved_hooks is not None:
            self._pack(tensor, is_result)
            return
        for listener in events.saved:
            listener(self, tensor)

    def _pack(self, tensor: Tensor, is_result: bool) -> None:
        hooks = state.saved_hooks
        assert hooks is not None
        self.edge = edge_to(tensor) if tensor._requires_grad and not is_result else None
        with no_grad():
            self.item, self.unpack_hook = hooks[0](self.item), hooks[1]

    def unpack(self, node: Node, output: int | None) -> Tensor:
        """A result of `node` is tied back to it, as number `output`, for gradients of gradients."""
        tensor: Tensor = self.item
        own_edge = None if output is None else (node, output)
        if self.unpack_hook is not None:
            with no_grad():
                tensor = self.unpack_hook(self.item)
            if not isinstance(tensor, Tensor):
                raise TypeError(f"an unpack hook must return a tensor, not {type(tensor).__name__}")
            tensor, own_edge = detached(tensor), own_edge or self.edge
        elif tensor._counter.version != self.version:
            raise _overwritten(tensor, self.version, node)
        elif self.check is not None:
            self.check(tensor, node)
        if own_edge is not None and state.grad_enabled:
            tensor = detached(tensor)
            tensor._node, tensor._output = own_edge
            tensor._requires_grad = True
        return tensor


def _overwritten(tensor: Tensor, version: int, node: Node) -> RuntimeError:
    counter = tensor._counter
    is_weight = tensor._requires_grad and tensor._node is None
    base_is_weight = tensor._base is not None and tensor._base._requires_grad and tensor._base._node is None
    remedy = "Write to a clone() of it there, or use the operation that is not in place."
    if is_weight or base_is_weight:
        remedy = "Run every backward pass before the weights are updated, or the forward pass again after it."
    return RuntimeError(
        "one of the variables needed for gradient computation has been modified by an inplace operation: "
        f"the {tensor._spec.dtype} tensor of shape {tensor._spec.shape} that {node.name()} saved is at version "
        f"{counter.version}; expected version {version} instead. It was saved at {node.origin[0]}, and last "
        f"overwritten at {counter.written[0]}. {remedy}"
    )


SECOND_TIME = "Trying to backward through the graph a second time"


def already_freed(node: Node) -> RuntimeError:
    freer = f"the backward pass at {node.passed.site}" if node.passed else "an earlier backward pass"
    return RuntimeError(
        f"{SECOND_TIME}: {node.name()} was made at {node.origin[0]}, and what it saved was freed by {freer}. "
        "If both passes belong to one step, give the first retain_graph=True."
    )

"""Tensors that a node keeps for backward."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.core.modes import no_grad, state
from rushlight.core.node import Edge, edge_to
from rushlight.core.tensor import Tensor, detached


class Saved:
    """A tensor, with the version that it had. A result is kept detached: it holds its node, which holds this."""

    __slots__ = ("edge", "item", "unpack_hook", "version")

    def __init__(self, tensor: Tensor, is_result: bool) -> None:
        self.item: Any = detached(tensor) if is_result else tensor
        self.version = tensor._counter.version
        self.unpack_hook: Callable[[Any], Tensor] | None = None
        if state.saved_hooks is not None:
            self._pack(tensor, is_result)

    def _pack(self, tensor: Tensor, is_result: bool) -> None:
        hooks = state.saved_hooks
        assert hooks is not None
        self.edge = edge_to(tensor) if tensor._requires_grad and not is_result else None
        with no_grad():
            self.item, self.unpack_hook = hooks[0](self.item), hooks[1]

    def unpack(self, node_name: Callable[[], str], own_edge: Edge = None) -> Tensor:
        """`own_edge` ties a result back to its node, for gradients of gradients."""
        tensor: Tensor = self.item
        if self.unpack_hook is not None:
            with no_grad():
                tensor = self.unpack_hook(self.item)
            if not isinstance(tensor, Tensor):
                raise TypeError(f"an unpack hook must return a tensor, not {type(tensor).__name__}")
            tensor, own_edge = detached(tensor), own_edge or self.edge
        elif tensor._counter.version != self.version:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an inplace operation: "
                f"the {tensor._spec.dtype} tensor of shape {tensor._spec.shape} that {node_name()} saved is at version "
                f"{tensor._counter.version}; expected version {self.version} instead."
            )
        if own_edge is not None and state.grad_enabled:
            tensor = detached(tensor)
            tensor._node, tensor._output = own_edge
            tensor._requires_grad = True
        return tensor


def already_freed(node_name: str) -> RuntimeError:
    return RuntimeError(
        f"Trying to backward through the graph a second time: what {node_name} saved was freed by an earlier "
        ".backward() or autograd.grad(). Pass retain_graph=True to that call, or detach the tensor that carries the "
        "old graph into the new one."
    )

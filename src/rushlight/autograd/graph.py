"""Hooks on the tensors that the graph saves."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.core.modes import state
from rushlight.core.node import Node
from rushlight.core.tensor import Tensor

__all__ = ["Node", "save_on_cpu", "saved_tensors_hooks"]


class saved_tensors_hooks:
    """Inside, a node keeps `pack_hook(tensor)` in place of each tensor, and backward reads `unpack_hook` of that."""

    def __init__(self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]) -> None:
        self.pack_hook, self.unpack_hook = pack_hook, unpack_hook
        self._outer: list[Any] = []

    def __enter__(self) -> None:
        self._outer.append(state.saved_hooks)
        state.saved_hooks = self.pack_hook, self.unpack_hook

    def __exit__(self, *exception: object) -> None:
        state.saved_hooks = self._outer.pop()


class save_on_cpu(saved_tensors_hooks):
    """Keep saved tensors in host memory. With no accelerator there is none to pin, as in PyTorch."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(lambda tensor: (tensor.device, tensor.cpu()), lambda packed: packed[1].to(packed[0]))

"""`torch.nn.parallel`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.nn import Module

__all__ = ["DataParallel"]


class DataParallel(Module):
    """With no accelerator to spread a batch over, this calls `module`, as PyTorch's does."""

    def __init__(
        self, module: Module, device_ids: Sequence[object] | None = None, output_device: object = None, dim: int = 0
    ) -> None:
        super().__init__()
        self.module = module
        self.device_ids: list[int] = []

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)

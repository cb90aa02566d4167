"""`torch._C._nn`."""

from __future__ import annotations

from typing import Any

from rushlight.core import devices, dtypes
from rushlight.core.formats import memory_format
from rushlight.tensor import Tensor

__all__ = ["_parse_to"]


def _parse_to(
    *args: Any,
    device: Any = None,
    dtype: Any = None,
    non_blocking: bool = False,
    memory_format: memory_format | None = None,
) -> tuple[devices.device | None, dtypes.dtype | None, bool, memory_format | None]:
    """The arguments of `Module.to`, for libraries that wrap it."""
    for argument in args:
        if isinstance(argument, Tensor):
            device, dtype = argument.device, argument.dtype
        elif isinstance(argument, bool):
            non_blocking = argument
        elif isinstance(argument, dtypes.dtype | type):
            dtype = argument
        elif argument is not None:
            device = argument
    place, kind = None if device is None else devices.device(device), None if dtype is None else dtypes.parse(dtype)
    return place, kind, non_blocking, memory_format

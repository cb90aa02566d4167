"""`autocast`: run products in a narrow dtype, and losses in float32.

Primitives are narrowed here. The functions that are widened are marked `autocast_wide` where they are defined.
"""

from __future__ import annotations

import contextlib
import warnings
from typing import Any, Self

from rushlight.core import devices, dtypes
from rushlight.core.modes import state
from rushlight.core.op import Op
from rushlight.ops.attention import Attention
from rushlight.ops.convolution import Convolution, TransposedConvolution
from rushlight.ops.precision import autocast_operand
from rushlight.ops.product import Dot, Matmul, Mv
from rushlight.ops.recurrent import Lstm

__all__ = ["autocast"]

_NARROW = Matmul, Convolution, TransposedConvolution, Attention, Lstm
_EXEMPT = Dot, Mv
_NARROW_DTYPES = dtypes.bfloat16, dtypes.float16


class _Caster:
    """What the dispatcher asks for an operation's operands while autocast is on."""

    def __init__(self, dtype: dtypes.dtype) -> None:
        self.dtype = dtype

    def __call__(self, op: Op, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        if not isinstance(op, _NARROW) or isinstance(op, _EXEMPT):
            return operands
        return tuple(autocast_operand(each, self.dtype) for each in operands)


class autocast(contextlib.ContextDecorator):
    """Casts are never cached, whatever `cache_enabled` says: under a budget they are evicted and replayed."""

    def __init__(
        self,
        device_type: str,
        dtype: dtypes.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"autocast: expected `device_type` of type `str`, got {type(device_type).__name__}")
        self.device, self.fast_dtype = device_type, dtype or get_autocast_dtype(device_type)
        self._applies = devices.device(device_type).type == "cpu"
        if enabled and not self._applies:
            warnings.warn(f"autocast: there is no {device_type} device. Disabling autocast.", stacklevel=2)
        elif enabled and self.fast_dtype not in _NARROW_DTYPES:
            warnings.warn(f"autocast: {self.fast_dtype} is not bfloat16 or float16. Disabling autocast.", stacklevel=2)
        self._caster = _Caster(self.fast_dtype) if enabled and self.fast_dtype in _NARROW_DTYPES else None
        self._outer: list[Any] = []

    def __enter__(self) -> Self:
        self._outer.append(state.autocast)
        if self._applies:
            state.autocast = self._caster
        return self

    def __exit__(self, *exception: object) -> None:
        state.autocast = self._outer.pop()


def is_autocast_available(device_type: str) -> bool:
    return devices.device(device_type).type in ("cpu", "cuda")


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return device_type == "cpu" and state.autocast is not None


def get_autocast_dtype(device_type: str) -> dtypes.dtype:
    if device_type != "cpu":
        return dtypes.float16
    return state.autocast.dtype if isinstance(state.autocast, _Caster) else dtypes.bfloat16


def is_autocast_cpu_enabled() -> bool:
    return is_autocast_enabled("cpu")


def get_autocast_cpu_dtype() -> dtypes.dtype:
    return get_autocast_dtype("cpu")


def get_autocast_gpu_dtype() -> dtypes.dtype:
    return get_autocast_dtype("cuda")

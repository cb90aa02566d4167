"""What `autocast` does to a whole function, whose own checks and inner products must not see mixed dtypes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from rushlight.core import devices, dtypes
from rushlight.core.modes import state
from rushlight.core.tensor import Tensor

P = ParamSpec("P")
Result = TypeVar("Result")


def autocast_operand(operand: Any, dtype: dtypes.dtype) -> Any:
    """`operand` in `dtype`, if it is a floating-point tensor. Double precision is taken as meant, and left."""
    if not isinstance(operand, Tensor) or operand._spec.device is not devices.CPU:
        return operand
    own = operand._spec.dtype
    return operand.to(dtype) if own.is_floating_point and own is not dtypes.float64 else operand


def _under_autocast(function: Callable[P, Result], narrow: bool) -> Callable[P, Result]:
    call: Callable[..., Result] = function

    @functools.wraps(function)
    def cast_and_call(*args: Any, **kwargs: Any) -> Result:
        caster: Any = state.autocast
        if caster is None or kwargs.get("out") is not None:
            return call(*args, **kwargs)
        dtype = caster.dtype if narrow else dtypes.float32
        try:
            state.autocast = None
            named = {name: autocast_operand(each, dtype) for name, each in kwargs.items()}
            return call(*(autocast_operand(each, dtype) for each in args), **named)
        finally:
            state.autocast = caster

    return cast_and_call


def autocast_wide(function: Callable[P, Result]) -> Callable[P, Result]:
    """Under `autocast`, run `function` in float32."""
    return _under_autocast(function, narrow=False)


def autocast_narrow(function: Callable[P, Result]) -> Callable[P, Result]:
    """Under `autocast`, run `function` in the narrow dtype."""
    return _under_autocast(function, narrow=True)

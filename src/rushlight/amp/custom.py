"""Decorators that say how a custom `Function` runs under autocast."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from rushlight.amp.autocast_mode import autocast, get_autocast_dtype, is_autocast_enabled
from rushlight.core import dtypes
from rushlight.ops.precision import is_castable
from rushlight.tensor import Tensor
from rushlight.utils._containers import map_tensors

Method = Callable[..., Any]


def custom_fwd(fwd: Method | None = None, *, device_type: str, cast_inputs: dtypes.dtype | None = None) -> Method:
    """With `cast_inputs`, a call under autocast has its floating tensors cast to that, and runs without autocast."""
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    def cast(arg: Tensor) -> Tensor:
        return arg.to(cast_inputs) if is_castable(arg) and arg.device.type == device_type else arg

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        enabled = is_autocast_enabled(device_type)
        ctx._autocast = {"dtype": get_autocast_dtype(device_type), "enabled": enabled and cast_inputs is None}
        if not enabled or cast_inputs is None:
            return fwd(ctx, *args, **kwargs)
        with autocast(device_type, enabled=False):
            return fwd(ctx, *map_tensors(cast, args), **map_tensors(cast, kwargs))

    return forward


def custom_bwd(bwd: Method | None = None, *, device_type: str) -> Method:
    """Run `backward` with the autocast that `forward` ran with."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        with autocast(device_type, **ctx._autocast):
            return bwd(ctx, *grads)

    return backward

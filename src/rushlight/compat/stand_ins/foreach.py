"""`torch._foreach_*`: one method on each tensor of a list. Libraries write their optimizers with these."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight.tensor import Tensor

_BOTH_FORMS = (
    *("abs", "add", "addcdiv", "addcmul", "clamp_max", "clamp_min", "div", "exp", "lerp", "log", "mul", "neg"),
    *("pow", "reciprocal", "rsqrt", "sigmoid", "sign", "sqrt", "sub", "tanh"),
)


def _for_each(name: str, method: str) -> Callable[..., Any]:
    def function(tensors: Sequence[Tensor] | float, *args: Any, **kwargs: Any) -> list[Tensor] | None:
        if not isinstance(tensors, Sequence):  # Only a power may start with a number.
            return [tensors**exponent for exponent in args[0]]
        lengths = {len(each) for each in (tensors, *args, *kwargs.values()) if isinstance(each, list | tuple)}
        if len(lengths) > 1:
            raise RuntimeError(f"{name}: the lists must have the same length, but got lengths {sorted(lengths)}")
        if method.startswith("addc") and len(args) == 3:
            args, kwargs = args[:2], {"value": args[-1]}
        results = [
            getattr(tensor, method)(
                *(_part(arg, index) for arg in args), **{key: _part(arg, index) for key, arg in kwargs.items()}
            )
            for index, tensor in enumerate(tensors)
        ]
        return None if method.endswith("_") else results

    function.__name__ = function.__qualname__ = name
    return function


def _part(argument: Any, index: int) -> Any:
    return argument[index] if isinstance(argument, list | tuple) else argument


_METHODS = {name + suffix: name + suffix for name in _BOTH_FORMS for suffix in ("", "_")} | {
    "copy_": "copy_",
    "zero_": "zero_",
    "max": "max",
    "norm": "norm",
    # Unlike `maximum` and `minimum`, these take numbers too.
    "maximum": "clamp_min",
    "maximum_": "clamp_min_",
    "minimum": "clamp_max",
    "minimum_": "clamp_max_",
}
FUNCTIONS = {f"_foreach_{name}": _for_each(f"_foreach_{name}", method) for name, method in _METHODS.items()}

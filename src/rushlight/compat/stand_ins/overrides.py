"""`torch.overrides`: lets a library's own function defer to an argument's `__torch_function__`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from rushlight.tensor import Tensor

__all__ = [
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
]


def is_tensor_like(inp: object) -> bool:
    return isinstance(inp, Tensor) or hasattr(type(inp), "__torch_function__")


def has_torch_function(relevant_args: Iterable[object]) -> bool:
    return any(map(has_torch_function_unary, relevant_args))


def has_torch_function_variadic(*args: object) -> bool:
    return has_torch_function(args)


def has_torch_function_unary(arg: object) -> bool:
    return not isinstance(arg, Tensor) and is_tensor_like(arg)


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    takers = {type(arg): arg for arg in relevant_args if has_torch_function_unary(arg)}
    for taker in takers.values():
        result = taker.__torch_function__(public_api, tuple(takers), args, kwargs)
        if result is not NotImplemented:
            return result
    raise TypeError(f"no implementation found for {public_api.__name__!r} on types {list(takers)}")

"""Questions about a tensor, as functions."""

from __future__ import annotations

from typing import TypeGuard

from rushlight.core.checks import tensor_spec
from rushlight.core.tensor import Tensor


def is_tensor(obj: object) -> TypeGuard[Tensor]:
    return isinstance(obj, Tensor)


def is_floating_point(input: Tensor) -> bool:
    return tensor_spec("is_floating_point", input).dtype.is_floating_point


def is_complex(input: Tensor) -> bool:
    return tensor_spec("is_complex", input).dtype.is_complex


def typename(obj: object, /) -> str:
    if isinstance(obj, Tensor):
        return str(obj.type())
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    module = getattr(named, "__module__", None)
    return f"{'' if module in (None, 'builtins') else f'{module}.'}{getattr(named, '__qualname__', '')}"


def numel(input: Tensor) -> int:
    return tensor_spec("numel", input).numel


def is_signed(input: Tensor) -> bool:
    return tensor_spec("is_signed", input).dtype.is_signed


def is_nonzero(input: Tensor) -> bool:
    tensor_spec("is_nonzero", input)
    return bool(input)


def is_same_size(input: Tensor, other: Tensor) -> bool:
    return tensor_spec("is_same_size", input).shape == tensor_spec("is_same_size", other).shape

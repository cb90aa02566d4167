"""`Variable`, the old name of a tensor with a graph."""

from __future__ import annotations

import functools

from rushlight.core.old import warn_once
from rushlight.core.tensor import Tensor, as_class

__all__ = ["Variable"]


@functools.cache
def _volatile(base: type[Tensor]) -> type[Tensor]:
    """A subclass, since that spreads to results as `volatile` did."""
    return type("Tensor", (base,), {"_is_volatile": True, "__slots__": (), "__module__": base.__module__})


class _VariableType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)

    def __call__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Tensor:
        if not isinstance(data, Tensor):
            raise TypeError(f"Variable data has to be a tensor, but got {type(data).__name__}")
        plain = as_class(data, None)
        if not volatile:
            return plain.requires_grad_(requires_grad)
        warn_once("volatile=True", "`with torch.no_grad():`")
        if requires_grad:
            raise ValueError("Variable can't be volatile and require_grad at the same time")
        return as_class(data, _volatile(type(plain)))  # type: ignore[arg-type]


class Variable(metaclass=_VariableType):
    """`Variable(x)` is `x.detach()`. With `volatile=True`, nothing that is computed from it builds a graph."""

"""`Variable`, the old name of a tensor with a graph."""

from __future__ import annotations

from types import SimpleNamespace

from rushlight.autograd.hook_calls import queue_callback
from rushlight.core.tensor import Tensor, as_class
from rushlight.ops.creation import empty

__all__ = ["Variable"]


class _VariableType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)

    def __call__(cls, data: Tensor | None = None, requires_grad: bool = False, volatile: bool = False) -> Tensor:
        if data is not None and not isinstance(data, Tensor):
            raise TypeError(f"Variable data has to be a tensor, but got {type(data).__name__}")
        if volatile and requires_grad:
            raise ValueError("Variable can't be volatile and require_grad at the same time")
        variable = as_class(empty(0) if data is None else data, None).requires_grad_(requires_grad)
        if volatile:
            variable.volatile = True
        return variable


class Variable(metaclass=_VariableType):
    """`Variable(x)` is `x.detach()`. With `volatile=True`, what is computed from it starts no graph."""

    _execution_engine = SimpleNamespace(queue_callback=queue_callback)

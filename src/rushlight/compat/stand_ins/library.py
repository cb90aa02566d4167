"""`torch.library`: operators that a library writes in Python. Each runs as an `autograd.Function`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from rushlight import ops
from rushlight.autograd import Function
from rushlight.tensor import Tensor

__all__ = ["custom_op", "impl_abstract", "register_autograd", "register_fake"]

Callback = Callable[..., Any]

_operators: dict[str, _Operator] = {}


class _Operator:
    def __init__(self, name: str, function: Callback) -> None:
        self.name, self.function, self.signature = name, function, inspect.signature(function)
        self.backward: Callback | None = None
        self.setup_context: Callback | None = None
        self.default = _operators[name] = self
        namespace, _, short_name = name.partition("::")
        group = vars(ops).setdefault(namespace, SimpleNamespace())
        if isinstance(group, SimpleNamespace):  # It could be one of Rushlight's own modules.
            setattr(group, short_name, self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        nested = (item for arg in bound.args if isinstance(arg, list | tuple) for item in arg)
        if any(isinstance(item, Tensor) and item.requires_grad for item in nested):
            raise NotImplementedError(f"{self.name}: Rushlight lacks gradients for a custom operator's list of tensors")
        return _Call.apply(self, bound.kwargs, *bound.args)

    def register_fake(self, fn: Callback, /) -> Callback:
        return fn

    def register_autograd(self, backward: Callback, /, *, setup_context: Callback | None = None) -> None:
        self.backward, self.setup_context = backward, setup_context


class _Call(Function):
    @staticmethod
    def forward(ctx: Any, operator: _Operator, keywords: dict[str, Any], *inputs: Any) -> Any:
        output = operator.function(*inputs, **keywords)
        # The operator's own callbacks count its inputs from the first.
        ctx._operator, ctx.needs_input_grad = operator, ctx.needs_input_grad[2:]
        if operator.setup_context:
            extra = {"keyword_only_inputs": keywords} if keywords else {}
            operator.setup_context(ctx=ctx, inputs=inputs, output=output, **extra)
        return output

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        if ctx._operator.backward is None:
            raise RuntimeError(f"{ctx._operator.name} has no gradient: give it one with register_autograd")
        found = ctx._operator.backward(ctx, *grads)
        return None, None, *(found if isinstance(found, tuple) else [found])


def custom_op(name: str, fn: Callback | None = None, /, **for_the_compiler: Any) -> Any:
    return functools.partial(_Operator, name) if fn is None else _Operator(name, fn)


def register_autograd(op: str | _Operator, backward: Callback, /, *, setup_context: Callback | None = None) -> None:
    (_operators[op] if isinstance(op, str) else op).register_autograd(backward, setup_context=setup_context)


def register_fake(op: object, func: Callback | None = None, /, **options: Any) -> Callback:
    """A shape rule serves only a compiler."""
    return (lambda function: function) if func is None else func


impl_abstract = register_fake

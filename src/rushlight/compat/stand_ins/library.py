"""`torch.library`. Libraries declare operators as they are imported, so only calling one is an error."""

from __future__ import annotations

from typing import Any

from rushlight.compat.absent import absent
from rushlight.compat.catalog import OPERATORS

__all__ = ["custom_op", "impl_abstract", "register_autograd", "register_fake"]


def register_fake(op: object, func: Any = None, /, **options: Any) -> Any:
    """A shape rule serves only a compiler."""
    return (lambda function: function) if func is None else func


impl_abstract = register_fake


def register_autograd(op: object, backward: object, /, **options: Any) -> None:
    """The operator cannot be called, so its gradient is never needed."""


def custom_op(name: str, fn: object = None, /, **options: Any) -> Any:
    operator = absent(f"torch.ops.{name.replace('::', '.')}", f"{OPERATORS}; use autograd.Function")
    operator.register_fake = lambda function: function
    operator.register_autograd = lambda backward, **options: None
    return (lambda function: operator) if fn is None else operator

"""The tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from typing import Any, Self

from rushlight.ops.creation import empty
from rushlight.tensor import Tensor


class Parameter(Tensor):
    """A leaf that shares the memory of `data`, and that `Module.parameters` finds."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        if data is None:
            data = empty(0)
        elif not isinstance(data, Tensor):
            raise TypeError(f"Parameter: data must be a tensor, not {type(data).__name__}")
        return Tensor._make_subclass(cls, data, requires_grad)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """`__new__` has done the work, and a subclass may give it other arguments."""

    def __repr__(self) -> str:
        text = super().__repr__()
        return "Parameter containing:\n" + (text if type(self) is Parameter else f"Parameter({text})")

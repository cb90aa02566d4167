"""The tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from rushlight.core import devices, dtypes
from rushlight.ops.creation import empty
from rushlight.tensor import Tensor


class Parameter(Tensor):
    """A leaf that shares the memory of `data`, and that `Module.parameters` finds."""

    __torch_function__ = None  # type: ignore[assignment]  # Results are plain tensors.
    _is_parameter = True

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


class _BufferType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and vars(instance).get("_is_buffer", False)


class Buffer(Tensor, metaclass=_BufferType):
    """A plain tensor over the memory of `data`, marked so that assigning it to a module calls `register_buffer`."""

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Any:
        if data is None:
            data = empty(0)
        elif not isinstance(data, Tensor):
            raise TypeError(f"Buffer: data must be a tensor, not {type(data).__name__}")
        marked = data.detach().requires_grad_(data.requires_grad)
        vars(marked).update(_is_buffer=True, persistent=persistent)
        return marked


class UninitializedTensorMixin(Tensor):
    """An empty tensor that stands in until its shape is known."""

    cls_to_become: type[Tensor]

    def materialize(
        self, shape: Sequence[int], device: devices.device | str | None = None, dtype: dtypes.dtype | None = None
    ) -> None:
        self.data = empty(shape, device=device or self.device, dtype=dtype or self.dtype)
        self.__class__ = self.cls_to_become  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    cls_to_become = Parameter

    def __new__(
        cls, requires_grad: bool = True, device: devices.device | str | None = None, dtype: dtypes.dtype | None = None
    ) -> Self:
        return Tensor._make_subclass(cls, empty(0, device=device, dtype=dtype), requires_grad)


class UninitializedBuffer(UninitializedTensorMixin):
    cls_to_become = Tensor

    def __new__(
        cls,
        requires_grad: bool = False,
        device: devices.device | str | None = None,
        dtype: dtypes.dtype | None = None,
        persistent: bool = True,
    ) -> Self:
        made = Tensor._make_subclass(cls, empty(0, device=device, dtype=dtype), requires_grad)
        vars(made).update(_is_buffer=True, persistent=persistent)
        return made


def is_lazy(param: object) -> bool:
    return isinstance(param, UninitializedTensorMixin)

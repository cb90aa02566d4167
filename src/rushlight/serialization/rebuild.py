"""The functions that a file calls to make its tensors. Their arguments come from the file, so none is trusted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.core import devices, dtypes, formats
from rushlight.core.tensor import new_tensor
from rushlight.nn.parameter import Parameter
from rushlight.ops.creation import empty
from rushlight.serialization.errors import lacking
from rushlight.tensor import Tensor
from rushlight.tensor.storage_classes import TypedStorage, claimed_spec, claimed_view, typed


def tensor(
    storage: TypedStorage,
    offset: int,
    size: tuple[int, ...],
    stride: tuple[int, ...],
    requires_grad: bool = False,
    hooks: object = None,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    made = claimed_view(storage, offset, size, stride)
    if metadata:  # PyTorch conjugates and negates lazily, and saves that it has yet to.
        reached = claimed_view(storage, offset, (made._spec.span,), (1,))
        reached = reached.conj() if metadata.get("conj") else reached
        reached = reached.neg() if metadata.get("neg") else reached
        made = new_tensor(reached._storage, made._spec, reached._offset)
    return made.requires_grad_(requires_grad)


def tensor_of_dtype(
    storage: TypedStorage,
    offset: int,
    size: tuple[int, ...],
    stride: tuple[int, ...],
    requires_grad: bool,
    hooks: object,
    dtype: dtypes.dtype,
    metadata: dict[str, bool] | None = None,
) -> Tensor:
    _require(storage, TypedStorage)
    _require(dtype, dtypes.dtype)
    return tensor(typed(storage.untyped(), dtype), offset, size, stride, requires_grad, hooks, metadata)


def meta_tensor(dtype: dtypes.dtype, size: tuple[int, ...], stride: tuple[int, ...], requires_grad: bool) -> Tensor:
    _require(dtype, dtypes.dtype)
    span = claimed_spec(size, stride, dtype, devices.META).span
    return tensor(empty(span, dtype=dtype, device=devices.META).storage(), 0, size, stride, requires_grad)


def parameter(data: Tensor, requires_grad: bool, hooks: object) -> Parameter:
    return Parameter(data, requires_grad)


def parameter_with_state(data: Tensor, requires_grad: bool, hooks: object, state: object) -> Parameter:
    made = Parameter(data, requires_grad)
    made.__setstate__(state)
    return made


def subclass(make: Callable[..., Tensor], cls: type[Tensor], args: tuple[Any, ...], state: object) -> Tensor:
    if make not in (tensor, tensor_of_dtype, meta_tensor) or not (isinstance(cls, type) and issubclass(cls, Tensor)):
        raise TypeError("a tensor with attributes must be made from a plain one, as a subclass of Tensor")
    plain = make(*args)
    made = Tensor._make_subclass(cls, plain, plain.requires_grad)
    made.__setstate__(state)
    return made


def layout(name: str) -> formats.layout:
    _require(name, str)
    if name != str(formats.strided):
        raise lacking(ascii(name[:50]))
    return formats.strided


def _require(value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"expected a {kind.__name__}, but found a {type(value).__name__}")


# By PyTorch's names. Where a function has several, `save` writes the first.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor_v2": tensor,
    "torch._utils._rebuild_tensor": tensor,
    "torch._utils._rebuild_tensor_v3": tensor_of_dtype,
    "torch._utils._rebuild_meta_tensor_no_storage": meta_tensor,
    "torch._utils._rebuild_parameter": parameter,
    "torch._utils._rebuild_parameter_with_state": parameter_with_state,
    "torch._tensor._rebuild_from_type_v2": subclass,
    "torch._tensor._rebuild_from_type": subclass,
    "torch.serialization._get_layout": layout,
}

"""`FloatTensor` and its kin: constructors that name a dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight.core import dtypes
from rushlight.core.spec import Size
from rushlight.core.tensor import Tensor
from rushlight.ops import creation, exchange


def construct(dtype: dtypes.dtype, args: tuple[Any, ...], device: Any) -> Tensor:
    """Ints are sizes, and anything else is data. An array of the right dtype is shared, not copied."""
    if len(args) != 1 or isinstance(args[0], int | np.integer | Size):
        return creation.empty(*args or [0], dtype=dtype, device=device)
    (data,) = args
    if isinstance(data, Tensor):
        if data.dtype is not dtype:
            raise TypeError(f"expected a tensor of {dtype}, but got {data.dtype}. Use .to({dtype}) to convert it")
        return data[...]
    if isinstance(data, float):
        raise TypeError(f"data must be a sequence (got float). Use tensor({data}) for a single number")
    return exchange.as_tensor(data, dtype, device)


def name_of(dtype: dtypes.dtype) -> str:
    return f"torch.{dtype.legacy_name}Tensor"


def dtype_of(given: object) -> dtypes.dtype:
    """Read the argument of `Tensor.type`."""
    if isinstance(given, TensorType):
        return given.dtype
    if not isinstance(given, str):
        return (
            dtypes.get_default_dtype() if isinstance(given, type) and issubclass(given, Tensor) else dtypes.parse(given)
        )
    for dtype in dtypes.ALL:
        if name_of(dtype) == given:
            return dtype
    raise ValueError(f"invalid type: {given!r}")


def set_default_tensor_type(t: object, /) -> None:
    dtypes.set_default_dtype(dtype_of(t))


class TensorType(type):
    dtype: dtypes.dtype

    def __call__(cls, *args: Any, device: Any = None) -> Tensor:
        return construct(cls.dtype, args, device)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype


def _type_for(dtype: dtypes.dtype) -> TensorType:
    return TensorType(f"{dtype.legacy_name}Tensor", (), {"dtype": dtype, "__module__": "rushlight"})


BoolTensor = _type_for(dtypes.bool)
ByteTensor = _type_for(dtypes.uint8)
CharTensor = _type_for(dtypes.int8)
ShortTensor = _type_for(dtypes.int16)
IntTensor = _type_for(dtypes.int32)
LongTensor = _type_for(dtypes.int64)
HalfTensor = _type_for(dtypes.float16)
BFloat16Tensor = _type_for(dtypes.bfloat16)
FloatTensor = _type_for(dtypes.float32)
DoubleTensor = _type_for(dtypes.float64)

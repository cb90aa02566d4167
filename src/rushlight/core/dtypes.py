"""Element types, and PyTorch's rules for mixing them."""

from __future__ import annotations

import builtins
import enum
import functools
import importlib
from typing import Any

import numpy as np


class Kind(enum.IntEnum):
    BOOL = 0
    INTEGER = 1
    FLOATING = 2
    COMPLEX = 3


_NOT_IN_NUMPY = {"bfloat16": 2, "float8": 1}  # With their sizes.


class dtype:
    """The type of a tensor's elements. Each exists once, so compare them with `is`."""

    def __init__(self, name: str, legacy_name: str, kind: Kind) -> None:
        self.name = name
        self.legacy_name = legacy_name  # As in `FloatTensor`, and in PyTorch's error messages.
        self.itemsize = _NOT_IN_NUMPY.get(name.partition("_")[0]) or self.numpy.itemsize
        self.kind = kind
        self.is_floating_point, self.is_complex = kind is Kind.FLOATING, kind is Kind.COMPLEX
        self.is_differentiable = kind >= Kind.FLOATING
        self.is_signed = not name.startswith(("bool", "uint"))

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.name.partition("_")[0] in _NOT_IN_NUMPY:
            # It teaches NumPy the name. Only now, since it takes longer to import than all of Rushlight.
            importlib.import_module("ml_dtypes")
        return np.dtype(self.name)

    def to_real(self) -> dtype:
        return {complex64: float32, complex128: float64}.get(self, self)

    def to_complex(self) -> dtype:
        return promote_types(self, complex64)

    def __repr__(self) -> str:
        return f"torch.{self.name}"

    def __reduce__(self) -> str:
        return self.name


bool = dtype("bool", "Bool", Kind.BOOL)
uint8 = dtype("uint8", "Byte", Kind.INTEGER)
int8 = dtype("int8", "Char", Kind.INTEGER)
int16 = dtype("int16", "Short", Kind.INTEGER)
int32 = dtype("int32", "Int", Kind.INTEGER)
int64 = dtype("int64", "Long", Kind.INTEGER)
float16 = dtype("float16", "Half", Kind.FLOATING)
float32 = dtype("float32", "Float", Kind.FLOATING)
float64 = dtype("float64", "Double", Kind.FLOATING)
bfloat16 = dtype("bfloat16", "BFloat16", Kind.FLOATING)
complex64 = dtype("complex64", "ComplexFloat", Kind.COMPLEX)
complex128 = dtype("complex128", "ComplexDouble", Kind.COMPLEX)

ALL = (bool, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64, complex64, complex128)
_BY_NUMPY = {each.numpy: each for each in ALL if each is not bfloat16}
_default = float32


def get_default_dtype() -> dtype:
    return _default


def set_default_dtype(d: dtype, /) -> None:
    global _default
    if not isinstance(d, dtype) or not d.is_floating_point:
        raise TypeError(f"set_default_dtype: only floating-point types are supported as the default type, not {d!r}")
    _default = d


def from_numpy(numpy: np.dtype[Any]) -> dtype:
    if numpy not in _BY_NUMPY:
        if numpy.name == bfloat16.name:
            return bfloat16
        names = ", ".join(each.name for each in ALL)
        raise TypeError(f"can't convert np.ndarray of type {numpy}. The only supported types are: {names}")
    return _BY_NUMPY[numpy]


def of_number(number: complex) -> dtype:
    """The dtype that a Python number takes when nothing else decides."""
    if isinstance(number, builtins.bool):
        return bool
    if isinstance(number, complex):
        return _default.to_complex()
    return int64 if isinstance(number, int) else _default


def parse(given: object) -> dtype:
    """Read a `dtype=` argument, which may also be one of Python's number types."""
    if isinstance(given, dtype):
        return given
    for python_type, meant in ((builtins.bool, bool), (int, int64), (float, float64), (complex, complex128)):
        if given is python_type:
            return meant
    raise TypeError(f"argument 'dtype' must be torch.dtype, not {given!r}")


def promote_types(type1: dtype, type2: dtype) -> dtype:
    if type1 is type2:
        return type1
    if type1.is_differentiable and type2.is_differentiable:
        # Neither 16-bit type holds the other.
        type1, type2 = (float32 if each is bfloat16 else each for each in (type1, type2))
    elif type1.kind != type2.kind:
        return type1 if type1.kind > type2.kind else type2
    return _BY_NUMPY[np.promote_types(type1.numpy, type2.numpy)]


def can_cast(from_: dtype, to: dtype) -> builtins.bool:
    return from_.kind <= to.kind


class finfo:
    """The limits of a floating-point type."""

    def __init__(self, type: dtype | None = None) -> None:
        type = _default if type is None else parse(type)
        type = type.to_real()
        if not type.is_floating_point:
            raise TypeError(f"finfo: needs a floating-point type, not {type}. Use iinfo for integers")
        is_foreign = type.name.partition("_")[0] in _NOT_IN_NUMPY
        limits = importlib.import_module("ml_dtypes" if is_foreign else "numpy").finfo(type.numpy)
        self.dtype, self.bits = type.name, limits.bits
        self.eps, self.min, self.max = float(limits.eps), float(limits.min), float(limits.max)
        self.tiny = self.smallest_normal = float(limits.tiny)
        self.resolution = 10.0**-limits.precision


class iinfo:
    """The limits of an integer type."""

    def __init__(self, type: dtype) -> None:
        type = parse(type)
        if type.kind is not Kind.INTEGER:
            raise TypeError(f"iinfo: needs an integer type, not {type}. Use finfo for floating-point types")
        limits = np.iinfo(type.numpy)
        self.dtype, self.bits, self.min, self.max = type.name, limits.bits, limits.min, limits.max

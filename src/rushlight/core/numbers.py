"""Python numbers, as elements of a dtype."""

from __future__ import annotations

import functools
import math
from typing import cast

from rushlight.backends.interface import Number
from rushlight.core import dtypes
from rushlight.core.checks import as_number


def convert_number(name: str, value: Number, dtype: dtypes.dtype) -> Number:
    """A number of the dtype's kind. Integers wrap around, as they would in a tensor."""
    value = as_number(name, value)
    if dtype.is_complex:
        return cast(Number, complex(value))
    if isinstance(value, complex):
        value = _real_part(name, value, dtype)
    if dtype.is_floating_point:
        return float(value)
    if dtype is dtypes.bool:
        return bool(value)
    limits = dtypes.iinfo(dtype)
    return int((int(value) - limits.min) % 2**limits.bits + limits.min)


def fit_number(name: str, value: Number, dtype: dtypes.dtype) -> Number:
    """`convert_number` for a setting, such as a bound or a fill value, which may not overflow."""
    if type(value) is float and dtype.is_floating_point and abs(value) <= _range(dtype)[1]:
        return value
    value = as_number(name, value)
    if dtype.is_complex or isinstance(value, complex):
        return convert_number(name, value, dtype)
    low, high = _range(dtype)
    if dtype is dtypes.bool or low <= value <= high or (dtype.is_floating_point and not math.isfinite(value)):
        return convert_number(name, value, dtype)
    raise RuntimeError(f"{name}: value {value} cannot be converted to type {dtype} without overflow")


def _real_part(name: str, value: complex, dtype: dtypes.dtype) -> float:
    if dtype is dtypes.bool:
        return bool(value)
    if value.imag:
        raise RuntimeError(f"{name}: value {value} cannot be converted to type {dtype} without overflow")
    return value.real


@functools.cache
def _range(dtype: dtypes.dtype) -> tuple[float, float]:
    if dtype is dtypes.bool:
        return 0, 1
    limits = dtypes.finfo(dtype) if dtype.is_floating_point else dtypes.iinfo(dtype)
    return min(limits.min, -limits.max), limits.max  # PyTorch lets negative numbers wrap into uint8.

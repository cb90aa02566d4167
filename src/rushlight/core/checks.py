"""Argument checks that many operations share. Each raises PyTorch's exception type."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, cast

import numpy as np

from rushlight.backends.interface import Number, Shape
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor

_SEQUENCES = (tuple, list)  # A union would be built anew at each call.


def tensor_spec(name: str, value: object) -> Spec:
    if not isinstance(value, Tensor):
        raise not_a_tensor(name, value)
    return value._spec


def not_a_tensor(name: str, value: object) -> TypeError:
    return TypeError(f"{name}: expected a Tensor, but got {type(value).__name__}")


def as_int(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name}: expected an int, but got {type(value).__name__} {value!r}") from None


def as_ints(name: str, values: Iterable[Any]) -> Shape:
    """Read sizes or dimensions, given one by one or as one sequence: `f(2, 3)` or `f((2, 3))`."""
    values = tuple(values)
    if len(values) == 1 and isinstance(values[0], _SEQUENCES):
        values = tuple(values[0])
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise TypeError(f"{name}: expected ints, but got {values!r}") from None


def as_number(name: str, value: object) -> Number:
    """A plain bool, int, float or complex, from a Python or NumPy number."""
    if type(value) is float:
        return value
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, float | np.floating):
        return float(value)
    if isinstance(value, int | np.integer):
        if not -(2**63) <= int(value) < 2**63:
            raise OverflowError(f"{name}: {value} does not fit in 64 bits")
        return int(value)
    if isinstance(value, complex | np.complexfloating):
        return cast(Number, complex(value))  # Most callers order their number, so the type leaves this case out.
    raise TypeError(f"{name}: expected a tensor or a number, but got {type(value).__name__}")


def wrap_dim(name: str, dim: int, ndim: int) -> int:
    """Count `dim` from the front. A tensor of no dimensions accepts 0 and -1."""
    dim, count = dim if type(dim) is int else as_int(name, dim), ndim or 1
    if not -count <= dim < count:
        raise IndexError(
            f"{name}: Dimension out of range (expected to be in range of [{-count}, {count - 1}], but got {dim})"
        )
    return dim % count


def wrap_dims(name: str, dims: Iterable[int], ndim: int) -> Shape:
    wrapped = tuple(wrap_dim(name, dim, ndim) for dim in dims)
    for dim in wrapped:
        if wrapped.count(dim) > 1:
            raise RuntimeError(f"{name}: dim {dim} appears multiple times in the list of dims {wrapped}")
    return wrapped


def require_floating(name: str, spec: Spec) -> None:
    if not spec.dtype.is_floating_point:
        # A kind of RuntimeError, and what PyTorch raises for a dtype that has no kernel.
        raise NotImplementedError(f"{name}: not implemented for {spec.dtype}; it needs a floating-point tensor")


def require_same_dtype(name: str, **specs: Spec | None) -> None:
    given = {role: spec.dtype for role, spec in specs.items() if spec is not None}
    if len(set(given.values())) > 1:
        found = ", ".join(f"{role} is {dtype}" for role, dtype in given.items())
        raise RuntimeError(f"{name}: expected tensors of the same dtype, but {found}")

"""What convolution and pooling share: their parameters, and the memory order of their results."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

from rushlight.backends.interface import Shape
from rushlight.core import dtypes
from rushlight.core.formats import contiguous_format, suggested_format
from rushlight.core.spec import Spec, strides_in_order

Sizes: TypeAlias = int | Sequence[int]

_LIMIT = 2**31  # Below it, the kernels' arithmetic on places cannot overflow.


def per_dim(name: str, role: str, given: Any, dims: int, least: int) -> Shape:
    """Read a parameter that is one int for all spatial dimensions, or one for each."""
    try:
        values = tuple(map(operator.index, given)) if isinstance(given, tuple | list) else (operator.index(given),)
    except TypeError:
        raise TypeError(f"{name}: {role} must be an int or a tuple of ints, but got {given!r}") from None
    if len(values) == 1:
        values *= dims
    if len(values) != dims:
        raise RuntimeError(f"{name}: {role} must be one int, or one for each of {dims} dimensions, but got {given}")
    if min(values) < least or max(values) >= _LIMIT:
        raise RuntimeError(f"{name}: {role} must be at least {least} and below 2**31, but got {given}")
    return values


def extent(kernel_size: int, dilation: int) -> int:
    """The distance that a window covers, from its first tap to its last."""
    return dilation * (kernel_size - 1) + 1


def require_numbers(name: str, x: Spec) -> None:
    if x.dtype is dtypes.bool:
        raise NotImplementedError(f"{name}: not implemented for {x.dtype}")


def has_channels_last(x: Spec) -> bool:
    return suggested_format(x) is not contiguous_format


def images_like(x: Spec, shape: Shape, channels_last: bool | None = None) -> Spec:
    """A dense spec of `shape`. Unless told, it has its channels last if `x` does."""
    if has_channels_last(x) if channels_last is None else channels_last:
        return x.viewed(shape, strides_in_order(shape, (1, *range(len(shape) - 1, 1, -1), 0)))
    return x.new(shape)

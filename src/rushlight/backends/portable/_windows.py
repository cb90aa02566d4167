"""What convolution and pooling share: which elements a sliding window reads."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np

from rushlight.backends.interface import Shape

Index = tuple[EllipsisType | slice, ...]


class Tap(NamedTuple):
    """One place in a window. The windows at `windows` find the elements at `image` there, and the others padding."""

    place: Shape
    number: int  # The place, counted in row-major order.
    windows: Index
    image: Index


def taps(
    image: Shape, windows: Shape, kernel_size: Shape, stride: Shape, padding: Shape, dilation: Shape
) -> Iterator[Tap]:
    """The taps that find more than padding, in row-major order. The last dimensions of both shapes are spatial."""
    dims = len(kernel_size)
    axes = zip(image[-dims:], windows[-dims:], kernel_size, stride, padding, dilation, strict=True)
    for along_each in itertools.product(*(_taps_along(*axis) for axis in axes)):
        place, inside, read = zip(*along_each, strict=True)
        number = sum(index * math.prod(kernel_size[dim + 1 :]) for dim, index in enumerate(place))
        yield Tap(place, number, (..., *inside), (..., *read))


def _taps_along(
    size: int, windows: int, kernel_size: int, stride: int, padding: int, dilation: int
) -> Iterator[tuple[int, slice, slice]]:
    for place in range(kernel_size):
        start = place * dilation - padding
        begin, end = max(0, -(start // stride)), min(windows, -((start - size) // stride))
        if begin < end:
            yield place, slice(begin, end), slice(start + begin * stride, start + (end - 1) * stride + 1, stride)


def sum_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which to add up the terms of a window."""
    return np.dtype(np.float32) if dtype == np.float16 else dtype

"""What convolution and pooling share: which elements a sliding window reads."""

from __future__ import annotations

from collections.abc import Iterator
from types import EllipsisType
from typing import NamedTuple

from rushlight.backends.interface import Shape

Index = tuple[EllipsisType | slice | int, ...]


class Tap(NamedTuple):
    """One place in a window. The windows at `windows` find the elements at `image` there, and the others padding."""

    place: Index  # Into an array shaped like the window.
    number: int  # The place, counted in row-major order.
    windows: Index
    image: Index


def taps(
    image: Shape, windows: Shape, kernel_size: Shape, stride: Shape, padding: Shape, dilation: Shape
) -> Iterator[Tap]:
    """The taps that find more than padding, in row-major order. The last dimensions of both shapes are spatial."""
    if not kernel_size:
        yield Tap((...,), 0, (...,), (...,))
        return
    step = stride[-1]
    for outer in taps(image[:-1], windows[:-1], kernel_size[:-1], stride[:-1], padding[:-1], dilation[:-1]):
        for place in range(kernel_size[-1]):
            start = place * dilation[-1] - padding[-1]
            begin, end = max(0, -(start // step)), min(windows[-1], -((start - image[-1]) // step))
            if begin < end:
                yield Tap(
                    (*outer.place, place),
                    outer.number * kernel_size[-1] + place,
                    (*outer.windows, slice(begin, end)),
                    (*outer.image, slice(start + begin * step, start + (end - 1) * step + 1, step)),
                )

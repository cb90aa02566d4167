"""Tests of layouts that several planners share."""

from __future__ import annotations

from rushlight.backends.cpu.registry import is_float
from rushlight.backends.interface import Layout, Shape

LEAST_BANDED_CHANNELS = 12  # Fewer would leave too much of a band empty; see csrc/kernels/bands.h.


def contiguous_floats(*layouts: Layout | None) -> bool:
    """Whether all that are given are contiguous, and of one type that the kernels take."""
    given = [layout for layout in layouts if layout is not None]
    return is_float(given[0]) and all(each.dtype == given[0].dtype and each.is_contiguous for each in given)


def has_channels_last(layout: Layout) -> bool:
    """Whether it is dense, with its second dimension innermost."""

    def moved(values: Shape) -> Shape:
        return (values[0], *values[2:], values[1])

    return Layout(moved(layout.shape), moved(layout.strides), layout.dtype).is_contiguous

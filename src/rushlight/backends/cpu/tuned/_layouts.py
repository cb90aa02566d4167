"""Tests of layouts that several planners share."""

from __future__ import annotations

from rushlight.backends.cpu.registry import FLOATS
from rushlight.backends.interface import Layout


def contiguous_floats(*layouts: Layout | None) -> bool:
    """Whether all that are given are contiguous, and all float32 or all float64."""
    given = [layout for layout in layouts if layout is not None]
    return given[0].dtype in FLOATS and all(each.dtype == given[0].dtype and each.is_contiguous for each in given)

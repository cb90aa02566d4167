"""Planners for csrc/kernels/pooling.cpp."""

from __future__ import annotations

from functools import partial
from typing import Any

from rushlight.backends.cpu.registry import FLOATS, Library, tuned
from rushlight.backends.interface import Launch, Layout, Shape


def _plan_max(
    kernel: Any, values: Layout, places: Layout, kernel_size: Shape, stride: Shape, padding: Shape, dilation: Shape
) -> Launch | None:
    if values.dtype not in FLOATS or places.dtype.itemsize > 2:
        return None
    return Launch(partial(kernel, kernel_size, stride, padding, dilation))


@tuned()
def max_pool2d(library: Library, x: Layout, *, out: tuple[Layout, Layout], **window: Shape) -> Launch | None:
    values, places = out
    return _plan_max(library.max_pool2d, values, places, **window)


@tuned()
def max_pool2d_backward(
    library: Library, grad: Layout, places: Layout, *, out: Layout, **window: Shape
) -> Launch | None:
    return _plan_max(library.max_pool2d_backward, grad, places, **window)


def _plan_average(
    kernel: Any,
    values: Layout,
    kernel_size: Shape,
    stride: Shape,
    padding: Shape,
    scale: Shape,
    count_include_pad: bool,
    divisor: int | None,
) -> Launch | None:
    if values.dtype not in FLOATS:
        return None
    return Launch(partial(kernel, kernel_size, stride, padding, scale, count_include_pad, divisor or 0))


@tuned()
def avg_pool2d(library: Library, x: Layout, *, out: Layout, **window: Any) -> Launch | None:
    return _plan_average(library.avg_pool2d, x, **window)


@tuned()
def avg_pool2d_backward(library: Library, grad: Layout, *, out: Layout, **window: Any) -> Launch | None:
    return _plan_average(library.avg_pool2d_backward, grad, **window)

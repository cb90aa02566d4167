"""Planners for csrc/kernels/banded_pooling.cpp, and pooling.cpp for what that does not take."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from rushlight.backends.cpu.registry import FLOATS, Library, tuned
from rushlight.backends.cpu.tuned._layouts import LEAST_BANDED_CHANNELS, has_channels_last
from rushlight.backends.interface import Launch, Layout, Shape

_MOST_BANDED_REACH = 16  # Of a window or its stride. It keeps patches small, and a place in one byte.


def _banded_scratch(library: Library, backward: bool, full: Layout, pooled: Layout, *window: Shape) -> int:
    """0 if the banded kernels do not suit."""
    kernel_size, stride, _, dilation = window
    reach = max(*stride, *map(math.prod, zip(kernel_size, dilation, strict=True)))
    if full.shape[-3] < LEAST_BANDED_CHANNELS or reach > _MOST_BANDED_REACH:
        return 0
    return int(library.banded_pooling_scratch(*window, backward, full.dtype.itemsize, full.shape, pooled.shape))


def _plan_max(
    library: Library,
    name: str,
    full: Layout,
    pooled: Layout,
    places: Layout,
    kernel_size: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
) -> Launch | None:
    if full.dtype not in FLOATS or places.dtype.itemsize > 2:
        return None
    window = kernel_size, stride, padding, dilation
    scratch = _banded_scratch(library, "backward" in name, full, pooled, *window) if places.dtype.itemsize == 1 else 0
    return Launch(partial(getattr(library, f"banded_{name}" if scratch else name), *window), scratch)


@tuned()
def max_pool2d(library: Library, x: Layout, *, out: tuple[Layout, Layout], **window: Shape) -> Launch | None:
    values, places = out
    return _plan_max(library, "max_pool2d", x, values, places, **window)


@tuned()
def max_pool2d_backward(
    library: Library, grad: Layout, places: Layout, *, out: Layout, **window: Shape
) -> Launch | None:
    return _plan_max(library, "max_pool2d_backward", out, grad, places, **window)


def _plan_average(
    library: Library,
    name: str,
    full: Layout,
    pooled: Layout,
    kernel_size: Shape,
    stride: Shape,
    padding: Shape,
    scale: Shape,
    count_include_pad: bool,
    divisor: int | None,
) -> Launch | None:
    if full.dtype not in FLOATS:
        return None
    window, counting = (kernel_size, stride, padding), (count_include_pad, divisor or 0)
    if scale == (1, 1) and not has_channels_last(full):  # Channels that are last already need no patch.
        scratch = _banded_scratch(library, "backward" in name, full, pooled, *window, (1, 1))
        if scratch:
            return Launch(partial(getattr(library, f"banded_{name}"), *window, *counting), scratch)
    return Launch(partial(getattr(library, name), *window, scale, *counting))


@tuned()
def avg_pool2d(library: Library, x: Layout, *, out: Layout, **window: Any) -> Launch | None:
    return _plan_average(library, "avg_pool2d", x, out, **window)


@tuned()
def avg_pool2d_backward(library: Library, grad: Layout, *, out: Layout, **window: Any) -> Launch | None:
    return _plan_average(library, "avg_pool2d_backward", out, grad, **window)

"""Planners for csrc/kernels/convolution.cpp."""

from __future__ import annotations

from functools import partial
from typing import Any

from rushlight.backends.cpu.registry import FLOATS, Library, tuned
from rushlight.backends.interface import Launch, Layout, Shape


def _plan(
    library: Library,
    source: Layout,
    weight: Layout,
    target: Layout,
    *,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: int,
    transposed: bool = False,
    for_weight: bool = False,
) -> Launch | None:
    if source.dtype not in FLOATS or len(stride) > 2:
        return None
    window = stride, padding, dilation, groups
    shapes = source.shape, weight.shape, target.shape
    scratch = library.convolve_scratch(*window, transposed, for_weight, source.dtype.itemsize, *shapes)
    if not scratch:
        return None
    if for_weight:
        return Launch(partial(library.convolve_weight_gradient, *window), scratch)
    return Launch(partial(library.convolve, *window, transposed), scratch)


@tuned()
def convolution(
    library: Library, x: Layout, weight: Layout, bias: Layout | None, *, out: Layout, **window: Any
) -> Launch | None:
    return _plan(library, x, weight, out, **window)


@tuned()
def transposed_convolution(
    library: Library, x: Layout, weight: Layout, bias: Layout | None, *, out: Layout, **window: Any
) -> Launch | None:
    return _plan(library, x, weight, out, transposed=True, **window)


@tuned()
def convolution_weight_gradient(
    library: Library, x: Layout, grad: Layout, *, out: Layout, **window: Any
) -> Launch | None:
    return _plan(library, x, out, grad, for_weight=True, **window)

"""A convolution with one tap, no stride and no padding is a product of matrices, which needs no change of layout."""

from __future__ import annotations

import math
from typing import Any

from rushlight.backends.cpu.registry import Library
from rushlight.backends.cpu.tuned._layouts import has_channels_last
from rushlight.backends.cpu.tuned.product import product
from rushlight.backends.interface import Array, Launch, Layout

_LEAST_PIXELS = 128  # In a plane. Its pixels lie across the lanes of vectors, and fewer would leave too many empty.


def plan_one_tap(
    library: Library, source: Layout, weight: Layout, target: Layout, transposed: bool, for_weight: bool
) -> Launch | None:
    batch, _, *size = source.shape
    pixels = math.prod(size)
    filters = Layout(weight.shape[:2], weight.strides[:2], weight.dtype)

    def multiply(left: Layout, right: Layout, out: Layout, left_turns: bool, right_turns: bool) -> Launch | None:
        turns = {"transpose_left": left_turns, "transpose_right": right_turns}
        return product(library, left, right, None, **turns, alpha=1.0, beta=1.0, out=out)

    if has_channels_last(source) and has_channels_last(target):
        inputs, results = (
            Layout((batch * pixels, each.shape[1]), (each.shape[1], 1), each.dtype) for each in (source, target)
        )
        if for_weight:
            launch, arrange = multiply(results, inputs, filters, True, False), _rows_for_weight
        else:
            launch, arrange = multiply(inputs, filters, results, False, not transposed), _rows
    elif source.is_contiguous and target.is_contiguous and pixels >= _LEAST_PIXELS and not for_weight:
        inputs, results = (
            Layout((*each.shape[:2], pixels), (*each.strides[:2], 1), each.dtype) for each in (source, target)
        )
        launch, arrange = multiply(filters, inputs, results, transposed, False), _planes
    else:
        return None
    if launch is None:
        return None
    run = launch.run
    return launch._replace(run=lambda *arrays: run(*arrange(*arrays[:-1]), arrays[-1]))


def _filters(weight: Array) -> Array:
    return weight.reshape(weight.shape[:2])


def _pixel_rows(images: Array) -> Array:
    return images.transpose(0, *range(2, images.ndim), 1).reshape(-1, images.shape[1])


def _rows(*arrays: Any) -> tuple[Any, ...]:
    x, weight, bias, out = arrays
    return _pixel_rows(x), _filters(weight), bias, _pixel_rows(out)


def _rows_for_weight(*arrays: Any) -> tuple[Any, ...]:
    x, grad, out = arrays
    return _pixel_rows(grad), _pixel_rows(x), None, _filters(out)


def _planes(*arrays: Any) -> tuple[Any, ...]:
    x, weight, bias, out = arrays
    planes, results = (each.reshape(*each.shape[:2], -1) for each in (x, out))
    return _filters(weight), planes, None if bias is None else bias[:, None], results

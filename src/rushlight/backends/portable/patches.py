"""Copying each window of an image into a column, and summing columns back into an image."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rushlight.backends.interface import Array, Shape
from rushlight.backends.portable._windows import taps
from rushlight.backends.portable.registry import ArrayModule, kernel


def _matching_views(
    image: Array, columns: Array, *, windows: Shape, kernel_size: Shape, **window: Shape
) -> Iterator[tuple[Array, Array]]:
    by_tap = columns.reshape(*image.shape[:-2], kernel_size[0] * kernel_size[1], *windows)
    for tap in taps(image.shape, windows, kernel_size, **window):
        yield image[tap.image], by_tap[..., tap.number, :, :][tap.windows]


@kernel()
def im2col(xp: ArrayModule, x: Array, *, out: Array, **window: Any) -> None:
    out[...] = 0
    for pixels, entries in _matching_views(x, out, **window):
        entries[...] = pixels


@kernel()
def col2im(xp: ArrayModule, x: Array, *, out: Array, **window: Any) -> None:
    out[...] = 0
    for pixels, entries in _matching_views(out, x, **window):
        pixels += entries

"""Cumulative sums, products and extremes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.backends.interface import Array
from rushlight.backends.portable._lines import block_temporaries, bundles, kept_shape, wide_dtype, windows
from rushlight.backends.portable.registry import ArrayModule, kernel


def _scan(xp: ArrayModule, ufunc: Any, x: Array, dim: int, out: Array) -> None:
    """Accumulate in the widest dtype, carrying each line's last value from block to block. `out` may be `x`."""
    for (axis,), lines, results in bundles((dim,), x, out):
        first, last = ((*[slice(None)] * axis, end) for end in (slice(1), slice(-1, None)))
        carried = xp.empty(kept_shape(lines.shape, (axis,)), wide_dtype(x))
        for block, place in windows(lines.shape, (axis,)):
            piece = lines[block].astype(carried.dtype)
            if block[axis].start:
                ufunc(carried[place], piece[first], out=piece[first])
            if piece.shape[axis] > 1:
                ufunc.accumulate(piece, axis, out=piece)
            results[block], carried[place] = piece, piece[last]


def _running(ufunc: str) -> Callable[..., None]:
    return lambda xp, x, *, dim, out: _scan(xp, getattr(xp, ufunc), x, dim, out)


def _running_extreme(ufunc: str) -> Callable[..., None]:
    def run(xp: ArrayModule, x: Array, *, dim: int, out: tuple[Array, Array]) -> None:
        x, values, indices = xp.atleast_1d(x, *out)
        _scan(xp, getattr(xp, ufunc), x, dim, values)
        # Mark each element that takes the lead with its position, and carry the latest mark forward.
        for block, _ in windows(x.shape, ()):
            piece, start = x[block], block[dim].start
            positions = xp.arange(start, start + piece.shape[dim]).reshape(-1, *[1] * (x.ndim - 1 - dim))
            indices[block] = xp.where((piece == values[block]) | (piece != piece), positions, 0)
        _scan(xp, xp.maximum, indices, dim, indices)

    return run


for _name, _ufunc in (("cumsum", "add"), ("cumprod", "multiply"), ("logcumsumexp", "logaddexp")):
    kernel(name=_name, temporaries=block_temporaries)(_running(_ufunc))
for _name, _ufunc in (("cummax", "maximum"), ("cummin", "minimum")):
    kernel(name=_name, temporaries=block_temporaries)(_running_extreme(_ufunc))

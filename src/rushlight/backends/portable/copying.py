"""Kernels that move elements and compute nothing."""

from __future__ import annotations

from collections.abc import Callable

from rushlight.backends.interface import Array, Layout, Number, Shape
from rushlight.backends.portable.registry import ArrayModule, kernel

_CHUNK = 8192


@kernel()
def copy(xp: ArrayModule, x: Array, *, out: Array) -> None:
    xp.copyto(out, x, casting="unsafe")


@kernel()
def empty(xp: ArrayModule, *, out: Array) -> None:
    """Whatever `out` holds will do."""


@kernel()
def fill(xp: ArrayModule, value: Number, *, out: Array) -> None:
    out[...] = xp.asarray(value).astype(out.dtype)


@kernel()
def arange(xp: ArrayModule, start: Number, step: Number, *, out: Array) -> None:
    for first in range(0, len(out), _CHUNK):
        part = out[first : first + _CHUNK]
        part[:] = xp.arange(first, first + len(part)) * step + start


@kernel()
def cat(xp: ArrayModule, *parts: Array, dim: int, out: Array) -> None:
    xp.concatenate(parts, axis=dim, out=out)


@kernel()
def flip(xp: ArrayModule, x: Array, *, dims: Shape, out: Array) -> None:
    out[...] = xp.flip(x, dims)


def _mask_bytes(x: Layout, *, diagonal: int, out: Layout) -> int:
    rows, columns = x.shape[-2:]
    return rows * columns + 16 * (rows + columns)


def _keep_side(xp: ArrayModule, x: Array, diagonal: int, out: Array, is_blank: Callable[..., Array]) -> None:
    rows, columns = x.shape[-2:]
    diagonal = min(max(diagonal, -rows), columns)
    xp.copyto(out, x)
    xp.copyto(out, out.dtype.type(0), where=is_blank(xp.arange(columns), xp.arange(rows)[:, None] + diagonal))


@kernel(temporaries=_mask_bytes)
def tril(xp: ArrayModule, x: Array, *, diagonal: int, out: Array) -> None:
    _keep_side(xp, x, diagonal, out, xp.greater)


@kernel(temporaries=_mask_bytes)
def triu(xp: ArrayModule, x: Array, *, diagonal: int, out: Array) -> None:
    _keep_side(xp, x, diagonal, out, xp.less)

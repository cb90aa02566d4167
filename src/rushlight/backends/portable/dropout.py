"""Dropout, which is its own gradient."""

from __future__ import annotations

from rushlight.backends.interface import Array
from rushlight.backends.portable import philox
from rushlight.backends.portable.registry import ArrayModule, kernel

_CHUNK = 1 << 15


@kernel(temporaries=lambda x, key, p, out: 2 * philox.BYTES_PER_ELEMENT * min(x.numel, _CHUNK))
def dropout(xp: ArrayModule, x: Array, key: int, p: float, *, out: Array) -> None:
    dtype = xp.promote_types(x.dtype, xp.float32)
    for first in range(0, x.size, _CHUNK):
        count = min(_CHUNK, x.size - first)
        chunk = slice(first, first + count)
        out.flat[chunk] = x.flat[chunk] * philox.dropout_factors(xp, key, p, first, count, dtype)

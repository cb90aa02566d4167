"""Dropout masks from Philox4x32-10: the same as those of csrc/kernels/philox.h, which explains the layout."""

from __future__ import annotations

from numpy.typing import DTypeLike

from rushlight.backends.interface import Array
from rushlight.backends.portable.registry import ArrayModule

BYTES_PER_ELEMENT = 32  # Bounds what `dropout_factors` allocates, its result included.

_COUNTERS = 16
_BLOCK = 4 * _COUNTERS
_LOW_HALF = 2**32 - 1


def random_words(xp: ArrayModule, key: int, first: int, count: int) -> Array:
    """The 32 random bits of each of the `count` elements whose indices start at `first`."""
    start, stop = first // _BLOCK, (first + count + _BLOCK - 1) // _BLOCK
    c0 = xp.arange(start * _COUNTERS, stop * _COUNTERS, dtype=xp.uint64)
    c0, c1, c2, c3 = c0 & _LOW_HALF, c0 >> 32, xp.zeros_like(c0), xp.zeros_like(c0)
    key_low, key_high = key & _LOW_HALF, key >> 32
    for _ in range(10):
        c0 *= 0xD2511F53
        c2 *= 0xCD9E8D57
        c0, c1, c2, c3 = (c2 >> 32) ^ c1 ^ key_low, c2 & _LOW_HALF, (c0 >> 32) ^ c3 ^ key_high, c0 & _LOW_HALF
        key_low, key_high = (key_low + 0x9E3779B9) & _LOW_HALF, (key_high + 0xBB67AE85) & _LOW_HALF
    words: Array = xp.stack([c.astype(xp.uint32).reshape(-1, _COUNTERS) for c in (c0, c1, c2, c3)], axis=1)
    return words.reshape(-1)[first % _BLOCK :][:count]


def dropout_rule(p: float) -> tuple[int, float]:
    """The least random word that keeps its element, and the factor for those that are kept."""
    return min(int(p * 2**32), _LOW_HALF), 1 / (1 - p) if p < 1 else 0.0


def dropout_factors(xp: ArrayModule, key: int, p: float, first: int, count: int, dtype: DTypeLike) -> Array:
    """What dropout multiplies those elements by: 0 with probability `p`, and otherwise 1 / (1 - p)."""
    threshold, scale = dropout_rule(p)
    factors: Array = (random_words(xp, key, first, count) >= threshold).astype(dtype)
    factors *= scale
    return factors

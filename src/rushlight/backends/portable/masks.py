"""Masks of one bit for each element, as ops/relu_masks.py describes them."""

from __future__ import annotations

from rushlight.backends.interface import Array
from rushlight.backends.portable.registry import ArrayModule, kernel


def _runs(elements: Array, words: int) -> list[Array]:
    """The elements that each bit stands for."""
    return [elements[start : start + words] for start in range(0, len(elements), words)]


@kernel(temporaries=lambda x, *, out: 3 * out.nbytes)
def pack_mask(xp: ArrayModule, x: Array, *, out: Array) -> None:
    out[...] = 0
    for bit, run in enumerate(_runs(x, len(out))):
        out[: len(run)] |= (~(run <= 0)).astype(out.dtype) << bit


@kernel(temporaries=lambda mask, *, out: 2 * mask.nbytes)
def unpack_mask(xp: ArrayModule, mask: Array, *, out: Array) -> None:
    for bit, run in enumerate(_runs(out, len(mask))):
        run[...] = (mask[: len(run)] >> bit) & 1

"""Masks of one bit for each element, as ops/relu_masks.py describes them."""

from __future__ import annotations

from rushlight.backends.interface import Array
from rushlight.backends.portable.registry import ArrayModule, kernel


def _runs(dense: Array, words: int) -> list[Array]:
    """Views of the elements that each bit stands for."""
    elements = dense.ravel("K")
    return [elements[start : start + words] for start in range(0, len(elements), words)]


@kernel(temporaries=lambda x, *, out: 3 * out.nbytes)
def pack_mask(xp: ArrayModule, x: Array, *, out: Array) -> None:
    out[...] = 0
    for bit, run in enumerate(_runs(x, len(out))):
        out[: len(run)] |= (~(run <= 0)).astype(out.dtype) << bit


@kernel(temporaries=lambda x, mask, *, out: mask.numel * (8 + out.dtype.itemsize))
def apply_mask(xp: ArrayModule, x: Array, mask: Array, *, out: Array) -> None:
    for bit, (given, run) in enumerate(zip(_runs(x, len(mask)), _runs(out, len(mask)), strict=True)):
        run[...] = xp.where((mask[: len(run)] >> bit) & 1, given, xp.zeros((), x.dtype))

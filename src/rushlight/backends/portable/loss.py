"""Losses that compare element with element."""

from __future__ import annotations

from typing import Any

from rushlight.backends.interface import Array
from rushlight.backends.portable._blockwise import pointwise
from rushlight.backends.portable.registry import ArrayModule, kernel

_LEAST_LOGARITHM = -100  # Keeps the loss finite at probabilities of 0 and 1, as in PyTorch.


@pointwise(temporaries=5)
def smooth_l1(xp: ArrayModule, x: Any, beta: float) -> Any:
    size = xp.abs(x)
    return xp.where(size < beta, 0.5 * size * size / beta, size - 0.5 * beta)


@kernel(temporaries=3)
def binary_cross_entropy(xp: ArrayModule, x: Array, target: Array, *, out: Array) -> None:
    check_probabilities(x, target)
    unchecked_binary_cross_entropy(xp, x, target, out)


def check_probabilities(x: Array, target: Array) -> None:
    for role, values in (("input", x), ("target", target)):
        if not 0 <= values.min() <= values.max() <= 1:
            raise RuntimeError(
                f"binary_cross_entropy: all elements of {role} should be between 0 and 1, "
                f"but they range from {values.min()} to {values.max()}"
            )


def unchecked_binary_cross_entropy(xp: ArrayModule, x: Array, target: Array, out: Array) -> None:
    out[...] = xp.maximum(xp.log1p(-x), _LEAST_LOGARITHM) * (target - 1)
    out -= xp.maximum(xp.log(x), _LEAST_LOGARITHM) * target

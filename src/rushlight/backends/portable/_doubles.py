"""For kernels that reduce along lines. They work in float64, because NumPy sums most axes one element at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.backends.interface import Layout


def doubles(copies: float) -> Callable[..., int]:
    """Declare temporaries of `copies` float64 arrays as large as the largest operand."""

    def temporaries(*operands: object, **parameters: Any) -> int:
        return int(copies * 8 * max(operand.numel for operand in operands if isinstance(operand, Layout)))

    return temporaries

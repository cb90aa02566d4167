"""Matrix products."""

from __future__ import annotations

from typing import Any

from rushlight.backends.interface import Array, Layout, Number
from rushlight.backends.portable._half import working_dtype
from rushlight.backends.portable.registry import ArrayModule, kernel


def _temporaries(left: Layout, right: Layout, addend: Layout | None, *, out: Layout, **_: Any) -> int:
    # NumPy copies a matrix whose strides BLAS cannot take.
    return (left.numel + right.numel + 2 * out.numel) * working_dtype(out.dtype).itemsize


@kernel(temporaries=_temporaries)
def product(
    xp: ArrayModule,
    left: Array,
    right: Array,
    addend: Array | None,
    *,
    transpose_left: bool,
    transpose_right: bool,
    alpha: Number,
    beta: Number,
    out: Array,
) -> None:
    dtype = working_dtype(out.dtype)
    left = left.swapaxes(-1, -2) if transpose_left else left
    right = right.swapaxes(-1, -2) if transpose_right and right.ndim > 1 else right
    result = out if dtype == out.dtype and addend is None else xp.empty(out.shape, dtype)  # The addend may be `out`.
    xp.matmul(left.astype(dtype, copy=False), right.astype(dtype, copy=False), out=result)
    if alpha != 1:
        result *= alpha
    if addend is not None and beta != 0:  # With a beta of 0, not even a NaN in the addend counts.
        result += addend if beta == 1 else xp.multiply(addend, beta, dtype=dtype)
    if result is not out:
        out[...] = result

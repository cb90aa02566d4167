"""Plans csrc/kernels/product.cpp."""

from __future__ import annotations

from functools import partial

from rushlight.backends.cpu.registry import MAX_DIMS, Library, is_float, tuned
from rushlight.backends.interface import Launch, Layout


@tuned(bfloat16=True)
def product(
    library: Library,
    left: Layout,
    right: Layout,
    addend: Layout | None,
    *,
    transpose_left: bool,
    transpose_right: bool,
    alpha: float,
    beta: float,
    out: Layout,
) -> Launch | None:
    if not is_float(out) or out.ndim == MAX_DIMS:  # A vector's missing dimension needs a place.
        return None
    cols, depth = out.shape[-1] if right.ndim > 1 else 1, left.shape[-2 if transpose_left else -1]
    scratch = library.product_scratch(out.numel, max(out.numel // cols, cols), depth, out.dtype.itemsize)
    return Launch(partial(library.product, transpose_left, transpose_right, alpha, beta), scratch)

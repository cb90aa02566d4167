"""Plans for csrc/kernels/optimizer.cpp."""

from __future__ import annotations

import functools

from rushlight.backends.cpu.registry import FLOATS, Library, is_float, tuned
from rushlight.backends.interface import Launch, Layout


def _run_as_flat(*layouts: Layout) -> bool:
    """Whether the arrays are floats that lie in memory in the same order, with no gaps."""
    first = layouts[0]
    order = sorted(range(first.ndim), key=first.strides.__getitem__, reverse=True)
    shape = tuple(first.shape[dim] for dim in order)
    return is_float(first) and all(
        layout.dtype == first.dtype
        and Layout(shape, tuple(layout.strides[dim] for dim in order), layout.dtype).is_contiguous
        for layout in layouts
    )


@tuned(bfloat16=True)
def sgd_update(library: Library, grad: Layout, *numbers: type, maximize: bool, out: Layout) -> Launch | None:
    return Launch(functools.partial(library.sgd_update, maximize)) if _run_as_flat(grad, out) else None


@tuned(bfloat16=True)
def momentum_update(
    library: Library, grad: Layout, *numbers: type, maximize: bool, nesterov: bool, out: tuple[Layout, Layout]
) -> Launch | None:
    return Launch(functools.partial(library.momentum_update, maximize, nesterov)) if _run_as_flat(grad, *out) else None


@tuned(bfloat16=True)
def adam_update(
    library: Library,
    grad: Layout,
    *numbers: type,
    maximize: bool,
    decoupled: bool,
    amsgrad: bool,
    out: tuple[Layout, ...],
) -> Launch | None:
    step, *targets = out
    if step.dtype not in FLOATS or not _run_as_flat(grad, *targets):
        return None
    return Launch(functools.partial(library.amsgrad_update if amsgrad else library.adam_update, maximize, decoupled))

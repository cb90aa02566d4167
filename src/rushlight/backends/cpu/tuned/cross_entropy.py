"""Plans csrc/kernels/cross_entropy.cpp."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from rushlight.backends.cpu.registry import Library, is_float, tuned
from rushlight.backends.interface import Launch, Layout

_REDUCTIONS = ("none", "mean", "sum")  # As the kernel numbers them.


def _launch(
    kernel: Callable[..., None],
    like_logits: tuple[Layout, ...],
    others: tuple[Layout | None, ...],
    *,
    reduction: str,
    ignore_index: int,
    smoothing: float,
) -> Launch | None:
    by_rows = all(each.shape[1] == 1 or each.strides[1] == 1 for each in like_logits)
    contiguous = others if by_rows else (*others, *like_logits)
    if is_float(like_logits[0]) and all(each is None or each.is_contiguous for each in contiguous):
        return Launch(partial(kernel, _REDUCTIONS.index(reduction), ignore_index, smoothing))
    return None


@tuned(bfloat16=True)
def cross_entropy(
    library: Library, x: Layout, target: Layout, weight: Layout | None, *, out: tuple[Layout, ...], **parameters: Any
) -> Launch | None:
    return _launch(library.cross_entropy, (x,), (target, weight, *out), **parameters)


@tuned(bfloat16=True)
def cross_entropy_backward(
    library: Library, grad: Layout, x: Layout, *others: Layout | None, out: Layout, **parameters: Any
) -> Launch | None:
    return _launch(library.cross_entropy_backward, (x, out), (grad, *others), **parameters)

"""Padding with a tensor's own elements."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.backends.interface import Number
from rushlight.core import formats
from rushlight.core.checks import as_ints, tensor_spec
from rushlight.core.tensor import Tensor
from rushlight.ops import rearranging
from rushlight.ops.joining import cat


def _crop(x: Tensor, dim: int, before: int, after: int) -> Tensor:
    if before >= 0 and after >= 0:
        return x
    return x.narrow(dim, max(-before, 0), x.shape[dim] + min(before, 0) + min(after, 0))


def _margins(x: Tensor, mode: str, dim: int, before: int, after: int) -> tuple[Tensor, Tensor]:
    size = x.shape[dim]
    if mode == "replicate":
        first, last = ((*x.shape[:dim], count, *x.shape[dim + 1 :]) for count in (before, after))
        return x.narrow(dim, 0, 1).expand(first), x.narrow(dim, size - 1, 1).expand(last)
    most = size if mode == "circular" else size - 1
    if max(before, after) > most:
        raise RuntimeError(
            f"pad: the mode {mode!r} can add at most {most} elements to dimension {dim} of shape {tuple(x.shape)}, "
            f"but got the padding ({before}, {after})"
        )
    if mode == "circular":
        return x.narrow(dim, size - before, before), x.narrow(dim, 0, after)
    return x.narrow(dim, 1, before).flip(dim), x.narrow(dim, most - after, after).flip(dim)


def _widen(x: Tensor, mode: str, dim: int, before: int, after: int) -> Tensor:
    if x.shape[dim] + before + after < 0:
        raise RuntimeError(
            f"pad: ({before}, {after}) crops more than there is in dimension {dim} of shape {tuple(x.shape)}"
        )
    # A circle closes over what is left after cropping, while a mirror still sees the whole.
    if mode == "circular":
        x, before, after = _crop(x, dim, before, after), max(before, 0), max(after, 0)
    if before > 0 or after > 0:
        first, last = _margins(x, mode, dim, max(before, 0), max(after, 0))
        x = cat([first, x, last], dim)
    return _crop(x, dim, before, after)


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: Number | None = None) -> Tensor:
    """Widen the last dimensions by (before, after) pairs, innermost first. A negative amount crops."""
    if mode == "constant":
        return rearranging.constant_pad_nd(input, pad, value=value)
    x, amounts = tensor_spec("pad", input), as_ints("pad", pad)
    dims = len(amounts) // 2
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(f"pad: mode must be 'constant', 'reflect', 'replicate' or 'circular', not {mode!r}")
    if value:
        raise RuntimeError(f"pad: the mode {mode!r} takes no value, but got {value}")
    if len(amounts) % 2 or dims > x.ndim:
        raise RuntimeError(f"pad: needs at most one pair for each dimension of shape {x.shape}, but got {amounts}")
    if dims not in (1, 2, 3) or x.ndim - dims not in (1, 2):
        raise NotImplementedError(
            f"pad: the mode {mode!r} pads 1 to 3 dimensions after the channels and any batch, "
            f"but got {amounts} for shape {x.shape}"
        )
    if 0 in x.shape[-dims:]:
        raise RuntimeError(f"pad: the mode {mode!r} cannot pad an empty dimension, but got shape {x.shape}")
    result = input
    for dim, before, after in zip(range(x.ndim - 1, -1, -1), amounts[::2], amounts[1::2], strict=False):
        result = _widen(result, mode, dim, before, after)
    keeps_layout = mode != "circular" and x.ndim == dims + 2
    layout = formats.suggested_format(x) if keeps_layout else formats.contiguous_format
    return result.contiguous(layout) if min(amounts) >= 0 < max(amounts) else result.clone(memory_format=layout)

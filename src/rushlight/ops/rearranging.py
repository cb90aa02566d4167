"""Copies whose elements are moved, repeated or blanked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.backends.interface import Number, Shape
from rushlight.core.checks import as_int, as_ints, tensor_spec, wrap_dim, wrap_dims
from rushlight.core.dispatch import apply, apply_inplace, consume
from rushlight.core.formats import contiguous_format
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.joining import cat


@primitive
class Flip(Op):
    dims: Shape

    def infer(self, x: Spec) -> Spec:
        return x.like()

    def grad_x(self, grad: Tensor) -> Tensor:
        return apply(self, grad)


@primitive
class Tril(Op):
    diagonal: int

    def infer(self, x: Spec) -> Spec:
        if x.ndim < 2:
            raise RuntimeError(f"{self.kernel}: input tensor must have at least 2 dimensions, but has shape {x.shape}")
        return x.new()

    def grad_x(self, grad: Tensor) -> Tensor:
        return consume(self, grad)


@primitive
class Triu(Tril):
    pass


def flip(input: Tensor, *axes: Any, dims: Sequence[int] | None = None) -> Tensor:
    ndim = tensor_spec("flip", input).ndim
    chosen = wrap_dims("flip", as_ints("flip", axes if dims is None else dims), ndim)
    return apply(Flip(chosen if ndim else ()), input)


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    return apply(Tril(as_int("tril", diagonal)), input)


def tril_(input: Tensor, diagonal: int = 0) -> Tensor:
    return apply_inplace(Tril(as_int("tril_", diagonal)), input)


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    return apply(Triu(as_int("triu", diagonal)), input)


def triu_(input: Tensor, diagonal: int = 0) -> Tensor:
    return apply_inplace(Triu(as_int("triu_", diagonal)), input)


def repeat(input: Tensor, *repeats: Any) -> Tensor:
    counts, shape = as_ints("repeat", repeats), input._spec.shape
    if len(counts) < len(shape) or min(counts, default=0) < 0:
        raise RuntimeError(f"repeat: needs a non-negative count for each dimension of shape {shape}, not {counts}")
    shape = (1,) * (len(counts) - len(shape)) + shape
    spaced = input.reshape([n for size in shape for n in (1, size)])
    tiles = spaced.expand([n for pair in zip(counts, shape, strict=True) for n in pair])
    return _as_own(tiles, [count * size for count, size in zip(counts, shape, strict=True)])


def tile(input: Tensor, *dims: Any) -> Tensor:
    counts = as_ints("tile", dims)
    return repeat(input, (1,) * (tensor_spec("tile", input).ndim - len(counts)) + counts)


def _as_own(tiles: Tensor, shape: Sequence[int]) -> Tensor:
    result = tiles.clone(memory_format=contiguous_format).view(shape)
    result._base = None  # Nothing else can reach the copy.
    return result


def roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Tensor:
    if dims is None:
        return _as_own(roll(input.reshape(-1), shifts, 0), input.shape)
    steps, axes = as_ints("roll", [shifts]), as_ints("roll", [dims])
    if not steps or len(steps) != len(axes):
        raise RuntimeError(f"roll: shifts and dimensions must align, but got shifts {steps} and dims {axes}")
    for step, dim in zip(steps, axes, strict=True):
        size = input.size(wrap_dim("roll", dim, input.ndim))
        moved = step % max(size, 1)
        input = cat(input.split([size - moved, moved], dim)[::-1], dim)
    return input


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: Number | None = None) -> Tensor:
    """Widen the last dimensions by (before, after) pairs, innermost first. A negative amount crops."""
    shape, amounts = list(tensor_spec("pad", input).shape), as_ints("pad", pad)
    if mode != "constant":
        raise NotImplementedError(f"pad: Rushlight has only the mode 'constant', not {mode!r}")
    if len(amounts) % 2 or len(amounts) > 2 * len(shape):
        raise RuntimeError(f"pad: needs at most one pair for each dimension of shape {shape}, but got {amounts}")
    pairs = list(zip(range(-1, -len(shape) - 1, -1), amounts[::2], amounts[1::2], strict=False))
    for dim, before, after in pairs:
        shape[dim] += before + after
        if before < 0 or after < 0:
            input = input.narrow(dim, max(-before, 0), input.size(dim) + min(before, 0) + min(after, 0))
    inside = result = input.new_full(shape, value or 0)
    for dim, before, _ in pairs:
        inside = inside.narrow(dim, max(before, 0), input.size(dim))
    inside.copy_(input)
    return result

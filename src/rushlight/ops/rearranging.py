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
from rushlight.ops.destination import deliver
from rushlight.ops.joining import cat
from rushlight.ops.spellings import ints_argument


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
    chosen = wrap_dims("flip", ints_argument("flip", axes, dims), ndim)
    return apply(Flip(chosen if ndim else ()), input)


def _flip_existing(name: str, input: Tensor, dim: int) -> Tensor:
    if tensor_spec(name, input).ndim <= dim:
        raise RuntimeError(f"{name}: Input must be >= {dim + 1}-d, but has shape {input._spec.shape}")
    return flip(input, dim)


def flipud(input: Tensor) -> Tensor:
    return _flip_existing("flipud", input, 0)


def fliplr(input: Tensor) -> Tensor:
    return _flip_existing("fliplr", input, 1)


def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    ndim, plane, turns = tensor_spec("rot90", input).ndim, as_ints("rot90", dims), as_int("rot90", k) % 4
    if len(plane) != 2 or len({dim % ndim for dim in plane if -ndim <= dim < ndim}) != 2:
        raise RuntimeError(f"rot90: expected two different dims of shape {input._spec.shape}, but got {plane}")
    if turns % 2:
        return flip(input, plane[turns == 1]).transpose_(*plane)
    return flip(input, plane) if turns else input.clone(memory_format=contiguous_format)


def tril(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    return deliver("tril", apply(Tril(as_int("tril", diagonal)), input), out)


def tril_(input: Tensor, diagonal: int = 0) -> Tensor:
    return apply_inplace(Tril(as_int("tril_", diagonal)), input)


def triu(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    return deliver("triu", apply(Triu(as_int("triu", diagonal)), input), out)


def triu_(input: Tensor, diagonal: int = 0) -> Tensor:
    return apply_inplace(Triu(as_int("triu_", diagonal)), input)


def repeat(input: Tensor, *times: Any, repeats: Sequence[int] | None = None) -> Tensor:
    counts, shape = ints_argument("repeat", times, repeats), input._spec.shape
    if len(counts) < len(shape) or min(counts, default=0) < 0:
        raise RuntimeError(f"repeat: needs a non-negative count for each dimension of shape {shape}, not {counts}")
    shape = (1,) * (len(counts) - len(shape)) + shape
    spaced = input.reshape([n for size in shape for n in (1, size)])
    tiles = spaced.expand([n for pair in zip(counts, shape, strict=True) for n in pair])
    return as_own(tiles, [count * size for count, size in zip(counts, shape, strict=True)])


def tile(input: Tensor, *times: Any, dims: Sequence[int] | None = None) -> Tensor:
    counts = ints_argument("tile", times, dims)
    return repeat(input, (1,) * (tensor_spec("tile", input).ndim - len(counts)) + counts)


def as_own(tiles: Tensor, shape: Sequence[int]) -> Tensor:
    """A contiguous copy in another shape, which is no view."""
    result = tiles.clone(memory_format=contiguous_format).view(shape)
    result._base = None  # Nothing else can reach the copy.
    return result


def roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Tensor:
    tensor_spec("roll", input)
    if dims in (None, (), []):
        return as_own(roll(input.reshape(-1), shifts, 0), input.shape)
    steps, axes = as_ints("roll", [shifts]), as_ints("roll", [dims])
    if not steps or len(steps) != len(axes):
        raise RuntimeError(f"roll: shifts and dimensions must align, but got shifts {steps} and dims {axes}")
    for step, dim in zip(steps, axes, strict=True):
        size = input.size(wrap_dim("roll", dim, input.ndim))
        moved = step % max(size, 1)
        input = cat(input.split([size - moved, moved], dim)[::-1], dim)
    return input


def constant_pad_nd(input: Tensor, pad: Sequence[int], value: Number | None = 0) -> Tensor:
    """Widen the last dimensions by (before, after) pairs, innermost first. A negative amount crops."""
    shape, amounts = tensor_spec("pad", input).shape, as_ints("pad", pad)
    if len(amounts) % 2 or len(amounts) > 2 * len(shape):
        raise RuntimeError(f"pad: needs at most one pair for each dimension of shape {shape}, but got {amounts}")
    pairs = list(zip(range(-1, -len(shape) - 1, -1), amounts[::2], amounts[1::2], strict=False))
    for dim, before, after in pairs:
        if before < 0 or after < 0:
            input = input.narrow(dim, max(-before, 0), input.size(dim) + min(before, 0) + min(after, 0))
    # The gradient of a concatenation is a view.
    result, blank = input, input.new_full((), value or 0)
    for dim, before, after in pairs:
        if before > 0 or after > 0:
            first, last = (
                [blank.expand(result._spec.with_size(dim % len(shape), count).shape)] if count > 0 else []
                for count in (before, after)
            )
            result = cat([*first, result, *last], dim)
    return input.clone() if result is input else result.contiguous()

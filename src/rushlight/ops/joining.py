"""Cutting tensors into parts, and putting parts together."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from rushlight.backends.interface import Shape
from rushlight.core import dtypes, formats
from rushlight.core.checks import as_int, as_ints, tensor_spec, wrap_dim
from rushlight.core.dispatch import apply, apply_views
from rushlight.core.op import Op, ViewOp, primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.copying import cast
from rushlight.ops.destination import deliver
from rushlight.ops.spellings import numpy_spellings
from rushlight.ops.views import Select, Slice, Views, unsqueeze


@primitive
class Cat(Op):
    dim: int

    def infer(self, *parts: Spec) -> Spec:
        first, dim = parts[0], self.dim
        for number, part in enumerate(parts):
            if part.ndim != first.ndim or part.with_size(dim, 0).shape != first.with_size(dim, 0).shape:
                raise RuntimeError(
                    f"cat: Sizes of tensors must match except in dimension {dim}, but tensor 0 has shape "
                    f"{first.shape} and tensor {number} has shape {part.shape}"
                )
        joined = first.with_size(dim, sum(part.shape[dim] for part in parts))
        suggested = set(map(formats.suggested_format, parts))
        return formats.formatted(joined, suggested.pop()) if len(suggested) == 1 else joined

    def backward(self, grad: Tensor, specs: Sequence[Spec]) -> tuple[Tensor, ...]:
        return apply_views(Split(self.dim, tuple([spec.shape[self.dim] for spec in specs])), grad)


@primitive
class Stack(Cat):
    kernel = "cat"


@primitive
class Split(ViewOp):
    dim: int
    sizes: Shape
    differentiable = None

    def infer(self, x: Spec) -> Views:
        if min(self.sizes, default=0) < 0 or sum(self.sizes) != x.shape[self.dim]:
            raise RuntimeError(
                f"split: sizes must be non-negative and sum exactly to {x.shape[self.dim]}, the size of dimension "
                f"{self.dim}, but got {list(self.sizes)}"
            )
        bounds = itertools.pairwise(itertools.accumulate(self.sizes, initial=0))
        return [Slice(self.dim, start, stop).infer(x)[0] for start, stop in bounds]

    def grad_x(self, grads: Sequence[Tensor | None], x_spec: Spec) -> Tensor:
        return apply(Cat(self.dim), *_or_zeros(grads, lambda part: x_spec.with_size(self.dim, self.sizes[part]).shape))


@primitive
class Unbind(ViewOp):
    dim: int
    differentiable = None

    def infer(self, x: Spec) -> Views:
        return [Select(self.dim, index).infer(x)[0] for index in range(x.shape[self.dim])]

    def grad_x(self, grads: Sequence[Tensor | None], out_spec: Spec) -> Tensor:
        return stack(_or_zeros(grads, lambda part: out_spec.shape), self.dim)


def _or_zeros(grads: Sequence[Tensor | None], shape_of: Callable[[int], Shape]) -> list[Tensor]:
    given = [grad for grad in grads if grad is not None]
    if len(given) == len(grads):
        return given
    zero = given[0].new_zeros(())
    return [zero.expand(shape_of(part)) if grad is None else grad for part, grad in enumerate(grads)]


@numpy_spellings
def cat(tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None) -> Tensor:
    parts, model, any_hollow = promoted("cat", tensors), None, False
    for part in parts:
        if not part._spec.ndim:
            raise RuntimeError("cat: a zero-dimensional tensor cannot be concatenated. Use stack instead")
        if part._spec.shape == (0,):  # PyTorch lets this join anything.
            any_hollow = True
        else:
            model = model or part._spec
    op = Cat(0 if model is None else wrap_dim("cat", dim, model.ndim))
    if model is not None and any_hollow:
        parts = [part.view(model.with_size(op.dim, 0).shape) if part._spec.shape == (0,) else part for part in parts]
    return deliver("cat", apply(op, *parts), out)


@numpy_spellings
def stack(tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None) -> Tensor:
    parts = promoted("stack", tensors)
    shape = parts[0]._spec.shape
    for number, part in enumerate(parts):
        if part._spec.shape != shape:
            raise RuntimeError(
                f"stack expects each tensor to be equal size, but got {list(shape)} at entry 0 and "
                f"{list(part._spec.shape)} at entry {number}"
            )
    dim = wrap_dim("stack", dim, len(shape) + 1)
    return deliver("stack", apply(Stack(dim), *(unsqueeze(part, dim) for part in parts)), out)


def promoted(name: str, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    if not isinstance(tensors, list | tuple):
        raise TypeError(f"{name}: expected a tuple or list of tensors, not {type(tensors).__name__}")
    if not tensors:
        raise (ValueError if name == "cat" else RuntimeError)(f"{name}: expected a non-empty list of Tensors")
    first = tensor_spec(name, tensors[0]).dtype
    for tensor in tensors:
        if not isinstance(tensor, Tensor) or tensor._spec.dtype is not first:
            break
    else:
        return tensors
    dtype = functools.reduce(dtypes.promote_types, [tensor_spec(name, tensor).dtype for tensor in tensors])
    return [cast(tensor, dtype) for tensor in tensors]


def dim_and_size(name: str, input: Tensor, dim: int) -> tuple[int, int]:
    shape = tensor_spec(name, input).shape
    if not shape:
        raise (IndexError if name == "unbind" else RuntimeError)(f"{name} expects at least a 1-dimensional tensor")
    dim = wrap_dim(name, dim, len(shape))
    return dim, shape[dim]


@numpy_spellings
def split(
    tensor: Tensor, split_size_or_sections: Any = None, dim: int = 0, *, split_size: Any = None
) -> tuple[Tensor, ...]:
    """The function names its second parameter in one way, and the method in another."""
    if (split_size_or_sections is None) == (split_size is None):
        raise TypeError("split: needs one size for the parts, or one list of their sizes")
    sizes = split_size_or_sections if split_size is None else split_size
    dim, size = dim_and_size("split", tensor, dim)
    if isinstance(sizes, list | tuple):
        return apply_views(Split(dim, as_ints("split", sizes)), tensor)
    each = as_int("split", sizes)
    if each < 0 or (size and not each):
        raise RuntimeError(f"split: cannot cut a dimension of size {size} into parts of size {each}")
    return _split_evenly(tensor, dim, size, each)


def _split_evenly(tensor: Tensor, dim: int, size: int, each: int) -> tuple[Tensor, ...]:
    whole, rest = divmod(size, each or 1)
    return apply_views(Split(dim, (each,) * whole + (rest,) * (rest > 0 or not size)), tensor)


@numpy_spellings
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    return split(input, as_ints("split_with_sizes", split_sizes), dim)


@numpy_spellings
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    dim, size = dim_and_size("chunk", input, dim)
    if as_int("chunk", chunks) <= 0:
        raise RuntimeError(f"chunk expects `chunks` to be greater than 0, got: {chunks}")
    return _split_evenly(input, dim, size, math.ceil(size / chunks)) if size else split(input, [0] * chunks, dim)


@numpy_spellings
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    dim, size = dim_and_size("unbind", input, dim)
    return apply_views(Unbind(dim), input) if size else ()

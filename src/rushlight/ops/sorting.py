"""Ordering elements along a dimension."""

from __future__ import annotations

from rushlight.core import dtypes
from rushlight.core.checks import as_int, tensor_spec, wrap_dim
from rushlight.core.dispatch import apply
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.creation import empty_like
from rushlight.ops.destination import Outs, deliver, deliver_each
from rushlight.ops.extrema import ValuesAndIndices
from rushlight.ops.indexing import gather
from rushlight.ops.spellings import numpy_spellings


def require_ordered(name: str, x: Spec) -> None:
    if x.dtype.is_complex:
        raise RuntimeError(f"{name}: does not support complex dtypes, which have no order, but got {x.dtype}")


@primitive
class Argsort(Op):
    """The places of the first `count` elements in order. It is always stable, and NaN is the largest value."""

    dim: int
    descending: bool
    count: int

    def infer(self, x: Spec) -> Spec:
        require_ordered("sort", x)
        return x.with_size(self.dim, self.count).new(dtype=dtypes.int64)


def _order(name: str, input: Tensor, dim: int, descending: bool, count: int | None = None) -> Tensor:
    shape = tensor_spec(name, input).shape
    dim = wrap_dim(name, dim, len(shape))
    size = shape[dim] if shape else 1
    if count is not None and not 0 <= count <= size:
        raise RuntimeError(f"{name}: selected index k out of range: k is {count}, and dimension {dim} has size {size}")
    if not shape:
        return input.new_zeros((), dtype=dtypes.int64)
    return apply(Argsort(dim, bool(descending), size if count is None else count), input)


def _laid_like(input: Tensor, result: Tensor) -> Tensor:
    return result if input._spec.is_contiguous else empty_like(input, dtype=result.dtype).copy_(result)


@numpy_spellings
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    return _laid_like(input, _order("sort", input, dim, descending))


@numpy_spellings
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False, out: Outs = None
) -> ValuesAndIndices:
    indices = argsort(input, dim, descending)
    return deliver_each("sort", ValuesAndIndices(_laid_like(input, gather(input, dim, indices)), indices), out)


def msort(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return deliver("msort", sort(input, 0).values, out)


@numpy_spellings
def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True, *, out: Outs = None
) -> ValuesAndIndices:
    indices = _order("topk", input, dim, largest, as_int("topk", k))
    return deliver_each("topk", ValuesAndIndices(gather(input, dim, indices), indices), out)

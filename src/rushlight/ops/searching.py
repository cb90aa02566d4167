"""Finding values in sorted sequences, and the distinct values of any tensor."""

from __future__ import annotations

from typing import Any

from rushlight.backends.interface import Number
from rushlight.core import dtypes
from rushlight.core.checks import tensor_spec, wrap_dim
from rushlight.core.dispatch import apply
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.destination import deliver
from rushlight.ops.indexing import gather, index_select, positions_of, require_long
from rushlight.ops.joining import cat
from rushlight.ops.promotion import result_type
from rushlight.ops.sorting import argsort, require_ordered
from rushlight.ops.spellings import numpy_spellings


@primitive
class Searchsorted(Op):
    right: bool

    def infer(self, sequence: Spec, values: Spec) -> Spec:
        require_ordered("searchsorted", sequence)
        if not sequence.ndim or (sequence.ndim > 1 and sequence.shape[:-1] != values.shape[:-1]):
            raise RuntimeError(
                "searchsorted: boundaries tensor should be 1 dimension, or match the values in all dimensions but "
                f"the last, but the shapes are {sequence.shape} and {values.shape}"
            )
        return values.new(dtype=dtypes.int64)


@primitive
class Lexsort(Op):
    """The stable order of the rows of a matrix, by their first differing element."""

    def infer(self, rows: Spec) -> Spec:
        require_ordered("unique", rows)
        return rows.new(rows.shape[:1], dtypes.int64)


def searchsorted(
    sorted_sequence: Tensor,
    input: Tensor | Number,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    out: Tensor | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    shape = tensor_spec("searchsorted", sorted_sequence).shape
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f"searchsorted: side must be 'left' or 'right' and agree with right={right}, not {side!r}")
    dtype, sequence = result_type(sorted_sequence, input), sorted_sequence.detach()
    if sorter is not None:
        require_long("searchsorted", sorter)
        if sorter.shape != shape:
            raise RuntimeError(f"searchsorted: sorter of shape {sorter._spec.shape} must have the same size as {shape}")
        sequence = gather(sequence, -1, sorter)
    values = input.detach().to(dtype) if isinstance(input, Tensor) else sequence.new_full((), input, dtype=dtype)
    places = apply(Searchsorted(bool(right) or side == "right"), sequence.to(dtype), values)
    return deliver("searchsorted", places.int() if out_int32 else places, out)


def bucketize(
    input: Tensor | Number,
    boundaries: Tensor,
    *,
    out_int32: bool = False,
    right: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    if tensor_spec("bucketize", boundaries).ndim != 1:
        raise RuntimeError(f"bucketize: boundaries tensor must be 1 dimension, but got shape {boundaries._spec.shape}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right, out=out)


def _distinct(name: str, input: Tensor, dim: int | None, sorts: bool, inverse: bool, counts: bool) -> Any:
    """Elements, or slices along `dim`, that differ from the one before."""
    shape = tensor_spec(name, input).shape
    if dim is not None and not shape:
        raise IndexError(f"{name}: Dimension specified as {dim} but tensor has no dimensions")
    whole, axis = (input.reshape(-1), 0) if dim is None else (input, wrap_dim(name, dim, len(shape)))
    size = whole.shape[axis]
    if dim is not None and shape.count(0) > (not size):
        raise RuntimeError(f"{name}: shape {shape} has 0 sized dimensions other than dimension {dim}")
    slices = whole.movedim(axis, 0)
    rows = slices.detach().reshape(size, whole.numel() // max(size, 1))
    order = None
    if sorts and size:
        order = argsort(rows[:, 0]) if rows.shape[1] == 1 else apply(Lexsort(), rows)
        rows = index_select(rows, 0, order)
    is_new = cat([rows.new_ones(min(size, 1), dtype=dtypes.bool), (rows[1:] != rows[:-1]).any(1)])
    starts = positions_of(is_new)[:, 0]
    distinct = index_select(slices, 0, starts if order is None else order[starts])
    results = [distinct.movedim(0, axis) if axis else distinct]
    if inverse:
        groups = is_new.cumsum(0) - 1
        groups = groups if order is None else groups.scatter(0, order, groups)
        results.append(groups.view(shape) if dim is None else groups)
    if counts:
        results.append(cat([starts[1:], starts.new_full([min(size, 1)], size)]) - starts)
    return tuple(results) if inverse or counts else results[0]


@numpy_spellings
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The result is in order even if `sorted` is false, as in PyTorch."""
    return _distinct("unique", input, dim, True, return_inverse, return_counts)


@numpy_spellings
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    return _distinct("unique_consecutive", input, dim, False, return_inverse, return_counts)

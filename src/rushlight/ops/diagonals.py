"""Making matrices from diagonals, and the places of their triangles."""

from __future__ import annotations

from typing import Unpack

from rushlight.core import dtypes
from rushlight.core.checks import as_int, tensor_spec, wrap_dims
from rushlight.core.tensor import Tensor
from rushlight.ops.creation import Options, arange, empty
from rushlight.ops.destination import deliver
from rushlight.ops.indexing import positions_of


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    if not tensor_spec("diag_embed", input).ndim:
        raise IndexError("diag_embed: needs a tensor with at least one dimension")
    *shape, length = input._spec.shape
    for dim in sorted(wrap_dims("diag_embed", (dim1, dim2), len(shape) + 2)):
        shape.insert(dim, length + abs(as_int("diag_embed", offset)))
    result = input.new_zeros(shape)
    result.diagonal(offset, dim1, dim2).copy_(input)
    return result


def diag(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """A matrix from a vector, or a copy of a matrix's diagonal."""
    shape = tensor_spec("diag", input).shape
    if len(shape) not in (1, 2):
        raise RuntimeError(f"diag: Supports 1D or 2D tensors, but got shape {shape}")
    return deliver("diag", diag_embed(input, diagonal) if len(shape) == 1 else input.diagonal(diagonal).clone(), out)


def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    tensor_spec("diagflat", input)
    return diag_embed(input.reshape(-1), offset)


def fill_diagonal_(input: Tensor, fill_value: float, wrap: bool = False) -> Tensor:
    """With `wrap`, the diagonal of a tall matrix starts again after skipping a row."""
    shape, strides = input._spec.shape, input._spec.strides
    if len(shape) < 2 or (len(shape) > 2 and len(set(shape)) > 1):
        raise RuntimeError(f"fill_diagonal_: needs a matrix, or more dimensions of equal length, not shape {shape}")
    for square in input.split(shape[1] + 1) if wrap else (input,):
        square.as_strided([min(square.shape)], [sum(strides)]).fill_(fill_value)
    return input


def _triangle(name: str, row: int, col: int, offset: int, lower: bool, options: Options) -> Tensor:
    if min(as_int(name, row), as_int(name, col)) < 0:
        raise RuntimeError(f"{name}: row and col must be non-negative, got {row} and {col}")
    device = options.get("device")
    edge, columns = arange(row, device=device).unsqueeze(1) + as_int(name, offset), arange(col, device=device)
    places = positions_of(columns <= edge if lower else columns >= edge).t()
    options["dtype"] = options.get("dtype") or dtypes.int64
    return empty(places.shape, **options).copy_(places)


def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    return _triangle("tril_indices", row, col, offset, True, options)


def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    return _triangle("triu_indices", row, col, offset, False, options)

"""Order statistics: elements chosen by their rank along a dimension."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight.core import dtypes
from rushlight.core.checks import as_int, as_number, tensor_spec, wrap_dim
from rushlight.core.tensor import Tensor
from rushlight.ops.destination import Outs, deliver, deliver_each
from rushlight.ops.extrema import ValuesAndIndices
from rushlight.ops.indexing import at_least_1d, gather
from rushlight.ops.precision import autocast_wide
from rushlight.ops.searching import searchsorted
from rushlight.ops.sorting import argsort, sort, topk
from rushlight.ops.spellings import numpy_spellings

_INTERPOLATIONS = ("linear", "lower", "higher", "midpoint", "nearest")


def _choose(
    name: str, input: Tensor, dim: int, keepdim: bool, out: Outs, locate: Callable[[Tensor], Tensor]
) -> ValuesAndIndices:
    """`locate` takes rows, in the last dimension, and returns a column with the place of the choice in each."""
    shape = tensor_spec(name, input).shape
    dim, whole = wrap_dim(name, dim, len(shape)), at_least_1d(input)
    if not whole.shape[dim]:
        raise IndexError(f"{name}: Expected reduction dim {dim} to have non-zero size in {shape}")
    indices = locate(whole.detach().movedim(dim, -1)).movedim(-1, dim).contiguous()
    values = gather(whole, dim, indices)
    if not (keepdim and shape):
        values, indices = values.squeeze(dim), indices.squeeze(dim)
    return deliver_each(name, ValuesAndIndices(values, indices), out)


@numpy_spellings
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False, *, out: Outs = None) -> ValuesAndIndices:
    def locate(rows: Tensor) -> Tensor:
        if not 1 <= as_int("kthvalue", k) <= rows.shape[-1]:
            raise RuntimeError(f"kthvalue: selected number k out of range: k is {k}, of {rows.shape[-1]} elements")
        return topk(rows, k, largest=False).indices[..., -1:]

    return _choose("kthvalue", input, dim, keepdim, out, locate)


def _median(name: str, input: Tensor, dim: int | None, keepdim: bool, out: Outs) -> Any:
    def locate(rows: Tensor) -> Tensor:
        size = rows.shape[-1]
        numbers = size - rows.isnan().sum(-1, keepdim=True)  # NaNs sort last, so this is also the first one's rank.
        rank = (numbers - 1).clamp(min=0) // 2
        return gather(argsort(rows), -1, rank if name == "nanmedian" else rank.where(numbers == size, numbers))

    if dim is not None:
        return _choose(name, input, dim, keepdim, out, locate)
    if keepdim or out is not None:
        raise TypeError(f"{name}: `keepdim` and `out` need a `dim`")
    if not tensor_spec(name, input).numel:
        return input.sum(dtype=input.dtype) + (math.nan if input.is_floating_point() else 0)
    value = _choose(name, input.detach().reshape(-1), 0, False, None, locate).values
    if not input.requires_grad:
        return value
    # All the elements that equal the median share its gradient, as they do that of a maximum.
    return input.where((input == value) | (input.isnan() & value.isnan()), -math.inf).max()


@numpy_spellings
def median(input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Outs = None) -> Any:
    """The lower of two middle elements. With `dim`, its index as well."""
    return _median("median", input, dim, keepdim, out)


@numpy_spellings
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Outs = None) -> Any:
    return _median("nanmedian", input, dim, keepdim, out)


@numpy_spellings
def mode(input: Tensor, dim: int = -1, keepdim: bool = False, *, out: Outs = None) -> ValuesAndIndices:
    """The least of the commonest values, and its last place."""

    def locate(rows: Tensor) -> Tensor:
        values, order = sort(rows)
        run_ends = searchsorted(values, values, right=True)
        longest = (run_ends - searchsorted(values, values)).argmax(-1, keepdim=True)
        return gather(order, -1, gather(run_ends, -1, longest) - 1)

    return _choose("mode", input, dim, keepdim, out, locate)


def _fractions(name: str, q: Tensor | float, input: Tensor) -> Tensor:
    if not isinstance(q, Tensor):
        q = input.new_full((), as_number(name, q))
    if q.ndim > 1 or q.dtype is not input.dtype:
        raise RuntimeError(f"{name}: q must be a scalar or 1D tensor of {input.dtype}, not {q.dtype} {q.shape}")
    if not ((q >= 0) & (q <= 1)).all():
        raise RuntimeError(f"{name}: q values must be in the range [0, 1], but got {q.tolist()}")
    return q


def _quantile(name: str, input: Tensor, q: Tensor | float, dim: int | None, keepdim: bool, how: str) -> Tensor:
    spec = tensor_spec(name, input)
    if not spec.numel or spec.dtype not in (dtypes.float32, dtypes.float64):
        raise RuntimeError(f"{name}: input tensor must be non-empty, float or double, not {spec.dtype} {spec.shape}")
    if how not in _INTERPOLATIONS:
        raise RuntimeError(f"{name}: interpolation must be one of {', '.join(_INTERPOLATIONS)}, but got {how!r}")
    q = _fractions(name, q, input)
    reduced = range(spec.ndim) if dim is None else [wrap_dim(name, dim, spec.ndim)]
    rows = sort(input.reshape(-1) if dim is None or not spec.ndim else input.movedim(dim, -1)).values
    last, nans = rows.shape[-1] - 1, rows.isnan().sum(-1, keepdim=True)
    if name == "nanquantile":
        ranks = q.reshape(-1) * (last - nans).clamp(min=0)
    else:
        ranks = (q.reshape(-1) * last).where(nans == 0, last)  # NaNs sort last.

    def at(whole_ranks: Tensor) -> Tensor:
        return gather(rows, -1, whole_ranks.long().clamp(max=last))  # Float32 can round a long row's last rank up.

    if how in ("linear", "midpoint"):
        found = at(ranks).lerp(at(ranks.ceil()), 0.5 if how == "midpoint" else ranks - ranks.long())
    else:
        found = at(ranks.ceil() if how == "higher" else ranks.round() if how == "nearest" else ranks)
    shape = [1 if each in reduced else size for each, size in enumerate(spec.shape) if keepdim or each not in reduced]
    return found.movedim(-1, 0).reshape((*q.shape, *shape))


@numpy_spellings
@autocast_wide
def quantile(
    input: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
    out: Tensor | None = None,
) -> Tensor:
    return deliver("quantile", _quantile("quantile", input, q, dim, keepdim, interpolation), out)


@numpy_spellings
@autocast_wide
def nanquantile(
    input: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
    out: Tensor | None = None,
) -> Tensor:
    return deliver("nanquantile", _quantile("nanquantile", input, q, dim, keepdim, interpolation), out)

"""Histograms, and repeating elements by counts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from rushlight.core import dtypes
from rushlight.core.checks import as_int, as_number, require_floating, require_same_dtype, tensor_spec, wrap_dim
from rushlight.core.tensor import Tensor
from rushlight.ops.creation import arange, linspace
from rushlight.ops.destination import Outs, deliver, deliver_each
from rushlight.ops.indexing import index_add_, index_select
from rushlight.ops.rearranging import as_own
from rushlight.ops.searching import searchsorted
from rushlight.ops.spellings import numpy_spellings


class Histogram(NamedTuple):
    hist: Tensor
    bin_edges: Tensor


def _tally(bins: Tensor, count: int, weights: Tensor | None) -> Tensor:
    weights = bins.new_ones(()).expand(bins.shape) if weights is None else weights
    return index_add_(weights.new_zeros(count), 0, bins, weights)


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    spec = tensor_spec("bincount", input)
    if spec.dtype.kind is not dtypes.Kind.INTEGER:
        raise NotImplementedError(f"bincount: not implemented for {spec.dtype}; it needs integers")
    if as_int("bincount", minlength) < 0:
        raise RuntimeError(f"bincount: minlength should be >= 0, but is {minlength}")
    if spec.ndim != 1 or (spec.numel and input.min() < 0):
        raise RuntimeError(f"bincount only supports 1-d non-negative integral inputs; this has shape {spec.shape}")
    if not spec.numel:
        return input.new_zeros(minlength, dtype=dtypes.int64)
    if weights is not None:
        if tensor_spec("bincount", weights).shape != spec.shape:
            raise RuntimeError(f"bincount: weights of shape {weights._spec.shape} should match input, {spec.shape}")
        weights = weights if weights.dtype is dtypes.float32 else weights.double()
    return _tally(input.long(), max(int(input.max()) + 1, minlength), weights)


def _span(name: str, values: Tensor, bins: int, given: Sequence[float] | None, margin: float) -> tuple[float, float]:
    """The outer edges of the bins: those of the data unless they are given, and never equal."""
    if as_int(name, bins) <= 0:
        raise RuntimeError(f"{name}: bins must be > 0, but got {bins}")
    if given is None:
        given = (values.min().item(), values.max().item()) if values.numel() else (0, 1)
    if len(given) != 2 or not -math.inf < as_number(name, given[0]) <= as_number(name, given[1]) < math.inf:
        raise RuntimeError(f"{name}: the range must be a finite min and a max that is no less, but is {list(given)}")
    low, high = given
    return (low - margin, high + margin) if low == high else (low, high)


def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0, *, out: Tensor | None = None) -> Tensor:
    require_floating("histc", tensor_spec("histc", input))
    values = input.detach().reshape(-1)
    low, high = _span("histc", values, bins, None if min == max and values.numel() else (min, max), 1)
    values = values[(values >= low) & (values <= high)].to(dtypes.promote_types(input.dtype, dtypes.float32))
    places = ((values - low) * bins / (high - low)).long().clamp(0, bins - 1)
    return deliver("histc", _tally(places, bins, None).to(input.dtype), out)


def histogram(
    input: Tensor,
    bins: Tensor | int = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
    out: Outs = None,
) -> Histogram:
    spec = tensor_spec("histogram", input)
    require_floating("histogram", spec)
    values = input.detach().reshape(-1)
    if not isinstance(bins, Tensor):
        edges = linspace(*_span("histogram", values, bins, range, 0.5), bins + 1, dtype=spec.dtype, device=spec.device)
    elif range is not None:
        raise TypeError("histogram: takes a `range` only with a number of bins")
    elif bins.ndim != 1 or bins.numel() < 2:
        raise RuntimeError(f"histogram: bins must be a vector of at least 2 edges, but has shape {bins._spec.shape}")
    else:
        edges = bins.detach().clone()
    require_same_dtype("histogram", input=spec, bins=edges._spec, weight=None if weight is None else weight._spec)
    if weight is not None and weight.shape != spec.shape:
        raise RuntimeError(f"histogram: weight of shape {weight._spec.shape} must match the input, {spec.shape}")
    inside = (values >= edges[0]) & (values <= edges[-1])
    places = searchsorted(edges[1:-1], values[inside], right=True)
    hist = _tally(places, len(edges) - 1, None if weight is None else weight.reshape(-1)[inside]).to(spec.dtype)
    if density:
        hist = hist / hist.sum() / (edges[1:] - edges[:-1])
    return deliver_each("histogram", Histogram(hist, edges), out)


def _check_total(total: int, output_size: int | None) -> None:
    if output_size not in (None, total):
        raise RuntimeError(f"repeat_interleave: output_size is {output_size}, but the repeats add up to {total}")


def _repeated_places(counts: Tensor, output_size: int | None) -> Tensor:
    """Each index of `counts`, as many times as its count."""
    if counts.dtype not in (dtypes.int64, dtypes.int32):
        raise NotImplementedError(f"repeat_interleave: repeats must be int64 or int32, not {counts.dtype}")
    if counts.ndim != 1 or (counts < 0).any():
        raise RuntimeError(f"repeat_interleave: repeats must be a vector, and can not be negative: {counts}")
    total = int(counts.sum())
    _check_total(total, output_size)
    return searchsorted(counts.cumsum(0), arange(total, device=counts.device), right=True).to(counts.dtype)


@numpy_spellings
def repeat_interleave(
    input: Tensor, repeats: Tensor | int | None = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """With one argument, that is the repeats, and what is repeated is its indices."""
    tensor_spec("repeat_interleave", input)
    if repeats is None:
        return _repeated_places(input, output_size)
    if dim is None:
        input, dim = input.reshape(-1), 0
    dim, size = wrap_dim("repeat_interleave", dim, input.ndim), input.size(dim)
    if isinstance(repeats, Tensor):
        if repeats.shape not in ((), (1,), (size,)):
            raise RuntimeError(
                f"repeat_interleave: repeats must have the same size as input along dim, {size}, but has shape "
                f"{repeats._spec.shape}"
            )
        return index_select(input, dim, _repeated_places(repeats.expand(size), output_size))
    if as_int("repeat_interleave", repeats) < 0:
        raise RuntimeError(f"repeat_interleave: Repeats must be non-negative, but got {repeats}")
    _check_total(size * repeats, output_size)
    before, after = input.shape[:dim], input.shape[dim + 1 :]
    return as_own(input.unsqueeze(dim + 1).expand(*before, size, repeats, *after), (*before, size * repeats, *after))

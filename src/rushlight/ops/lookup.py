"""Embeddings, and bags of them."""

from __future__ import annotations

from rushlight.core import dtypes
from rushlight.core.checks import as_int, require_same_dtype, tensor_spec
from rushlight.core.dispatch import apply
from rushlight.core.modes import is_grad_enabled, no_grad
from rushlight.core.op import primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.arithmetic import add_part
from rushlight.ops.creation import arange
from rushlight.ops.indexing import IndexSelect, index_select
from rushlight.ops.joining import cat
from rushlight.ops.selection import where


@primitive
class Embedding(IndexSelect):
    padding: int | None = None
    by_frequency: bool = False
    kernel = "index_select"

    def parameters(self) -> dict[str, int]:
        return {"dim": 0}

    def grad_x(self, grad: Tensor, x_spec: Spec, index: Tensor, total: Tensor | None) -> Tensor:
        if total is not None and not self.by_frequency:
            if self.padding is None:
                return IndexSelect.grad_x(self, grad, x_spec, index, total)
            before = total[self.padding].clone()
            IndexSelect.grad_x(self, grad, x_spec, index, total)[self.padding].copy_(before)
            return total
        rows = IndexSelect.grad_x(self, grad, x_spec, index, None)
        if self.by_frequency:
            rows.div_(_counts(index.reshape(-1), len(rows)).clamp_(min=1).unsqueeze(1))
        if self.padding is not None:
            rows[self.padding].zero_()
        return add_part(total, rows)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    shape = tensor_spec("embedding", weight).shape
    if sparse and is_grad_enabled() and weight.requires_grad:
        raise NotImplementedError("embedding: Rushlight has no sparse gradients; pass sparse=False")
    if len(shape) != 2:
        raise RuntimeError(f"embedding: 'weight' must be 2-D, but has shape {shape}")
    if padding_idx is not None and not -shape[0] <= as_int("embedding", padding_idx) < shape[0]:
        raise AssertionError(f"embedding: padding_idx {padding_idx} must be within num_embeddings, {shape[0]}")
    if max_norm is not None:
        embedding_renorm_(weight, input, max_norm, norm_type)
    return apply(Embedding(0, padding_idx, bool(scale_grad_by_freq)), weight, input)


def embedding_renorm_(input: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    """Shrink the rows at `indices` whose norm exceeds `max_norm`, outside the graph."""
    tensor_spec("embedding_renorm_", indices)
    with no_grad():
        used = indices.reshape(-1)  # With its repeats, since `unique` would let the data decide a shape.
        rows = index_select(input, 0, used)
        norms = rows.norm(norm_type, 1, keepdim=True)
        input[used] = where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    return input


def _counts(indices: Tensor, size: int) -> Tensor:
    return indices.new_zeros(size).index_add_(0, indices, indices.new_ones(len(indices)))


def _bag_of_each(input: Tensor, offsets: Tensor | None, include_last_offset: bool) -> tuple[Tensor, int]:
    """The bag of each index that is in one, and the number of bags."""
    if input.ndim == 2 and offsets is None:
        return arange(len(input), device=input.device).unsqueeze(1).expand(input.shape).reshape(-1), len(input)
    if input.ndim != 1 or offsets is None or tensor_spec("embedding_bag", offsets).ndim != 1:
        raise ValueError(
            "embedding_bag: needs a 2D input and no offsets, or a 1D input and 1D offsets, but got an input of "
            f"{input.shape} and offsets of {None if offsets is None else offsets.shape}"
        )
    bounds = offsets if include_last_offset else cat([offsets, offsets.new_full((1,), len(input))])
    if (
        not len(bounds)
        or (len(offsets) and bounds[0] != 0)
        or (bounds[1:] < bounds[:-1]).any()
        or bounds[-1] > len(input)
    ):
        raise RuntimeError(f"embedding_bag: offsets must rise from 0 to at most {len(input)}, but are {offsets}")
    starts = _counts(bounds[1:], len(input) + 1)
    return starts.cumsum(0)[: int(bounds[-1]) if len(offsets) else 0], len(bounds) - 1


def _bag_maxima(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    """The first of equal rows wins, and an empty bag gives zeros."""
    sizes = _counts(bags, count)
    if not len(rows):
        return rows.sum(0).expand(count, -1).clone()
    ends = sizes.cumsum(0).unsqueeze(1)
    places = (ends - sizes.unsqueeze(1) + arange(int(sizes.max()), device=rows.device)).minimum(ends - 1).clamp(min=0)
    winners = places.gather(1, rows.detach()[places].argmax(1))
    return rows.gather(0, winners).masked_fill(sizes.unsqueeze(1) == 0, 0)


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    name = "embedding_bag"
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"{name}: mode has to be 'sum', 'mean' or 'max', not {mode!r}")
    if mode == "max" and (scale_grad_by_freq or sparse):
        raise ValueError(f"{name}: the mode 'max' supports neither scale_grad_by_freq nor sparse")
    if tensor_spec(name, weight).ndim != 2:
        raise ValueError(f"{name}: weight has to be a matrix, but has size {weight.shape}")
    if tensor_spec(name, input).dtype not in (dtypes.int32, dtypes.int64):
        raise RuntimeError(f"{name}: expected indices of dtype int64 or int32, but got {input.dtype}")
    bags, count = _bag_of_each(input, offsets, include_last_offset)
    indices = input.reshape(-1)[: len(bags)]
    rows = embedding(indices, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)
    if per_sample_weights is not None:
        if tensor_spec(name, per_sample_weights).shape != input.shape:
            raise ValueError(f"{name}: per_sample_weights of {per_sample_weights.shape} must have size {input.shape}")
        if mode != "sum":
            raise NotImplementedError(f"{name}: per_sample_weights needs the mode 'sum', not {mode!r}")
        require_same_dtype(name, weight=weight._spec, per_sample_weights=per_sample_weights._spec)
        rows = rows * per_sample_weights.reshape(-1, 1)[: len(bags)]
    if padding_idx is not None:
        counted = indices != padding_idx % len(weight)
        rows, bags = rows[counted], bags[counted]
    if mode == "max":
        return _bag_maxima(rows, bags, count)
    sums = rows.new_zeros(count, rows.shape[1]).index_add_(0, bags, rows)
    return sums if mode == "sum" else sums / _counts(bags, count).clamp(min=1).unsqueeze(1)

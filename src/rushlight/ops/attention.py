"""Scaled dot-product attention, which never holds the whole matrix of scores."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from rushlight.core import dtypes
from rushlight.core.checks import as_number, require_floating, require_same_dtype, tensor_spec
from rushlight.core.dispatch import apply, apply_many
from rushlight.core.modes import is_grad_enabled
from rushlight.core.op import Op, primitive
from rushlight.core.random import philox_key
from rushlight.core.spec import Spec, broadcast_shapes
from rushlight.core.tensor import Tensor
from rushlight.ops.dropout import Dropout

_NAME = "scaled_dot_product_attention"


@dataclasses.dataclass
class _Attending(Op):
    causal: bool
    scale: float
    dropout_p: float

    def parameters(self) -> dict[str, Any]:
        return {"causal": self.causal, "scale": self.scale, "dropout_p": self.dropout_p}

    def multiplications(self, query: Spec, key: Spec, value: Spec) -> int:
        """Those of the forward pass."""
        scores = math.prod(query.shape[:-1]) * key.shape[-2] // (2 if self.causal else 1)
        return scores * (key.shape[-1] + value.shape[-1])


@primitive
class Attention(_Attending):
    """The operands have the same leading dimensions, but several consecutive query heads may share a key head."""

    broadcast: bool = False  # Whether they were made so.

    node_name = "ScaledDotProductFlashAttentionForCpuBackward0"
    results = ("out", "log_sums")
    lists = ("query", "key", "value")

    def infer(self, query: Spec, key: Spec, value: Spec, mask: Spec | None, seed: type) -> tuple[Spec, Spec]:
        require_same_dtype(_NAME, query=query, key=key, value=value)
        require_floating(_NAME, query)
        if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
            raise RuntimeError(
                f"{_NAME}: expected shapes (..., L, E), (..., S, E) and (..., S, Ev) for query, key and value, "
                f"but got {query.shape}, {key.shape} and {value.shape}"
            )
        rows = query.shape[:-1]
        scores = (*rows, key.shape[-2])
        if mask is not None and broadcast_shapes(mask.shape, scores) != scores:
            raise RuntimeError(f"{_NAME}: attn_mask of shape {mask.shape} doesn't broadcast to the scores, {scores}")
        # The layout follows the query's in just the cases for which PyTorch has a fused kernel.
        follows_query = (
            query.ndim == 4
            and not (self.broadcast or self.dropout_p)
            and query.shape[-1] == value.shape[-1]
            and query.strides[-1] == key.strides[-1] == value.strides[-1] == 1
            and (mask is None or (mask.ndim in (2, 4) and mask.strides[-1] == 1))
        )
        out = _with_contiguous_rows(query) if follows_query else query.new((*rows, value.shape[-1]))
        return out, query.new((*rows, 2), dtypes.promote_types(query.dtype, dtypes.float32))

    def flops(self, query: Spec, key: Spec, value: Spec, mask: Spec | None, seed: type) -> int:
        return 2 * self.multiplications(query, key, value)

    def backward(
        self,
        grad: Tensor,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None,
        seed: int,
        out: Tensor,
        log_sums: Tensor,
        needs: tuple[bool, ...],
    ) -> tuple[Tensor, ...]:
        if not (is_grad_enabled() or needs[3]):
            op = AttentionBackward(self.causal, self.scale, self.dropout_p)
            return apply_many(op, grad, query, key, value, mask, seed, out, log_sums)
        keys, values = _repeat_heads(key, query), _repeat_heads(value, query)
        weights = self._weights(query, keys, mask)
        grad_weights = self._drop(grad @ values.transpose(-2, -1), seed)
        grad_scores = weights * (grad_weights - (grad_weights * weights).sum(-1, keepdim=True))
        grad_keys = grad_scores.transpose(-2, -1) @ query * self.scale
        grad_values = self._drop(weights, seed).transpose(-2, -1) @ grad
        return grad_scores @ keys * self.scale, _sum_heads(grad_keys, key), _sum_heads(grad_values, value), grad_scores

    def _weights(self, query: Tensor, keys: Tensor, mask: Tensor | None) -> Tensor:
        scores = query @ keys.transpose(-2, -1) * self.scale
        if mask is not None:
            scores = scores.masked_fill(~mask, -math.inf) if mask.dtype is dtypes.bool else scores + mask
        if self.causal:
            scores = scores.masked_fill(scores.new_ones(scores.shape[-2:], dtype=dtypes.bool).triu(1), -math.inf)
        # A row that is wholly hidden gets weights of 0. Its NaNs must not arise at all, or they reach the gradients.
        hidden = (scores == -math.inf).all(-1, keepdim=True)
        return scores.masked_fill(hidden, 0).softmax(-1).masked_fill(hidden, 0).to(query.dtype)

    def _drop(self, weights: Tensor, seed: int) -> Tensor:
        return apply(Dropout(), weights, seed, self.dropout_p) if self.dropout_p else weights


@primitive
class AttentionBackward(_Attending):
    results = ("grad_query", "grad_key", "grad_value")

    def infer(self, grad: Spec, query: Spec, key: Spec, value: Spec, *saved: object) -> tuple[Spec, ...]:
        return tuple(map(_with_contiguous_rows, (query, key, value)))

    def flops(self, grad: Spec, query: Spec, key: Spec, value: Spec, *saved: object) -> int:
        return 5 * self.multiplications(query, key, value)


def _with_contiguous_rows(spec: Spec) -> Spec:
    like = spec.like()
    return like if like.strides[-1] == 1 else spec.new()


def _repeat_heads(x: Tensor, query: Tensor) -> Tensor:
    """`x` with as many heads as `query`."""
    if x.ndim < 3 or x.shape[-3] == query.shape[-3]:
        return x
    *batch, heads, length, width = x.shape
    return x.unsqueeze(-3).expand(*batch, heads, query.shape[-3] // heads, length, width).flatten(-4, -3)


def _sum_heads(grad: Tensor, x: Tensor) -> Tensor:
    """The gradient of `_repeat_heads`."""
    if grad.shape == x.shape:
        return grad
    *batch, heads, length, width = x.shape
    return grad.reshape(*batch, heads, grad.shape[-3] // heads, length, width).sum(-3)


def _group_heads(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """Key and value with one number of heads, which divides the query's."""
    heads, key_heads, value_heads = (x.size(-3) for x in (query, key, value))
    if any(count != heads and (not count or heads % count) for count in (key_heads, value_heads)):
        raise RuntimeError(
            f"{_NAME}: the numbers of heads in key and value, {key_heads} and {value_heads}, "
            f"must divide that in query, {heads}"
        )
    return (key, value) if key_heads == value_heads else (_repeat_heads(key, query), _repeat_heads(value, query))


def _as_mask(mask: Tensor, dtype: dtypes.dtype) -> Tensor:
    if tensor_spec(_NAME, mask).dtype in (dtypes.bool, dtype):
        return mask
    if mask.dtype is not dtypes.float32:
        raise RuntimeError(f"{_NAME}: attn_mask must be bool, float32 or {dtype} like the query, but is {mask.dtype}")
    return mask.to(dtypes.promote_types(dtype, mask.dtype))


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`dropout(softmax(scale * query @ key.mT + attn_mask)) @ value`. A query that sees no key gives zeros."""
    shapes = [tensor_spec(_NAME, x).shape for x in (query, key, value)]
    if min(map(len, shapes)) < 2:
        raise RuntimeError(f"{_NAME}: query, key and value must be at least 2D, but have shapes {shapes}")
    dropout_p = float(as_number(_NAME, dropout_p))
    if not 0 <= dropout_p <= 1:
        raise RuntimeError(f"{_NAME}: dropout probability has to be between 0 and 1, but got {dropout_p}")
    scale = 1 / math.sqrt(shapes[0][-1] or 1) if scale is None else float(as_number(_NAME, scale))
    mask = None if attn_mask is None else _as_mask(attn_mask, query.dtype)

    own = 3 if enable_gqa else 2  # The trailing dimensions that do not broadcast.
    if enable_gqa:
        key, value = _group_heads(query, key, value)
    broadcast = not shapes[0][:-own] == shapes[1][:-own] == shapes[2][:-own] or shapes[1][:-2] != shapes[2][:-2]
    if broadcast:
        batch = broadcast_shapes(*(shape[:-own] for shape in shapes))
        query, key, value = (x.expand(*batch, *x.shape[-own:]) for x in (query, key, value))
    op = Attention(bool(is_causal), scale, dropout_p, broadcast)
    return apply_many(op, query, key, value, mask, philox_key(query) if dropout_p else 0)[0]

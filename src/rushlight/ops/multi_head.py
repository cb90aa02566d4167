"""Multi-head attention (Vaswani et al., 2017), composed of projections and scaled dot-product attention."""

from __future__ import annotations

import math

from rushlight.core import dtypes
from rushlight.core.tensor import Tensor
from rushlight.ops.attention import scaled_dot_product_attention
from rushlight.ops.dropout import dropout
from rushlight.ops.joining import cat
from rushlight.ops.product import linear

_NAME = "multi_head_attention_forward"


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Inputs are (length, batch, features), or have no batch. True in a mask hides a position.

    `is_causal` is a hint that `attn_mask` is the causal mask. Only `need_weights` makes the whole matrix of scores.
    """
    _check_inputs(query, key, value, embed_dim_to_check, num_heads)
    if is_causal and attn_mask is None:
        raise RuntimeError(f"{_NAME}: Need attn_mask if specifying the is_causal hint")
    _require((bias_k is None) == (bias_v is None), "bias_k and bias_v must be given together")
    batched = query.ndim == 3
    weights = (q_proj_weight, k_proj_weight, v_proj_weight) if use_separate_proj_weight else in_proj_weight
    q, k, v = (x if batched else x.unsqueeze(1) for x in _project((query, key, value), weights, in_proj_bias))
    length, batch, width = q.shape

    def heads_of(x: Tensor, bias: Tensor | None = None, static: Tensor | None = None) -> Tensor:
        """(batch, heads, length, width of a head)."""
        if static is not None:
            _require(bias is None, "a bias cannot be added to a static key or value")
            wanted = batch * num_heads, width // num_heads
            _require(static.shape[::2] == wanted, f"a static key or value needs {wanted} at both ends: {static.shape}")
            return static.unflatten(0, (batch, num_heads))
        if bias is not None:
            x = cat([x, bias.expand(1, batch, width)])
        return x.unflatten(2, (num_heads, width // num_heads)).permute(1, 2, 0, 3)

    q, k, v = heads_of(q), heads_of(k, bias_k, static_k), heads_of(v, bias_v, static_v)
    keys = len(key) if static_k is None else k.shape[2]
    if add_zero_attn:
        k, v = _with_zeros(k, 2, 1), _with_zeros(v, 2, 1)
    causal = is_causal and key_padding_mask is None and not need_weights
    if key_padding_mask is not None and not batched:
        key_padding_mask = key_padding_mask.unsqueeze(0)
    mask = _merged_mask(None if causal else attn_mask, key_padding_mask, (batch, num_heads, length, keys), q.dtype)
    if mask is not None and k.shape[2] > keys:
        mask = _with_zeros(mask, -1, k.shape[2] - keys)

    dropout_p, attention = dropout_p if training else 0.0, None
    if need_weights:
        scores = q * (1 / math.sqrt(q.shape[3])) @ k.transpose(2, 3)
        attention = dropout((scores if mask is None else scores + mask).softmax(3), dropout_p)
        out = attention @ v
        attention = attention.mean(1) if average_attn_weights else attention
    else:
        out = scaled_dot_product_attention(q, k, v, mask, dropout_p, causal)
    out = linear(out.permute(2, 0, 1, 3).reshape(length, batch, width), out_proj_weight, out_proj_bias)
    return (out, attention) if batched else (out.squeeze(1), None if attention is None else attention.squeeze(0))


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise AssertionError(f"{_NAME}: {problem}")


def _check_inputs(query: Tensor, key: Tensor, value: Tensor, embed_dim: int, num_heads: int) -> None:
    if not (query.ndim in (2, 3) and query.ndim == key.ndim == value.ndim and key.shape[:-1] == value.shape[:-1]):
        shapes = ", ".join(str(tuple(x.shape)) for x in (query, key, value))
        _require(False, f"expected shapes (L, N, E), (S, N, Ek) and (S, N, Ev), or these without N, but got {shapes}")
    if query.shape[1:-1] != key.shape[1:-1]:
        raise RuntimeError(f"{_NAME}: query has a batch of {query.shape[1]}, but key has one of {key.shape[1]}")
    width = query.shape[-1]
    _require(width == embed_dim, f"was expecting embedding dimension of {embed_dim}, but got {width}")
    _require(not width % num_heads, f"embed_dim {width} not divisible by num_heads {num_heads}")


def _project(
    inputs: tuple[Tensor, Tensor, Tensor], weights: Tensor | tuple[Tensor | None, ...] | None, bias: Tensor | None
) -> tuple[Tensor, ...]:
    query, key, value = inputs
    if isinstance(weights, Tensor) and query is key is value:
        return _linear(query, weights, bias).chunk(3, -1)
    given = [each for each in (weights.chunk(3) if isinstance(weights, Tensor) else weights or ()) if each is not None]
    _require(len(given) == 3, "needs in_proj_weight or, with use_separate_proj_weight, all three separate weights")
    return tuple(map(_linear, inputs, given, [None] * 3 if bias is None else bias.chunk(3)))


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Keeps the order that `batch_first` gave the memory, in which all rows are one matrix, also for the gradients."""
    if x.ndim == 3 and x.stride(0) < x.stride(1):
        return linear(x.transpose(0, 1), weight, bias).transpose(0, 1)
    return linear(x, weight, bias)


def _with_zeros(x: Tensor, dim: int, count: int) -> Tensor:
    return cat([x, x.new_zeros(x._spec.with_size(dim % x.ndim, count).shape)], dim)


def _merged_mask(
    attn_mask: Tensor | None, padding: Tensor | None, scores: tuple[int, int, int, int], dtype: dtypes.dtype
) -> Tensor | None:
    """What to add to scores of that shape."""
    batch, heads, length, keys = scores
    mask = None
    if attn_mask is not None:
        shapes = (length, keys), (batch * heads, length, keys)
        _require(attn_mask.ndim in (2, 3), f"attn_mask must be 2D or 3D, but has shape {tuple(attn_mask.shape)}")
        if attn_mask.shape not in shapes:
            raise RuntimeError(
                f"{_NAME}: attn_mask has shape {tuple(attn_mask.shape)}, but should have {shapes[0]} or {shapes[1]}"
            )
        mask = _additive(
            "attn_mask", attn_mask if attn_mask.ndim == 2 else attn_mask.unflatten(0, (batch, heads)), dtype
        )
    if padding is not None:
        _require(
            padding.shape == (batch, keys),
            f"key_padding_mask must have shape {batch, keys}, not {tuple(padding.shape)}",
        )
        padding = _additive("key_padding_mask", padding[:, None, None], dtype)
        mask = padding if mask is None else mask + padding
    return mask


def _additive(name: str, mask: Tensor, dtype: dtypes.dtype) -> Tensor:
    if mask.dtype is dtypes.bool:
        return mask.new_zeros(mask.shape, dtype=dtype).masked_fill_(mask, -math.inf)
    _require(mask.is_floating_point(), f"only bool and floating types of {name} are supported, not {mask.dtype}")
    return mask.to(dtype)

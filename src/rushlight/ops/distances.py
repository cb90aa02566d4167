"""Distances and similarities between vectors."""

from __future__ import annotations

import math

from rushlight.core.checks import require_floating, require_same_dtype, tensor_spec
from rushlight.core.tensor import Tensor
from rushlight.ops.arithmetic import div
from rushlight.ops.creation import arange
from rushlight.ops.joining import cat
from rushlight.ops.loss_reduction import require_tensors
from rushlight.ops.precision import autocast_wide, cuda_wide
from rushlight.ops.promotion import as_tensor_operand
from rushlight.ops.reduction import norm
from rushlight.ops.views import broadcast_tensors

_DIRECT_ROWS = 25  # Up to this many points, `cdist` takes differences, which is slower and more accurate.
_COMPUTE_MODES = "use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"


@cuda_wide
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return norm(as_tensor_operand("dist", input) - as_tensor_operand("dist", other), p)


def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    require_tensors("pairwise_distance", x1, x2)
    return (x1 - x2 + eps).norm(p, -1, keepdim)


def normalize(input: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12, out: Tensor | None = None) -> Tensor:
    require_tensors("normalize", input)
    return div(input, input.norm(p, dim, keepdim=True).clamp(min=eps), out=out)


def with_floor(x: Tensor, least: float) -> Tensor:
    """A clamp that the gradient does not see."""
    floored = x.clone()
    floored.detach().clamp_(min=least)
    return floored


@cuda_wide
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    require_tensors("cosine_similarity", x1, x2)
    if eps < 0:
        raise RuntimeError(f"cosine_similarity: eps must be non-negative, but got {eps}")
    if not (x1.is_floating_point() or x2.is_floating_point()):
        raise RuntimeError(f"cosine_similarity: expected a floating-point input, but got {x1.dtype} and {x2.dtype}")
    pair = (x if x.is_floating_point() else x.to(other.dtype) for x, other in ((x1, x2), (x2, x1)))
    first, second = (x / with_floor(x.norm(2, dim, keepdim=True), eps) for x in broadcast_tensors(*pair))
    return (first * second).sum(dim)


@cuda_wide
def pdist(input: Tensor, p: float = 2) -> Tensor:
    """The distance between each row and each later one."""
    x = tensor_spec("pdist", input)
    require_floating("pdist", x)
    if x.ndim != 2 or p < 0:
        raise RuntimeError(f"pdist: needs a matrix and a non-negative p, but got shape {x.shape} and p={p}")
    rows = arange(x.shape[0], device=x.device)
    first, second = (rows.unsqueeze(1) < rows).nonzero(as_tuple=True)
    return (input.index_select(0, first) - input.index_select(0, second)).norm(p, 1)


@autocast_wide
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = _COMPUTE_MODES[0]) -> Tensor:
    """The `p`-norm distance from each row of `x1` to each row of `x2`."""
    left, right = tensor_spec("cdist", x1), tensor_spec("cdist", x2)
    if compute_mode not in _COMPUTE_MODES:
        raise ValueError(f"cdist: {compute_mode!r} is not a valid value for compute_mode; use one of {_COMPUTE_MODES}")
    if min(left.ndim, right.ndim) < 2 or left.shape[-1] != right.shape[-1]:
        raise RuntimeError(
            f"cdist: needs matrices with the same number of columns, but got shapes {left.shape} and {right.shape}"
        )
    require_same_dtype("cdist", x1=left, x2=right)
    if not left.dtype.is_floating_point or p < 0:
        raise RuntimeError(f"cdist: needs floating-point tensors and p >= 0, but got {left.dtype} and p={p}")
    is_large = max(left.shape[-2], right.shape[-2]) > _DIRECT_ROWS
    if p == 2 and (compute_mode == _COMPUTE_MODES[1] or (compute_mode == _COMPUTE_MODES[0] and is_large)):
        return _euclidean_by_product(x1, x2)
    differences = x1.unsqueeze(-2) - x2.unsqueeze(-3)
    if p == 0 or not left.shape[-1]:
        return differences.abs().sign().sum(-1)
    if p == math.inf:
        return _with_shared_gradient(differences.abs())
    return differences.norm(p, -1)


def _euclidean_by_product(x1: Tensor, x2: Tensor) -> Tensor:
    """|a - b|^2 = -2 a.b + |a|^2 + |b|^2, as one product that never holds the differences."""
    left, right = ((x * x).sum(-1, keepdim=True) for x in (x1, x2))
    squares = cat([-2 * x1, left, left.new_ones(left.shape)], -1) @ cat([x2, right.new_ones(right.shape), right], -1).mT
    coincide = squares <= 0  # The root's gradient is infinite there, and the distance's is taken to be 0.
    return squares.masked_fill(coincide, 1).sqrt().masked_fill(coincide, 0)


def _with_shared_gradient(sizes: Tensor) -> Tensor:
    """The largest along the last dimension. As in PyTorch's `cdist`, each of several gets the whole gradient."""
    largest = sizes.detach().amax(-1, keepdim=True)
    if not sizes.requires_grad:
        return largest.squeeze(-1)
    return largest.squeeze(-1) + (sizes - largest).masked_fill((sizes != largest) | (largest == math.inf), 0).sum(-1)

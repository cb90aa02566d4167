"""Losses that ask one score to beat another by a margin."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from rushlight.core import dtypes
from rushlight.core.checks import tensor_spec
from rushlight.core.tensor import Tensor
from rushlight.ops.creation import arange
from rushlight.ops.distances import pairwise_distance
from rushlight.ops.loss_reduction import parse_reduction, reduce_losses, require_tensors
from rushlight.ops.precision import autocast_wide
from rushlight.ops.rectifiers import logsigmoid
from rushlight.ops.selection import minimum, where

_LEAST_SQUARED_LENGTH = 1e-12


def check_margin(margin: float) -> None:
    if margin <= 0:
        raise ValueError(f"triplet_margin_loss: margin must be greater than 0, got {margin}")


def _require_same_rank(name: str, **tensors: Tensor) -> None:
    ranks = [tensor_spec(name, each).ndim for each in tensors.values()]
    if len(set(ranks)) > 1:
        roles, found = (f"{', '.join(map(str, most))} and {last}" for *most, last in (tensors, ranks))
        raise RuntimeError(f"{name}: {roles} must have the same number of dimensions, but have {found}")


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    check_margin(margin)
    _require_same_rank("triplet_margin_loss", anchor=anchor, positive=positive, negative=negative)
    distance = pairwise_distance if distance_function is None else distance_function
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = minimum(far, distance(positive, negative))
    return reduce_losses((margin + near - far).clamp(min=0), parse_reduction(reduction))


@autocast_wide
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    distance, reduction = partial(pairwise_distance, p=p, eps=eps), parse_reduction(reduction, size_average, reduce)
    return triplet_margin_with_distance_loss(
        anchor, positive, negative, distance_function=distance, margin=margin, swap=swap, reduction=reduction
    )


@autocast_wide
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    _require_same_rank("margin_ranking_loss", input1=input1, input2=input2, target=target)
    losses = (margin - target * (input1 - input2)).clamp(min=0)
    return reduce_losses(losses, parse_reduction(reduction, size_average, reduce))


@autocast_wide
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    require_tensors("hinge_embedding_loss", input, target)
    losses = where(target != 1, (margin - input).clamp(min=0), 0) + where(target != -1, input, 0)
    return reduce_losses(losses, parse_reduction(reduction, size_average, reduce))


@autocast_wide
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    shapes = [tensor_spec("cosine_embedding_loss", each).shape for each in (input1, input2, target)]
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise RuntimeError(
            f"cosine_embedding_loss: needs two matrices and a vector, or two vectors and a number, but got {shapes}"
        )
    first, second = (each.square().sum(-1) + _LEAST_SQUARED_LENGTH for each in (input1, input2))
    cosine = (input1 * input2).sum(-1) / (first * second).sqrt()
    losses = where(target == 1, 1 - cosine, 0) + where(target == -1, (cosine - margin).clamp(min=0), 0)
    return reduce_losses(losses, parse_reduction(reduction, size_average, reduce))


@autocast_wide
def soft_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    require_tensors("soft_margin_loss", input, target)
    losses = -logsigmoid(input * target.expand_as(input)).to(input.dtype)
    return reduce_losses(losses, parse_reduction(reduction, size_average, reduce))


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    name = "multilabel_soft_margin_loss"
    require_tensors(name, input, target)
    losses = -(target * logsigmoid(input) + (1 - target) * logsigmoid(-input))
    if weight is not None:
        require_tensors(name, weight)
        losses = losses * weight
    return reduce_losses(losses.sum(-1) / input.size(-1), parse_reduction(reduction, size_average, reduce))


def _as_rows(name: str, input: Tensor, target: Tensor) -> Tensor:
    """The scores as (sample, class)."""
    shape = tensor_spec(name, input).shape
    if len(shape) > 2 or shape[-1:] == (0,):
        raise RuntimeError(f"{name}: expected a vector or a matrix with at least one class, but got shape {shape}")
    if tensor_spec(name, target).dtype is not dtypes.int64:
        raise RuntimeError(f"{name}: expected a target of dtype int64, but got {target.dtype}")
    return input if len(shape) == 2 else input.reshape(1, -1)


@autocast_wide
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    name = "multi_margin_loss"
    scores = _as_rows(name, input, target)
    samples, classes = scores.shape
    if p not in (1, 2):
        raise ValueError(f"{name}: p must be 1 or 2, but got {p}")
    if target.ndim > 1 or target.numel() != samples:
        raise RuntimeError(f"{name}: expected a target for each of {samples} samples, but got size {target.shape}")
    right = target.reshape(samples, 1)
    shortfalls = (margin - scores.gather(1, right) + scores).relu().scatter(1, right, 0)
    losses = (shortfalls if p == 1 else shortfalls.square()).sum(1) / classes
    if weight is not None:
        if tensor_spec(name, weight).shape != (classes,):
            error = RuntimeError if weight.ndim == 1 else ValueError
            raise error(f"{name}: expected a weight for each of {classes} classes, but got size {weight.shape}")
        losses = losses * weight.index_select(0, right.view(samples))
    losses = losses if input.ndim == 2 else losses.view(())
    return reduce_losses(losses, parse_reduction(reduction, size_average, reduce))


@autocast_wide
def multilabel_margin_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """Each row of `target` lists a sample's classes, up to its first -1."""
    name = "multilabel_margin_loss"
    scores = _as_rows(name, input, target)
    if target.shape != input.shape and {target.shape, input.shape} != {(), (1,)}:
        raise RuntimeError(f"{name}: the target must have the input's size {input.shape}, but has {target.shape}")
    listed, classes = target.reshape(scores.shape), scores.shape[1]
    ended = (listed == -1).cumsum(1) > 0
    right = scores.gather(1, listed.masked_fill(ended, 0))
    is_right = (listed.masked_fill(ended, -1).unsqueeze(2) == arange(classes, device=input.device)).any(1)
    shortfalls = (1 - right.unsqueeze(2) + scores.unsqueeze(1)).relu()
    losses = shortfalls.masked_fill(ended.unsqueeze(2) | is_right.unsqueeze(1), 0).sum((1, 2)) / classes
    losses = losses if input.ndim == 2 else losses.view(())
    return reduce_losses(losses, parse_reduction(reduction, size_average, reduce))

"""Batch normalisation by the statistics of all ranks' batches together, on batch norm's own kernels.

The shared statistics are constants to a replay, so only the last step, which normalises by them, is ever repeated.
"""

from __future__ import annotations

import math
from typing import Any

from rushlight import distributed as dist
from rushlight.autograd.function import Function, once_differentiable
from rushlight.core import dtypes
from rushlight.core.dispatch import apply, apply_many, mutate
from rushlight.core.modes import no_grad
from rushlight.ops.joining import cat, stack
from rushlight.ops.normalization import (
    BatchNorm,
    BatchNormAffineBackward,
    BatchNormBackward,
    BatchNormEval,
    UpdateRunningStatistics,
    in_kernel_layout,
)
from rushlight.tensor import Tensor


def sync_batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    eps: float,
    group: dist.ProcessGroup | None,
) -> Tensor:
    if eps <= 0:
        raise ValueError(f"SyncBatchNorm: eps must be positive, but got {eps}")
    x, count = in_kernel_layout(input, input._spec), input.shape[0] * math.prod(input.shape[2:])
    with no_grad():
        mean, variance, total = _shared_statistics(x, count, eps, group)
    if total == 1:
        raise ValueError("SyncBatchNorm: Expected more than 1 value per channel when training, but all ranks have 1")
    if running_mean is not None and running_var is not None and total:
        mutate(UpdateRunningStatistics(), [running_mean, running_var], mean, variance, momentum, total / (total - 1))
    weight, bias = (None if each is None else each.to(mean.dtype) for each in (weight, bias))
    result: Tensor = SyncBatchNorm.apply(x, weight, bias, mean, variance, eps, count / max(total, 1), group)
    return result


def _shared_statistics(
    x: Tensor, count: int, eps: float, group: dist.ProcessGroup | None
) -> tuple[Tensor, Tensor, int]:
    """The mean, the biased variance, and the number of values in a channel."""
    channels, wide = x.shape[1], dtypes.promote_types(x.dtype, dtypes.float32)
    own = apply_many(BatchNorm(eps), x, None, None)[1:] if count else (x.new_zeros(2 * channels, dtype=wide),)
    mine = cat([*own, x.new_full((1,), count, dtype=dtypes.float64)])
    everyone = mine.new_empty(dist.get_world_size(group) * len(mine))
    dist.all_gather_into_tensor(everyone, mine, group=group)
    means, variances, counts = everyone.view(-1, len(mine)).split([channels, channels, 1], 1)
    total = int(counts.sum())
    shares = counts / max(total, 1)
    mean = (means * shares).sum(0)
    # Sums of squares would cancel where the mean is large.
    variance = ((variances + (means - mean).square()) * shares).sum(0)
    return mean.to(wide), variance.to(wide), total


class SyncBatchNorm(Function):
    """`share` is this rank's fraction of all the values."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        mean: Tensor,
        variance: Tensor,
        eps: float,
        share: float,
        group: dist.ProcessGroup | None,
    ) -> Tensor:
        ctx.save_for_backward(x, weight, mean, variance)
        ctx.eps, ctx.share, ctx.group = eps, share, group
        return apply(BatchNormEval(eps), x, weight, bias, mean, variance)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, variance = ctx.saved_tensors
        grad, grad_x = in_kernel_layout(grad, x._spec), None
        sums = apply_many(BatchNormAffineBackward(ctx.eps), grad, x, mean, variance)
        if ctx.needs_input_grad[0]:
            shared = stack(sums)
            dist.all_reduce(shared, group=ctx.group)
            # The kernel divides by this rank's count.
            grad_x = apply(BatchNormBackward(ctx.eps), grad, x, weight, mean, variance, *shared.mul_(ctx.share))
        own = (each if needed else None for each, needed in zip(sums, ctx.needs_input_grad[1:], strict=False))
        return grad_x, *own, None, None, None, None, None

"""`DistributedDataParallel` inside `join`, where some ranks run out of batches before the others."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rushlight import distributed as dist
from rushlight.core import dtypes
from rushlight.distributed.algorithms.join import JoinHook
from rushlight.distributed.algorithms.packing import broadcast_all
from rushlight.ops.creation import full
from rushlight.ops.exchange import tensor
from rushlight.tensor import Tensor

if TYPE_CHECKING:
    from rushlight.nn.parallel.distributed import DistributedDataParallel


def agree_on_iteration(model: DistributedDataParallel, is_training: bool, syncs: bool) -> bool:
    """Share the buffers if those still training would. Return whether they will average."""
    size, rank = model.process_group.size(), model.process_group.rank()
    mine = [
        is_training and model.reducer.options.shares_group and any(x.training for x in model._synchronized_layers()),
        syncs,
        is_training and model.will_sync_module_buffers(),
        *(is_training and r == rank for r in range(size)),
    ]
    shared = tensor(mine, dtype=dtypes.int32, device=model.device)
    dist.all_reduce(shared, group=model.process_group)
    shares_statistics, averages, shares_buffers, *training = shared.tolist()
    if shares_statistics and not all(training):
        raise RuntimeError(
            f"DistributedDataParallel.join: rank {training.index(0)} has run out of inputs, and SyncBatchNorm needs "
            "every rank. Give that rank empty batches, or stop them all with throw_on_early_termination=True"
        )
    model.reducer.contributors = sum(training)
    model.reducer.divisor = size if model._divides_by_world_size else sum(training)
    if shares_buffers:
        model._sync_buffers(max(r for r in range(size) if training[r]))
    return bool(averages)


class Shadow(JoinHook):
    """What a rank does for the others once it has run out of batches."""

    def __init__(self, model: DistributedDataParallel) -> None:
        self._model = model
        self._own_grads: list[tuple[Tensor, Tensor | None]] = []

    def main_hook(self) -> None:
        model = self._model
        self._own_grads = self._own_grads or [(each, each._grad) for each in model.parameters()]
        if agree_on_iteration(model, is_training=False, syncs=False):
            model.reducer.shadow()

    def post_hook(self, is_last_joiner: bool) -> None:
        model, group = self._model, self._model.process_group
        for parameter, grad in self._own_grads:
            parameter._grad = grad
        self._own_grads = []
        model.reducer.contributors = model.reducer.divisor = group.size()
        last = full((1,), group.rank() if is_last_joiner else -1, dtype=dtypes.int32, device=model.device)
        dist.all_reduce(last, dist.ReduceOp.MAX, group)
        broadcast_all(list(model._kept(model.module.named_parameters()).values()), int(last), group)
        if model.forward_sync_buffers:
            model._sync_buffers(int(last))
        model.require_forward_param_sync = True  # The ranks' last iterations may have left it different.

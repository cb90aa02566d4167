"""A sampler that gives each process its own share of a dataset."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from rushlight.core.random import Generator
from rushlight.utils.data.sampler import Index_co, Sampler, count_batches, permutation


class DistributedSampler(Sampler[Index_co]):
    """Every `num_replicas`-th index of an order that all ranks agree on. Call `set_epoch` for a new order."""

    def __init__(
        self,
        dataset: Any,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        from rushlight import distributed as dist  # Here, since most programs that load data never need it.

        if (num_replicas is None or rank is None) and not dist.is_initialized():
            raise ValueError("DistributedSampler: call init_process_group first, or pass num_replicas and rank")
        num_replicas = dist.get_world_size() if num_replicas is None else num_replicas
        rank = dist.get_rank() if rank is None else rank
        if not 0 <= rank < num_replicas:
            raise ValueError(f"DistributedSampler: Invalid rank {rank}; it must be in [0, {num_replicas - 1}]")
        self.dataset, self.num_replicas, self.rank = dataset, num_replicas, rank
        self.shuffle, self.seed, self.drop_last, self.epoch = shuffle, seed, drop_last, 0
        self.num_samples = count_batches(len(dataset), num_replicas, drop_last)
        self.total_size = self.num_samples * num_replicas

    def __iter__(self) -> Iterator[Index_co]:
        order: Any = range(len(self.dataset))
        if self.shuffle:
            order = permutation(len(order), Generator().manual_seed(self.seed + self.epoch)).tolist()
        # The order wraps round, so that every rank takes the same number of steps.
        return itertools.islice(itertools.cycle(order), self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

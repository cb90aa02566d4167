"""Giving every rank of a `DistributedDataParallel` the first rank's model."""

from __future__ import annotations

import itertools
from typing import Any

from rushlight import distributed as dist
from rushlight.distributed.algorithms.packing import broadcast_all, dense_layout
from rushlight.tensor import Tensor


def start_alike(state: dict[str, Tensor], group: dist.ProcessGroup) -> None:
    _require_alike(state, group)
    _require_writable(state)
    broadcast_all(list(state.values()), 0, group)


def _require_alike(state: dict[str, Tensor], group: dist.ProcessGroup) -> None:
    """Every rank raises, not just the one that differs."""
    everyone: list[Any] = [None] * group.size()
    dist.all_gather_object(everyone, [(name, _describe(value)) for name, value in state.items()], group=group)
    for rank, theirs in enumerate(everyone):
        for first, other in itertools.zip_longest(everyone[0], theirs, fillvalue=("nothing", "its tensors have ended")):
            if first[1] != other[1]:
                raise RuntimeError(
                    f"DistributedDataParallel expects the same model on all ranks, but where rank 0 has "
                    f"{first[0]} ({first[1]}), rank {rank} has {other[0]} ({other[1]})"
                )


def _describe(value: Tensor) -> str:
    layout = dense_layout(value)
    strides = "" if layout.is_contiguous else f" and strides {layout.strides}"
    return f"{'trained' if value.requires_grad else 'fixed'} {layout.dtype} of shape {layout.shape}{strides}"


def _require_writable(state: dict[str, Tensor]) -> None:
    """Or only the ranks that receive would raise, and the first would be out of step with them."""
    for name, value in state.items():
        if value._spec.is_expanded:
            raise RuntimeError(
                f"DistributedDataParallel: {name} cannot take the first rank's values, since more than one element of "
                "it refers to a single memory location. Clone it after expanding it"
            )

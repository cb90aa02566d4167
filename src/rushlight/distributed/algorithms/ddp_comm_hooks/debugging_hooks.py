"""A hook that shows what a step would cost with no communication."""

from __future__ import annotations

from rushlight.distributed.algorithms.packing import GradBucket
from rushlight.futures import Future
from rushlight.tensor import Tensor

__all__ = ["noop_hook"]


def noop_hook(_: object, bucket: GradBucket) -> Future[Tensor]:
    """Leave each rank its own gradients."""
    future: Future[Tensor] = Future()
    future.set_result(bucket.buffer())
    return future

"""Averaging a bucket, as it is or in 16 bits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from rushlight import distributed as dist
from rushlight.core import dtypes
from rushlight.distributed.algorithms.packing import GradBucket
from rushlight.futures import Future
from rushlight.tensor import Tensor

__all__ = [
    "allreduce_hook",
    "bf16_compress_hook",
    "bf16_compress_wrapper",
    "fp16_compress_hook",
    "fp16_compress_wrapper",
]

CommHook: TypeAlias = Callable[[Any, GradBucket], "Future[Tensor]"]


def allreduce_hook(process_group: dist.ProcessGroup | None, bucket: GradBucket) -> Future[Tensor]:
    buffer = bucket.buffer().div_(dist.get_world_size(process_group))  # First, so that the sum cannot overflow.
    work = dist.all_reduce(buffer, group=process_group, async_op=True)
    assert work is not None
    return work.get_future().then(lambda done: done.value()[0])


def _in_dtype(dtype: dtypes.dtype, hook: CommHook, state: Any, bucket: GradBucket) -> Future[Tensor]:
    original = bucket.buffer()
    bucket.set_buffer(original.to(dtype))
    return hook(state, bucket).then(lambda done: original.copy_(done.value()))


def fp16_compress_hook(process_group: dist.ProcessGroup | None, bucket: GradBucket) -> Future[Tensor]:
    return _in_dtype(dtypes.float16, allreduce_hook, process_group, bucket)


def bf16_compress_hook(process_group: dist.ProcessGroup | None, bucket: GradBucket) -> Future[Tensor]:
    return _in_dtype(dtypes.bfloat16, allreduce_hook, process_group, bucket)


def fp16_compress_wrapper(hook: CommHook) -> CommHook:
    """A hook that gives `hook` each bucket in float16."""
    return lambda state, bucket: _in_dtype(dtypes.float16, hook, state, bucket)


def bf16_compress_wrapper(hook: CommHook) -> CommHook:
    """A hook that gives `hook` each bucket in bfloat16."""
    return lambda state, bucket: _in_dtype(dtypes.bfloat16, hook, state, bucket)

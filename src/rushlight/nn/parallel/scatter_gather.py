"""Cutting a batch among devices, and joining the results. Both look inside tuples, lists and dictionaries."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from rushlight.core import devices
from rushlight.cuda.selection import Device, existing
from rushlight.ops.joining import cat
from rushlight.tensor import Tensor
from rushlight.utils._containers import is_namedtuple

__all__ = ["gather", "scatter", "scatter_kwargs"]


def scatter(inputs: Any, target_gpus: Sequence[Device], dim: int = 0) -> Any:
    """One copy of `inputs` for each device, with its chunk of each tensor. A small batch leaves the last ones out."""
    if isinstance(inputs, Tensor):
        chunks = zip(inputs.chunk(len(target_gpus), dim), target_gpus, strict=False)
        return tuple(chunk.cuda(existing(target), non_blocking=True) for chunk, target in chunks)
    if not isinstance(inputs, tuple | list | dict) or not inputs:
        return [inputs] * len(target_gpus)
    items = inputs.values() if isinstance(inputs, dict) else inputs
    shares = zip(*(scatter(item, target_gpus, dim) for item in items), strict=False)
    if isinstance(inputs, dict):
        return [type(inputs)(zip(inputs, share, strict=True)) for share in shares]
    if is_namedtuple(inputs):
        return [type(inputs)(*share) for share in shares]
    return list(shares) if isinstance(inputs, tuple) else [list(share) for share in shares]


def scatter_kwargs(
    inputs: tuple[Any, ...], kwargs: dict[str, Any] | None, target_gpus: Sequence[Device], dim: int = 0
) -> tuple[tuple[Any, ...], tuple[dict[str, Any], ...]]:
    """Each device's positional arguments, and each one's keywords."""
    shares = scatter((inputs, kwargs or {}), target_gpus, dim) if inputs or kwargs else []
    return tuple(share[0] for share in shares), tuple(dict(share[1]) for share in shares)


def gather(outputs: Sequence[Any], target_device: Device, dim: int = 0) -> Any:
    """Join the tensors of `outputs` along `dim`, on a CUDA device, or for "cpu" and -1 on the CPU."""
    first = outputs[0]
    if isinstance(first, Tensor):
        return _joined(outputs, target_device, dim)
    if first is None:
        return None
    if not isinstance(first, tuple | list | dict):
        raise TypeError(
            f"gather: can join only tensors, None, and tuples, lists and dictionaries of them, but a replica returned "
            f"a {type(first).__name__}"
        )
    if any(len(each) != len(first) for each in outputs):
        raise ValueError(f"gather: the replicas must return as many items, not {[len(each) for each in outputs]}")
    if isinstance(first, dict):
        return type(first)((key, gather([each[key] for each in outputs], target_device, dim)) for key in first)
    items = [gather(column, target_device, dim) for column in zip(*outputs, strict=True)]
    return type(first)(*items) if is_namedtuple(first) else type(first)(items)


def _joined(tensors: Sequence[Tensor], target: Device, dim: int) -> Tensor:
    place = devices.CPU if target in (-1, "cpu", devices.CPU) else devices.device("cuda", existing(target))
    if dim == 0 and all(each.ndim == 0 for each in tensors):
        warnings.warn("gather: all input tensors were scalars, so the result is a vector of them", stacklevel=3)
        tensors = [each.view(1) for each in tensors]
    return cat([each.to(place) for each in tensors], dim)

"""How a worker stacks samples: straight into the buffers that will carry them.

Each function gives None for anything unusual, and the general operations then decide the result or the error.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rushlight.core import devices, dtypes
from rushlight.core.spec import Spec
from rushlight.core.tensor import array_over, read, uninitialized
from rushlight.tensor import Tensor
from rushlight.utils.data._utils.buffers import LEAST_SHARED, Lender
from rushlight.utils.data._utils.packing import tensor_over

lender: Lender | None = None  # Set in a worker.


def stack_tensors(parts: Sequence[Any]) -> Tensor | None:
    if not all(map(is_plain, parts)):
        return None
    spec = parts[0]._spec
    if not spec.numel or any(part._spec is not spec for part in parts):
        return None
    stacked = _new(spec.new((len(parts), *spec.shape)))
    if not spec.is_contiguous:
        for row, part in zip(stacked.unbind(), parts, strict=True):
            row.copy_(part)
        return stacked
    target, itemsize = stacked._storage.buffer().data, spec.dtype.itemsize
    size = spec.numel * itemsize
    for place, part in enumerate(parts):
        buffer, start = part._storage.value.buffer, part._offset * itemsize
        source = part._storage.buffer() if buffer is None else buffer
        target[place * size : (place + 1) * size] = source.data[start : start + size]
    return stacked


def stack_arrays(parts: Sequence[Any]) -> Tensor | None:
    shape, dtype = parts[0].shape, parts[0].dtype
    for part in parts:
        if type(part) is not np.ndarray or part.shape != shape or part.dtype != dtype:
            return None
        if not part.flags.c_contiguous and min(part.strides) < 0:
            return None
    if not dtype.isnative:
        return None
    stacked = _new(Spec.of((len(parts), *shape), dtypes.from_numpy(dtype), devices.CPU))
    target = array_over(stacked._storage.buffer(), stacked._spec, 0)
    for place, part in enumerate(parts):
        target[place] = part
    return stacked


def gather_rows(tensors: Sequence[Any], indices: Sequence[Any]) -> list[Tensor] | None:
    """What stacking these rows of each tensor would give, without making the rows."""
    if not indices or not all(type(index) is int for index in indices) or not all(map(is_plain, tensors)):
        return None
    reach = max(max(indices) + 1, -min(indices))
    if not all(each._spec.ndim and reach <= each._spec.shape[0] for each in tensors):
        return None
    places, batch = np.array(indices), []
    for tensor in tensors:
        rows = _new(tensor._spec.with_size(0, len(places)))
        target = array_over(rows._storage.buffer(), rows._spec, 0)
        if tensor._spec.is_contiguous:
            np.take(read(tensor), places, 0, target, "wrap")  # The default mode would go through a temporary.
        else:
            target[...] = read(tensor)[places]  # `take` would first copy the whole of it.
        batch.append(rows)
    return batch


def is_plain(tensor: Any) -> bool:
    return type(tensor) is Tensor and tensor._spec.device is devices.CPU and not tensor.requires_grad


def _new(spec: Spec) -> Tensor:
    nbytes = spec.numel * spec.dtype.itemsize
    if lender is None or nbytes < LEAST_SHARED:
        return uninitialized(spec)
    return tensor_over(lender.allocate(nbytes), spec)

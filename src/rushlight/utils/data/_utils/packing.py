"""A batch as a message: a pickle, with its large tensors and arrays set apart in shared buffers."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rushlight.backends.interface import Array, Shape
from rushlight.core import devices, dtypes, events
from rushlight.core.spec import Spec
from rushlight.core.storage import Storage
from rushlight.core.tensor import new_tensor
from rushlight.memory.keeper import keeper
from rushlight.memory.origin import here
from rushlight.memory.values import Value
from rushlight.tensor import Tensor
from rushlight.utils.data._utils.buffers import LEAST_SHARED, Delivery, Lender, Window, may_keep


class Parcel(NamedTuple):
    body: bytes | None  # None if it is large, and so is the last of the lent buffers.
    delivery: Delivery


def pack(make: Callable[[], Any], lender: Lender) -> Parcel:
    """The batch is made here, so that no caller holds it when the lender asks who does."""

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        with buffer.raw() as data:
            if data.nbytes >= LEAST_SHARED:
                lender.add(data)
            return data.nbytes < LEAST_SHARED

    stream = io.BytesIO()
    try:
        _dump(make(), stream, stays_inside)
        if stream.tell() < LEAST_SHARED:
            return Parcel(stream.getvalue(), lender.deliver())
        lender.add(stream.getbuffer())
        return Parcel(None, lender.deliver())
    except BaseException:
        lender.cancel()
        raise


def unpack(body: bytes | None, windows: list[Window]) -> Any:
    source = np.asarray(windows.pop()).data if body is None else body
    return pickle.loads(source, buffers=map(_opened, windows))


def tensor_over(buffer: Array, spec: Spec) -> Tensor:
    return new_tensor(Storage(Value(buffer, devices.allocator_of(devices.CPU), here())), spec)


def _dump(batch: Any, stream: io.BytesIO, stays_inside: Callable[[pickle.PickleBuffer], bool]) -> None:
    try:
        _Pickler(stream, protocol=5, buffer_callback=stays_inside).dump(batch)
    except Exception as error:
        error.add_note("A DataLoader worker could not pickle its batch, which is how it reaches the main process.")
        raise


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, Tensor):
            return NotImplemented
        if obj.requires_grad and not obj.is_leaf:
            raise RuntimeError("a graph cannot follow a non-leaf tensor that requires grad. Return tensor.detach()")
        if type(obj) is not Tensor or obj._spec.device is not devices.CPU or obj.__dict__:
            return NotImplemented
        # Of a row or a crop, only its own elements travel.
        tensor = obj if obj._spec.span <= obj._spec.numel else obj.detach().clone()
        spec, buffer = tensor._spec, tensor._storage.buffer()
        start, nbytes = tensor._offset * spec.dtype.itemsize, spec.span * spec.dtype.itemsize
        data = pickle.PickleBuffer(buffer if nbytes == len(buffer) else buffer[start : start + nbytes])  # type: ignore[arg-type]
        return _rebuild, (data, spec.shape, spec.strides, spec.dtype, obj.requires_grad)


def _opened(window: Window) -> Array:
    return np.asarray(window) if may_keep(window) else np.array(window)


def _rebuild(data: Any, shape: Shape, strides: Shape, dtype: dtypes.dtype, requires_grad: bool) -> Tensor:
    """The tensor is like any other: it counts in the budget, and can be spilled, which returns its block."""
    allocator, origin = devices.allocator_of(devices.CPU), here()
    with keeper.lock:
        keeper.safe_point()
        if isinstance(data, np.ndarray) and isinstance(data.base, Window):
            buffer = allocator.adopt(data.base.block.nbytes, lambda: data, origin)
        else:
            buffer = allocator.allocate(len(data), origin)
            buffer[:] = np.frombuffer(data, np.uint8)
        tensor = new_tensor(Storage(Value(buffer, allocator, origin)), Spec.of(shape, dtype, devices.CPU, strides))
    events.imported(tensor)
    return tensor.requires_grad_() if requires_grad else tensor

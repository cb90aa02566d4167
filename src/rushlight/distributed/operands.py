"""Tensors as the plain bytes that are sent and received.

A collective writes as `mutate` does: recipes that read the old value are freed from it first, and the new value has no
recipe. So nothing that is replayed ever communicates.
"""

from __future__ import annotations

import numpy as np

from rushlight.backends.interface import Array
from rushlight.core.devices import CPU, device
from rushlight.core.dispatch import mutate
from rushlight.core.spec import Spec
from rushlight.core.storage import Counter
from rushlight.core.tensor import new_tensor, uninitialized
from rushlight.memory.keeper import keeper
from rushlight.ops.copying import Copy
from rushlight.tensor import Tensor


class Operands:
    """The buffers of one operation. They are pinned for as long as the arrays that this returns are held."""

    def __init__(self, place: device) -> None:
        self._place = place  # Where the engine can reach memory. A tensor that is elsewhere, or strided, is staged.
        self._staged: list[tuple[Tensor, Tensor]] = []

    def read(self, tensor: Tensor, apart: bool = False) -> Array:
        """With `apart`, the bytes are a copy in any case."""
        if apart or not self._is_direct(tensor):
            tensor = _copy(self._staging(tensor), tensor)
        return _bytes(tensor)

    def write(self, tensor: Tensor, reads: bool = False) -> Array:
        """Bytes that `tensor` has once `finish` has been called. With `reads`, they start as its elements."""
        if tensor._spec.is_expanded:
            raise RuntimeError(
                "unsupported operation: more than one element of the written-to tensor refers to a single memory "
                f"location (shape {tensor._spec.shape}, strides {tensor._spec.strides}). Please clone() it first."
            )
        if not self._is_direct(tensor):
            staging = self._staging(tensor)
            self._staged.append((tensor, _copy(staging, tensor) if reads else staging))
            tensor = staging
        with keeper.lock:
            array = _bytes(tensor)
            if isinstance(array, np.ndarray) and not array.flags.writeable:
                raise RuntimeError("cannot write to a tensor over a read-only NumPy array. Please clone() it first.")
            keeper.before_write(tensor._storage)
            tensor._storage.writes += 1  # As in PyTorch, the version stays.
        return array

    def finish(self) -> None:
        while self._staged:
            _copy(*self._staged.pop())

    def _is_direct(self, tensor: Tensor) -> bool:
        return tensor._spec.device is self._place and tensor.is_contiguous()

    def _staging(self, tensor: Tensor) -> Tensor:
        return _dense_like(tensor, self._place)


def alias(tensor: Tensor, spec: Spec, start: int = 0) -> Tensor:
    """Like `.data`: a write through it spoils no graph that has saved `tensor`."""
    return new_tensor(tensor._storage, spec, tensor._offset + start, Counter())


def host_bytes(size: int) -> Array:
    """Scratch that counts in the budget."""
    with keeper.lock:
        keeper.safe_point()
        return keeper.allocators[str(CPU)].allocate(size)


def _bytes(tensor: Tensor) -> Array:
    spec = tensor._spec
    start = tensor._offset * spec.dtype.itemsize
    return tensor._storage.buffer()[start : start + spec.numel * spec.dtype.itemsize]


def _dense_like(tensor: Tensor, place: device) -> Tensor:
    return uninitialized(tensor._spec.new(tensor._spec.shape, tensor._spec.dtype).on(place))


def _copy(target: Tensor, source: Tensor) -> Tensor:
    if target._spec.device is not source._spec.device:  # Between devices, a copy only moves bytes.
        if not source.is_contiguous():
            source = _copy(_dense_like(source, source._spec.device), source)
        if not target.is_contiguous():
            source = _copy(_dense_like(source, target._spec.device), source)
    mutate(Copy(), [alias(target, target._spec)], source)
    return target

"""Storages in memory that other processes can map. Each process that holds one counts it in its own budget."""

from __future__ import annotations

import time
import weakref
from typing import NamedTuple

from rushlight.backends.cpu import shared
from rushlight.backends.interface import Array, Sharing
from rushlight.core import devices
from rushlight.core.storage import Storage
from rushlight.memory.allocator import Allocator
from rushlight.memory.keeper import keeper
from rushlight.memory.origin import Origin, here
from rushlight.memory.values import Value

_PATIENCE = 2.0  # Seconds.

# So that tensors which share memory where they are sent from are views of one storage where they arrive.
_storages: weakref.WeakValueDictionary[tuple[Allocator, int, int], Storage] = weakref.WeakValueDictionary()


class Handle(NamedTuple):
    """A storage on its way to another process."""

    ticket: shared.Ticket
    start: int
    nbytes: int


def can_share(storage: Storage) -> bool:
    return storage.value.allocator.backend.sharing is not None


def is_shared(storage: Storage) -> bool:
    return _place(storage.value) is not None


def _place(value: Value) -> tuple[shared.Block, int] | None:
    if value.exposure is None or value.buffer is None or (sharing := value.allocator.backend.sharing) is None:
        return None
    return sharing.locate(value.buffer)


def _sharing_of(allocator: Allocator) -> Sharing:
    assert allocator.backend.sharing is not None
    return allocator.backend.sharing


def share(storage: Storage, is_background: bool = False) -> None:
    """Move the bytes to shared memory, where they are never evicted. Arrays and addresses keep the old ones.

    A queue sends from a thread of its own, while the program goes on. It passes `is_background`, to wait for a kernel
    that has the old buffer, whose writes would otherwise be lost.
    """
    deadline = time.monotonic() + _PATIENCE * is_background
    while True:
        with keeper.lock:
            value = storage.value
            if is_shared(storage) or not can_share(storage):
                return
            is_in_use = value.buffer is not None and value.is_pinned() and not value.is_exposed
            if not is_in_use or storage.fixed is not None or time.monotonic() >= deadline:
                return _move(storage)
        time.sleep(0.001)


def _move(storage: Storage) -> None:
    old = storage.buffer()
    allocator, origin, nbytes = storage.value.allocator, storage.value.origin, len(old)
    buffer = allocator.adopt(nbytes, lambda: _sharing_of(allocator).create(nbytes), origin)
    buffer[:] = old
    keeper.before_write(storage)
    storage.value, storage.fixed = _exposed(buffer, allocator, origin), None
    _storages[allocator, allocator.backend.address(buffer), nbytes] = storage


def send(storage: Storage) -> Handle:
    """`storage` is shared."""
    value, place = storage.value, _place(storage.value)
    assert place is not None and value.buffer is not None
    _sharing_of(value.allocator).publish(value.buffer)
    return Handle(place[0].ticket(), place[1], value.nbytes)


def receive(handle: Handle, device: devices.device) -> Storage:
    block = shared.redeem(handle.ticket)
    whole = _sharing_of(devices.allocator_of(device)).open(block)
    return storage_over(whole if len(whole) == handle.nbytes else whole[handle.start :][: handle.nbytes], device)


def storage_over(buffer: Array, device: devices.device = devices.CPU) -> Storage:
    """`buffer` is shared memory, and counts in the budget for as long as it lives."""
    allocator, origin = devices.allocator_of(device), here()
    key = allocator, allocator.backend.address(buffer), len(buffer)
    with keeper.lock:
        storage = _storages.get(key)
        if storage is None:
            keeper.safe_point()
            allocator.adopt(len(buffer), lambda: buffer, origin)
            storage = _storages[key] = Storage(_exposed(buffer, allocator, origin))
        return storage


def _exposed(buffer: Array, allocator: Allocator, origin: Origin) -> Value:
    value = Value(buffer, allocator, origin)
    value.exposure = weakref.ref(buffer)
    return value

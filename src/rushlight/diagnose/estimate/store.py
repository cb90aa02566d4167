"""Where hollow devices spill to. It keeps the books and the limit of a real store, and has no file."""

from __future__ import annotations

import weakref

import numpy as np

from rushlight.backends.interface import Array
from rushlight.diagnose.estimate.buffers import Buffer, holds_guess, may_have_data
from rushlight.memory.spill.settings import settings


class _Done:
    def is_done(self) -> bool:
        return True

    def finish(self) -> None:
        """Only the clock knows that a transfer takes time."""


class _HollowSlot:
    """Light values are kept, since the script's path may depend on them."""

    def __init__(self, store: HollowStore, nbytes: int) -> None:
        self._store, self._nbytes = store, nbytes
        self._data: Array | None = None  # None for zeros.
        self._is_guess = False

    def write(self, buffer: Array) -> _Done:
        has_data = may_have_data(buffer)
        self._data = np.array(buffer) if has_data and buffer.any() else None
        self._is_guess = holds_guess(buffer) or not has_data
        return self._moved()

    def read(self, buffer: Array, at_once: bool) -> _Done:
        assert isinstance(buffer, Buffer)
        if self._data is not None:
            np.copyto(buffer, self._data)
        elif buffer.base is None:  # A mapping is zeros already.
            buffer.fill(0)
        buffer.is_guess = self._is_guess
        return self._moved()

    def peek(self) -> Array:
        buffer = np.zeros(self._nbytes, np.uint8).view(Buffer)
        self.read(buffer, at_once=True)
        return buffer

    def _moved(self) -> _Done:
        self._store.transfers += 1
        self._store.moved_bytes += self._nbytes
        return _Done()


class HollowStore:
    name = "an imaginary store"

    def __init__(self, seconds_per_byte: float, unit: int) -> None:
        """Eviction chooses as in a real run only if these are the real store's."""
        self.seconds_per_byte, self._unit = seconds_per_byte, unit
        self.size = self.peak_size = 0
        self.transfers = self.moved_bytes = 0  # In both directions.
        self._sizes: dict[object, int] = {}

    def reserve(self, nbytes: int, budget: int) -> _HollowSlot:
        size = nbytes + -nbytes % self._unit
        settings.require_room(self.size + size, budget)
        slot = _HollowSlot(self, nbytes)
        self._sizes[weakref.ref(slot, self._release)] = size
        self.size += size
        self.peak_size = max(self.peak_size, self.size)
        return slot

    def shrink(self) -> None:
        """Each slot is given back as it dies."""

    def _release(self, reference: object) -> None:
        self.size -= self._sizes.pop(reference)

"""`Storage`: the memory that a tensor and its views share."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

import numpy as np

from rushlight.backends.cpu.backend import cpu
from rushlight.backends.interface import Array, Backend
from rushlight.core import events
from rushlight.memory.allocator import lease_of
from rushlight.memory.errors import tolerated
from rushlight.memory.keeper import keeper
from rushlight.memory.origin import Origin, here
from rushlight.memory.values import Value

if TYPE_CHECKING:
    from rushlight.core.saved import Saved


class Counter:
    """Counts writes, so that backward can tell that a saved tensor has changed."""

    __slots__ = ("__weakref__", "version", "written")
    written: Origin  # Of the last write. Unset while the version is 0.

    def __init__(self) -> None:
        self.version = 0

    def count(self, origin: Origin) -> None:
        self.written = origin
        self.version += 1

    def fork(self) -> Counter:
        """A counter that goes on from here, and holds no memory."""
        forked = Counter()
        if self.version:
            forked.version, forked.written = self.version, self.written
        return forked


class Storage(Counter):
    """Points at its current value. It is also the counter of its tensors, except those made by `.data`."""

    __slots__ = ("fixed", "saver", "value", "writes")

    def __init__(self, value: Value) -> None:
        self.version = self.writes = 0  # `writes` also counts those through `.data`.
        self.value = value
        self.saver: weakref.ref[Saved] | None = None  # Diagnosis notes the last to save a view of it here.
        self.fixed: Array | None = None  # Pins the buffer for good, once its address is known outside.

    def buffer(self) -> Array:
        """The bytes, restored if need be, and pinned while the result lives. For reading only."""
        if events.opened:
            events.opened(self)
        with keeper.lock:
            keeper.safe_point()
            return keeper.pin([self.value])[0]

    def readable(self) -> tuple[Array, Backend]:
        """`buffer`, and its back end. Spilled bytes can be read with no room for them, as when the disk is full."""
        with keeper.lock:
            copy = self.value.copy
            if copy is not None and self.value.buffer is None:
                with tolerated:
                    return self.buffer(), self.value.allocator.backend
                if self.value.copy is copy:
                    return keeper.stewards[self.value.allocator].spiller.peek(self.value), cpu
            return self.buffer(), self.value.allocator.backend

    def address(self) -> int:
        self.fixed = self.buffer()
        return self.value.allocator.backend.address(self.fixed)

    def grow(self, nbytes: int) -> None:
        """Have at least `nbytes`, keeping the contents."""
        if nbytes <= self.value.nbytes:
            return
        if self.value.is_exposed:
            raise RuntimeError(
                "Trying to resize storage that is not resizable: NumPy or another process shares its memory"
            )
        with keeper.lock:
            old, allocator = self.buffer(), self.value.allocator
            origin = here()
            larger = allocator.allocate(nbytes, origin)
            larger[: len(old)] = old
            keeper.before_write(self)
            self.value, self.fixed = Value(larger, allocator, origin), None

    def expose(self) -> Array:
        """The bytes, for code that may write to them unseen for as long as the result or a view of it lives."""
        with keeper.lock:
            buffer = self.buffer()
            if lease := lease_of(buffer):
                lease.shared = here()
            window = self.value.exposure() if self.value.exposure else None
            if window is None:
                keeper.before_write(self)
                # Through a memoryview, or NumPy would make views of the window point straight at the buffer.
                window = np.asarray(buffer.data)
                self.value.exposure = weakref.ref(window)
            return window

"""`Storage`: the memory that a tensor and its views share."""

from __future__ import annotations

import weakref

import numpy as np

from rushlight.backends.interface import Array
from rushlight.memory.keeper import keeper
from rushlight.memory.values import Value


class Counter:
    """Counts writes, so that backward can tell that a saved tensor has changed."""

    __slots__ = ("version",)

    def __init__(self) -> None:
        self.version = 0


class Storage(Counter):
    """Points at its current value. It is also the counter of its tensors, except those made by `.data`."""

    __slots__ = ("__weakref__", "fixed", "value")

    def __init__(self, value: Value) -> None:
        self.version = 0
        self.value = value
        self.fixed: Array | None = None  # Pins the buffer for good, once its address is known outside.

    def buffer(self) -> Array:
        """The bytes, restored if need be, and pinned while the result lives. For reading only."""
        with keeper.lock:
            keeper.safe_point()
            return keeper.pin([self.value])[0]

    def address(self) -> int:
        self.fixed = self.buffer()
        return int(self.fixed.__array_interface__["data"][0])

    def grow(self, nbytes: int) -> None:
        """Have at least `nbytes`, keeping the contents."""
        if nbytes <= self.value.nbytes:
            return
        if self.value.is_exposed:
            raise RuntimeError("Trying to resize storage that is not resizable: NumPy shares its memory")
        with keeper.lock:
            old, allocator = self.buffer(), self.value.allocator
            larger = allocator.allocate(nbytes)
            larger[: len(old)] = old
            keeper.before_write(self)
            self.value, self.fixed = Value(larger, allocator), None

    def expose(self) -> Array:
        """The bytes, for code that may write to them unseen for as long as the result or a view of it lives."""
        with keeper.lock:
            buffer = self.buffer()
            window = self.value.exposure() if self.value.exposure else None
            if window is None:
                keeper.before_write(self)
                # Through a memoryview, or NumPy would make views of the window point straight at the buffer.
                window = np.asarray(buffer.data)
                self.value.exposure = weakref.ref(window)
            return window

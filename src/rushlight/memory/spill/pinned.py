"""Spilling from a CUDA device to pinned host memory, on streams of its own."""

from __future__ import annotations

import functools
import weakref
from collections import deque

from rushlight.backends import placement
from rushlight.backends.cuda.interface import Device, Event, Stream
from rushlight.backends.interface import Array
from rushlight.memory.allocator import Allocator
from rushlight.memory.origin import SPILLED
from rushlight.memory.sizes import format_size
from rushlight.memory.spill.settings import settings

# Replays are priced as on a CPU. A GPU is some 100 times as fast as that, and its bus moves about 20 GB/s.
_SECONDS_PER_BYTE = 100 / 20e9


class _Queued:
    def __init__(self, done: Event) -> None:
        self.done = done

    def is_done(self) -> bool:
        return self.done.query()

    def finish(self) -> None:
        """The host need not wait: the device orders each use of a buffer, and its freeing, after the last."""


class _PinnedSlot:
    def __init__(self, store: PinnedStore, host: Array, token: object) -> None:
        self._store, self._host, self._token = store, host, token
        self._written: Event | None = None

    def write(self, buffer: Array) -> _Queued:
        transfer = self._copy(self._store.streams[0], buffer, self._host)
        self._written = transfer.done
        return transfer

    def read(self, buffer: Array, at_once: bool) -> _Queued:
        assert self._written is not None
        self._store.streams[1].wait(self._written)
        return self._copy(self._store.streams[1], self._host, buffer)

    def peek(self) -> Array:
        assert self._written is not None
        self._written.synchronize()
        return self._host

    def _copy(self, stream: Stream, source: Array, target: Array) -> _Queued:
        device = self._store.device
        current = device.stream
        try:
            device.stream = stream
            device.transfer(source, target)
        finally:
            device.stream = current
        done = device.new_event(timed=False)
        done.record(stream)
        return _Queued(done)


class PinnedStore:
    """Its memory counts in the books of the host, and so in the host's budget."""

    name, seconds_per_byte = "pinned host memory", _SECONDS_PER_BYTE

    def __init__(self, device: Device, host: Allocator) -> None:
        self.device, self._host = device, host
        self._sizes: dict[object, int] = {}  # By weak references to the slots, which join `_dead` as those die.
        self._dead: deque[object] = deque()
        self._size = 0

    @functools.cached_property
    def streams(self) -> tuple[Stream, Stream]:
        """Out and in, since the bus carries both at once."""
        return self.device.new_stream(0), self.device.new_stream(0)

    @property
    def size(self) -> int:
        while self._dead:
            slot = self._dead[0]
            self._size -= self._sizes[slot]
            del self._sizes[slot], self._dead[0]
        return self._size

    def reserve(self, nbytes: int, budget: int) -> _PinnedSlot:
        size, host = self.device.pinned_size(nbytes), self._host
        total = self.size + size
        settings.require_room(total, budget)
        if settings.limit is None and 2 * total * placement.sharers() > host.backend.capacity():
            raise OSError(f"it takes no more than half of the host's {format_size(host.backend.capacity())}")
        token = host.set_aside_if_it_fits(size, SPILLED)
        if token is None:
            raise OSError(f"the host's budget of {format_size(host.limit or 0)} is full")
        try:
            slot = _PinnedSlot(self, self.device.pinned(nbytes), token)
        except (MemoryError, RuntimeError) as error:
            raise OSError(f"the system refused it: {error}") from None
        self._sizes[weakref.ref(slot, self._dead.append)] = size
        self._size += size
        return slot

    def shrink(self) -> None:
        """Each slot is given back as it dies."""

"""Moves one device's values to its store and back, ahead of need where it can."""

from __future__ import annotations

import heapq
import itertools
import math
import weakref
from collections import OrderedDict

from rushlight.backends.interface import Array
from rushlight.memory import errors
from rushlight.memory.allocator import Allocator, lease_of
from rushlight.memory.history import History
from rushlight.memory.spill.settings import settings
from rushlight.memory.spill.store import Slot, Store, Transfer
from rushlight.memory.values import Value

_SECONDS_PER_TRANSFER = 40e-6


class Copy:
    """A value's bytes in the store. It lasts until they change, so an unchanged value is written once."""

    __slots__ = ("owner", "slot", "staged", "transfer")

    def __init__(self, owner: Value, slot: Slot) -> None:
        self.owner, self.slot = weakref.ref(owner), slot
        # A buffer that the value does not have at present: it is being written out, or read in ahead of need.
        self.staged: Array | None = None
        self.transfer: Transfer | None = None


class _Line(OrderedDict[Copy, int]):
    """The sizes of staged buffers, oldest first. No call, and so no interrupt, comes between a change and its sum."""

    nbytes = 0

    def add(self, copy: Copy, nbytes: int) -> None:
        if copy not in self:
            self[copy] = nbytes
            self.nbytes += nbytes

    def discard(self, copy: Copy) -> None:
        if copy in self:
            self.nbytes -= self[copy]
            del self[copy]


class Spiller:
    """A buffer is let go only once its write is known to have succeeded. If that fails, the value has it back."""

    def __init__(self, history: History, allocator: Allocator, store: Store | None) -> None:
        self._history, self._allocator, self.store = history, allocator, store
        self.fault: str | None = None  # Why the last write failed. No other is tried until this is cleared.
        self._outgoing, self._incoming = _Line(), _Line()
        self._awaited: list[tuple[float, int, weakref.ref[Value]]] = []  # A heap, by when each is due.
        self._ties = itertools.count()

    @property
    def is_on(self) -> bool:
        return self.store is not None and self._allocator.budget is not None and settings.is_on

    @property
    def outgoing_bytes(self) -> int:
        return self._outgoing.nbytes

    @property
    def incoming_bytes(self) -> int:
        return self._incoming.nbytes

    @property
    def expects_any(self) -> bool:
        return bool(self._awaited or self._incoming)

    def transfer_cost(self, nbytes: int) -> float:
        return math.inf if self.store is None else _SECONDS_PER_TRANSFER + nbytes * self.store.seconds_per_byte

    def cost(self, value: Value) -> float:
        """Of spilling a resident value and reading it back."""
        if value.copy is not None:
            return self.transfer_cost(value.nbytes)
        return 2 * self.transfer_cost(value.nbytes) if self.fault is None and self.is_on else math.inf

    def can_take(self, value: Value) -> bool:
        """Dropping memory that is pinned, or is not Rushlight's, would free none."""
        return self.is_on and value.buffer is not None and not value.is_pinned() and lease_of(value.buffer) is not None

    def spill(self, value: Value) -> bool:
        """Take the buffer from `value`, which is not pinned. Return False if the store has no room."""
        copy = value.copy
        if copy is None:
            assert self.store is not None and value.buffer is not None
            try:
                copy = Copy(value, self.store.reserve(value.nbytes, self._allocator.budget or 0))
            except OSError as error:
                self.fault = _reason(error)
                return False
            copy.staged, copy.transfer = value.buffer, copy.slot.write(value.buffer)
            self._outgoing.add(copy, value.nbytes)
            self._allocator.spilled_bytes += value.nbytes
        if self._allocator.journal is not None:
            self._allocator.journal.spilled(value)
        self._history.evictable.pop(value, None)
        value.copy, value.buffer = copy, None
        self._allocator.evicted_bytes += value.nbytes
        if value.due < math.inf:
            heapq.heappush(self._awaited, (value.due, next(self._ties), weakref.ref(value)))
        return True

    def settle_oldest(self, wait: bool = True) -> bool:
        """Let go of the buffer that has been on its way out for longest. Return False if there is none to let go."""
        for copy in self._outgoing:
            if wait or copy.transfer is None or copy.transfer.is_done():
                self._finish_write(copy)
                copy.staged = None
                self._outgoing.discard(copy)
                return True
            break
        return False

    def settle(self) -> None:
        """Leave no buffer staged."""
        while self.settle_oldest():
            pass
        self.cancel_prefetches()

    def start_afresh(self) -> None:
        """Settle, forget any fault, and let the store give back what it can."""
        self.settle()
        self.fault = None
        if self.store is not None:
            self.store.shrink()

    def cancel_prefetches(self) -> bool:
        """Return whether there were any."""
        copies = list(self._incoming)
        for copy in copies:
            self._cancel_prefetch(copy)
        return bool(copies)

    def next_due(self, now: float) -> Value | None:
        """The spilled value that is expected to be needed first, and is not yet on its way."""
        while self._incoming and _is_forgotten(oldest := next(iter(self._incoming)), now):
            self._cancel_prefetch(oldest)
        while self._awaited:
            due, _, reference = self._awaited[0]
            value = reference()
            is_out = value is not None and value.buffer is None and value.copy and value.copy not in self._incoming
            if value is not None and is_out and now < due == value.due:
                return value
            heapq.heappop(self._awaited)
        return None

    def prefetch(self, value: Value) -> None:
        """Start to read the value that `next_due` gave. The caller has made room."""
        copy = value.copy
        if copy is None or copy in self._outgoing:
            self.load(value)
            return
        buffer = self._buffer_for(value)
        self._incoming.add(copy, value.nbytes)
        copy.staged, copy.transfer = buffer, copy.slot.read(buffer, at_once=False)

    def load(self, value: Value) -> None:
        """Give a spilled value a buffer again. If it cannot be read but has a recipe, leave it to be replayed."""
        copy = value.copy
        if copy is None:
            return
        if copy in self._outgoing:
            self._finish_write(copy)
        elif not self._finish_read(copy):
            buffer = self._buffer_for(value)
            try:
                copy.slot.read(buffer, at_once=True).finish()
            except OSError as error:
                if value.recipe is None:
                    raise self._unreadable(value, error) from None
                value.copy = None
                return
            copy.staged = buffer
        # In this order, no interrupt can leave a buffer both staged and open to writes.
        staged, copy.staged = copy.staged, None
        self._outgoing.discard(copy)
        self._incoming.discard(copy)
        if value.buffer is None and staged is not None:
            self._history.give_buffer(value, staged)

    def peek(self, value: Value) -> Array:
        """The bytes of a spilled value, in host memory that no budget counts."""
        assert value.copy is not None
        try:
            return value.copy.slot.peek()
        except OSError as error:
            raise self._unreadable(value, error) from None

    def _unreadable(self, value: Value, error: OSError) -> OSError:
        assert self.store is not None
        return errors.unreadable(value.nbytes, value.origin[0], self.store.name, _reason(error))

    def _buffer_for(self, value: Value) -> Array:
        buffer = self._allocator.allocate(value.nbytes, value.origin)
        if self._allocator.journal is not None:
            self._allocator.journal.read_back(value, buffer)
        return buffer

    def _cancel_prefetch(self, copy: Copy) -> None:
        self._finish_read(copy)
        copy.staged = None
        self._incoming.discard(copy)

    def _finish_write(self, copy: Copy) -> None:
        if copy.transfer is None:
            return
        try:
            copy.transfer.finish()
        except OSError as error:
            self.fault, value = _reason(error), copy.owner()
            if value is not None and value.copy is copy:
                assert copy.staged is not None
                self._history.give_buffer(value, copy.staged)
                value.copy = None
        copy.transfer = None

    def _finish_read(self, copy: Copy) -> bool:
        """Return whether the staged buffer is filled. If not, reading it on demand will tell why."""
        try:
            if copy.transfer is not None:
                copy.transfer.finish()
        except OSError:
            copy.staged = None
        copy.transfer = None
        return copy.staged is not None


def _reason(error: OSError) -> str:
    return error.strerror or str(error)


def _is_forgotten(copy: Copy, now: float) -> bool:
    """Whether a prefetched value has died, or was not needed when it was due."""
    value = copy.owner()
    return value is None or value.copy is not copy or value.due < now - _SECONDS_PER_TRANSFER

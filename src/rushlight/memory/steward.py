"""Makes room on one device: when an allocation needs it, and ahead of time, so that transfers overlap with work."""

from __future__ import annotations

import gc
from collections.abc import Callable, Container

from rushlight.memory import errors
from rushlight.memory.allocator import Allocator
from rushlight.memory.eviction import LARGE, Evictor, Victim, drop
from rushlight.memory.history import History
from rushlight.memory.itinerary import Itinerary
from rushlight.memory.spill.spiller import Spiller
from rushlight.memory.spill.store import Store
from rushlight.memory.values import Value

# Shares of the budget.
_BULKY = 1 / 256
_WRITE_AHEAD, _DROP_AHEAD = 1 / 8, 1 / 32
_READ_AHEAD = 1 / 8

LEAST_WORTH_SPILLING = 256  # Bytes. The objects that stand for a value take more than this.

# Each is told of a device's first eviction under a budget.
on_first_eviction: list[Callable[[Steward], None]] = []


class Steward:
    def __init__(self, history: History, itinerary: Itinerary, allocator: Allocator, store: Store | None) -> None:
        self._history, self._itinerary, self.allocator = history, itinerary, allocator
        self.spiller = Spiller(history, allocator, store)
        self.evictor = Evictor(history, itinerary, allocator, self.spiller)
        self._has_evicted = False
        self._collect_after = self._size_at_collection = 0

    def make_room(self, size: int, spared: Container[Value]) -> None:
        """Free memory until `size` more bytes fit in the limit, or raise OutOfMemoryError."""
        allocator, spiller = self.allocator, self.spiller
        if allocator.automatic and size > (allocator.limit or 0):
            self._free_forgotten_memory()  # The budget may have grown since it was measured.
        if allocator.least_listed > LARGE and not allocator.fits(size):
            self._list_values(LARGE)
        remedies = [self._try_spilling_again, self._free_forgotten_memory, self._list_small_values]
        while not allocator.fits(size):
            assert allocator.limit is not None
            if size > allocator.limit:
                raise self._error(size)  # No eviction could help.
            if self._is_short_of(size) and (victim := self.evictor.any(spared)):
                self._evict(victim)
            elif not spiller.settle_oldest() and not spiller.cancel_prefetches():
                if not remedies:
                    raise self._error(size)
                remedies.pop(0)()
        if spiller.outgoing_bytes:
            self._write_ahead(size, spared)

    def prefetch(self) -> None:
        """Start to read what will soon be needed, as far as that takes room only from what is needed much later."""
        allocator, spiller, now = self.allocator, self.spiller, self._itinerary.now
        while allocator.limit is not None and (value := spiller.next_due(now)) is not None:
            window = int(allocator.limit * _READ_AHEAD)
            lead = 2 * spiller.transfer_cost(window)
            if value.due > now + lead or (spiller.incoming_bytes + value.nbytes > 2 * window):
                return
            size = allocator.rounded(value.nbytes)
            while not allocator.fits(size):
                victim = self.evictor.best(()) if self._is_short_of(size) else None
                if victim is not None and victim.time_until_needed > lead + (value.due - now):
                    self._evict(victim)
                elif not spiller.settle_oldest(wait=False):
                    return
            with errors.tolerated:  # An automatic budget may shrink just now.
                spiller.prefetch(value)
                continue
            return

    def _is_short_of(self, size: int) -> bool:
        """Whether it would not fit even once all writes have finished."""
        return not self.allocator.fits(size - self.spiller.outgoing_bytes)

    def _write_ahead(self, size: int, spared: Container[Value]) -> None:
        """Start to write the next victims. Their buffers stay until the room is needed, and they can have them back."""
        assert self.allocator.limit is not None
        while self._is_short_of(size + int(self.allocator.limit * _WRITE_AHEAD)):
            victim = self.evictor.best(spared)
            if victim is None:
                return
            is_write = victim.by_spill and victim.value.copy is None
            if not is_write and not self._is_short_of(size + int(self.allocator.limit * _DROP_AHEAD)):
                return
            self._evict(victim)

    def _evict(self, victim: Victim) -> None:
        allocator, store = self.allocator, self.spiller.store
        assert allocator.limit is not None
        if not victim.by_spill:
            drop(self._history, victim.value)
            self._history.bulky = allocator.limit * _BULKY
        elif not self.spiller.spill(victim.value):
            return
        elif store is not None and allocator.spilled_bytes > self._collect_after:
            self._collect_if_grown(store)
        if not self._has_evicted and allocator.budget is not None:
            self._has_evicted = True
            for listener in on_first_eviction:
                listener(self)

    def _collect_if_grown(self, store: Store) -> None:
        """Python's collector counts objects, not bytes, so it could leave dead cycles to fill the store."""
        if store.size > 2 * self._size_at_collection + (self.allocator.budget or 0):
            gc.collect()
            self._history.catch_up()
            self._size_at_collection = store.size
        self._collect_after = self.allocator.spilled_bytes + (self.allocator.budget or 0) // 4

    def _try_spilling_again(self) -> None:
        self.spiller.fault = None

    def _free_forgotten_memory(self) -> None:
        self.allocator.drop_scratch()
        gc.collect()
        self._history.catch_up()
        for constant in list(self._history.held):
            self._history.shed(constant)
        self.spiller.fault = None  # What has died may have left room in the store.
        if self.allocator.automatic:
            self.allocator.measure_automatic_budget()

    def _list_small_values(self) -> None:
        self._list_values(LEAST_WORTH_SPILLING)

    def _list_values(self, least: int) -> None:
        """Listing every value would slow every operation. So it begins with a search, once those of a size matter."""
        allocator = self.allocator
        if self.spiller.is_on and allocator.least_listed > least:
            for each in gc.get_objects():
                # Ctrl-C, or a switch of threads, can leave one without its fields. `haunts` is the last to be set.
                is_whole = type(each) is Value and hasattr(each, "haunts")
                if is_whole and each.allocator is allocator and each.nbytes >= least:
                    each.enlist()
            allocator.least_listed = least

    def _error(self, size: int) -> errors.OutOfMemoryError:
        allocator, spiller = self.allocator, self.spiller
        assert allocator.limit is not None
        if allocator.ceiling is not None and allocator.allocated + size > allocator.ceiling:
            return errors.full(allocator.device, allocator.ceiling, size, allocator.allocated, self._spill_note())
        movable = 0
        if size > allocator.limit:
            spiller.settle()
            allocator.collect()
            movable = sum(value.nbytes for value in self.evictor.candidates() if not value.is_pinned())
        unevictable = allocator.allocated - movable
        can_spill = spiller.is_on and spiller.fault is None
        return errors.over_budget(allocator.device, allocator.limit, size, unevictable, can_spill, self._spill_note())

    def _spill_note(self) -> str:
        spiller = self.spiller
        if spiller.store is None or not spiller.is_on or spiller.fault is None:
            return ""
        return f" Spilling to {spiller.store.name} has stopped, with no tensor lost: {spiller.fault}."

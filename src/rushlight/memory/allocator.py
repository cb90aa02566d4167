"""One device's buffers, its books and its cap."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from rushlight.backends import placement
from rushlight.backends.interface import Array, Backend
from rushlight.memory import errors
from rushlight.memory.cache import PageCache
from rushlight.memory.origin import UNKNOWN, Origin
from rushlight.memory.sizes import LARGEST

if TYPE_CHECKING:
    from rushlight.memory.values import Value

_SMALL = 64 << 10  # Smaller buffers come from the back end's own pool, where rounding to pages would waste too much.
_SLACK, _LEAST_SLACK = 1 / 16, 4 << 20  # The cache may outgrow the peak by this much, which spares most moves of pages.
_CALM = 1 / 8  # Until a program first uses this share of its budget, preparing to evict would only cost time.
_TRIM = 1 / 256  # Of the limit: given back on top, or each small buffer would take a system call.
_KEPT_SCRATCH = 1 / 32  # Of the budget, at most.
_ALWAYS_LISTED = 1 << 20  # Listing a value costs a microsecond. Smaller ones are looked for when they are wanted.

# An automatic budget leaves this share of the device, within these bounds, to Python, NumPy and other processes.
_HEADROOM, _LEAST_HEADROOM, _MOST_HEADROOM = 1 / 16, 64 << 20, 1 << 30
_LOOK_EVERY = 512 << 20  # It is measured again each time that this much has been allocated.


class Lease(weakref.ref[Array]):
    """The record of a buffer, which joins the queue of frees when the buffer dies."""

    __slots__ = ("address", "note", "number", "origin", "shared", "size")
    __eq__, __hash__ = object.__eq__, object.__hash__  # Not the buffer's.
    address: int  # 0 unless the memory returns to the cache.
    size: int
    origin: Origin
    shared: Origin  # Where NumPy was last given the buffer, and unset until then.
    # The journal's own, and unset without one.
    note: Any
    number: int


def lease_of(buffer: Array) -> Lease | None:
    """None for memory that is not Rushlight's."""
    for reference in weakref.getweakrefs(buffer):
        if type(reference) is Lease:
            return reference
    return None


class Journal(Protocol):
    """Is told of each entry in one allocator's books, under the keeper's lock."""

    def allocated(self, lease: Lease) -> None: ...

    def freed(self, lease: Lease) -> None: ...

    def restored(self, lease: Lease) -> None:
        """A replay has filled this buffer."""

    def spilled(self, value: Value) -> None:
        """It is about to lose its buffer."""

    def read_back(self, value: Value, buffer: Array) -> None:
        """This new buffer is for a spilled value."""


class Allocator:
    """Hands out buffers, and holds `allocated + cached` to its limit: the budget or the ceiling, whichever is less.

    A buffer is an array of bytes, and every view of it keeps it alive. Its memory is reused only once it has died,
    so no mistake above this room can make two live arrays overlap. Dying runs no Python code, only a list's
    `append`, so it is safe in any thread and at any moment. All methods need the keeper's lock.
    """

    def __init__(self, device: str, backend: Backend, make_room: Callable[[Allocator, int], None]) -> None:
        self.device, self.backend = device, backend
        self.budget: int | None = None
        self.automatic = False
        self.count_sharers: Callable[[], int] = placement.sharers  # The ranks that use this device.
        self._share = 1, LARGEST  # How many they were, and what each may have of an automatic budget.
        self.records = False  # Whether operations leave recipes.
        self.is_busy = False  # Whether eviction has come into sight, under this budget.
        self.values: dict[weakref.ref[Value], None] = {}  # Those of `least_listed` bytes or more.
        self.least_listed = _ALWAYS_LISTED
        self.ceiling: int | None = None  # The size of a device. Unlike a budget, it starts no recording of recipes.
        self.limit: int | None = None
        self.allocations = 0
        self.allocated = self.peak_allocated = self.peak_reserved = 0
        self.evicted_bytes = self.spilled_bytes = self.recomputed_bytes = self.recomputed_operations = 0
        self.journal: Journal | None = None
        self._make_room = make_room
        self._pages = backend.pages
        self._cache = PageCache(backend.pages)
        self._leases: dict[Lease, None] = {}
        self._freed: list[Lease] = []
        self._on_free = self._freed.append
        self._scratch: Array | None = None
        self._borrower: Callable[[], Array | None] = lambda: None
        self._high_water = self._until_next_look = 0
        self._leeway = self._granted = 0  # What can be allocated before `_admit` must look, and what that last allowed.

    @property
    def reserved(self) -> int:
        return self.allocated + self._cache.size

    def set_limits(self, budget: int | None, ceiling: int | None) -> None:
        self.budget, self.ceiling = budget, ceiling
        self._leeway = self._granted = 0
        self.limit = min((each for each in (budget, ceiling) if each is not None), default=None)

    def leases(self) -> list[Lease]:
        """Those of all live buffers."""
        self.collect()
        return list(self._leases)

    def rounded(self, nbytes: int) -> int:
        """What the books count for a buffer."""
        return nbytes + -nbytes % (self._pages.small_unit if nbytes < _SMALL else self._pages.page_size)

    def allocate(self, nbytes: int, origin: Origin = UNKNOWN) -> Array:
        pages = self._pages
        size = nbytes + -nbytes % (pages.small_unit if nbytes < _SMALL else pages.page_size)  # Spares a call.
        if self._freed:
            self.collect()
        self._leeway -= size
        if self._leeway < 0:
            self._admit(size)
        try:
            if pages.is_pool:
                return self._lease(self._from_pool(nbytes, size), 0, size, origin)
            if nbytes < _SMALL:
                return self._lease(pages.small(nbytes), 0, size, origin)
            address = self._cache.take(size) or self._new_range(size)
            return self._lease(pages.wrap(address, nbytes), address, size, origin)
        except MemoryError:
            self._repair()
            raise errors.refused(self.device, size, self.allocated) from None
        except BaseException:
            self._repair()
            raise

    def _from_pool(self, nbytes: int, size: int) -> Array:
        """The driver may refuse what the books allow, since others share the device. Then evict more, and ask again."""
        ceiling = self.ceiling
        try:
            while True:
                try:
                    return self._pages.small(nbytes)
                except MemoryError:
                    self.collect()
                    self.set_limits(self.budget, max(self.allocated - 1, 1))
                self._make_room(self, size)
        finally:
            if self.ceiling != ceiling:
                self.set_limits(self.budget, ceiling)
                self._until_next_look = 0

    def scratch(self, nbytes: int) -> Array:
        """`allocate`, for a buffer that dies with the kernel that uses it.

        A full budget has only scattered holes, from which each call's scratch would have to be gathered anew. So once
        it has evicted, one such buffer is kept.
        """
        limit = self.budget * _KEPT_SCRATCH if self.budget is not None and self.evicted_bytes else 0
        if nbytes > limit or self._borrower() is not None:
            return self.allocate(nbytes)
        if self._scratch is None or len(self._scratch) < nbytes:
            self.drop_scratch()
            self._scratch = self.allocate(nbytes)
        lent = self._scratch[:nbytes]
        self._borrower = weakref.ref(lent)
        return lent

    def drop_scratch(self) -> None:
        self._scratch = None

    def set_aside(self, size: int) -> object:
        """Count `size` bytes that another library will allocate, for as long as the returned token lives."""
        self._reserve(size)
        return self._lease(self._pages.small(0), 0, size, UNKNOWN)

    def adopt(self, nbytes: int, make: Callable[[], Array], origin: Origin) -> Array:
        """Make room for a buffer from elsewhere, and count it for as long as it lives."""
        size = self.rounded(nbytes)
        self._reserve(size)
        try:
            return self._lease(make(), 0, size, origin)
        except MemoryError as error:
            raise errors.refused(self.device, size, self.allocated) from error

    def set_aside_if_it_fits(self, size: int, origin: Origin) -> object | None:
        """`set_aside`, with no eviction."""
        if not self.fits(size):
            return None
        self._leeway -= size
        return self._lease(self._pages.small(0), 0, size, origin)

    def note_restored(self, buffer: Array, origin: Origin) -> None:
        if (lease := lease_of(buffer)) is not None:
            lease.origin = origin
            if self.journal is not None:
                self.journal.restored(lease)

    def collect(self) -> None:
        """Enter the queued frees in the books."""
        try:
            while self._freed:
                lease = self._freed.pop()
                del self._leases[lease]
                self.allocated -= lease.size
                if lease.address:
                    self._cache.put(lease.address, lease.size)
                if self.journal is not None:
                    self.journal.freed(lease)
        except BaseException:
            self._repair()
            raise

    def dying_bytes(self) -> int:
        return sum(lease.size for lease in self._freed[:])

    def fits(self, size: int) -> bool:
        self.collect()
        return self.limit is None or self.allocated + size <= self.limit

    def trim(self) -> None:
        """Shrink the cache until what is reserved is within the limit."""
        if self.limit is not None and self.reserved > self.limit:
            self._cache.release(self.reserved - self.limit + int(self.limit * _TRIM))

    def empty_cache(self) -> None:
        self.collect()
        self._cache.release(self._cache.size)
        self._pages.release()
        if self.backend.sharing is not None:
            self.backend.sharing.collect()
        self._high_water = self.allocated

    def reset_peaks(self) -> None:
        self.collect()
        self.peak_allocated, self.peak_reserved = self.allocated, self.reserved

    def measure_automatic_budget(self) -> None:
        capacity, available = self.backend.capacity(), self.backend.available()
        least = 0 if available is None and self.ceiling else _LEAST_HEADROOM  # An emulated device may be tiny.
        headroom = int(min(max(capacity * _HEADROOM, least), _MOST_HEADROOM))
        ours = capacity if available is None else min(capacity, self.reserved + available)
        budget = min(max(ours - headroom, ours // 2), self.ceiling or ours)
        # What is free later shrinks as the other ranks fill their shares, so it is divided only once.
        if (sharers := self.count_sharers()) != self._share[0]:
            self._share = sharers, budget // sharers
        budget = min(budget, self._share[1])
        self.set_limits(budget, self.ceiling)
        # A pool need not look often, since its driver refuses where the host's would kill the process.
        self._until_next_look = budget if self._pages.is_pool else min(_LOOK_EVERY, budget // 4)

    def _reserve(self, size: int) -> None:
        self.collect()
        self._leeway -= size
        self._admit(size)

    def _admit(self, size: int) -> None:
        if not self.is_busy and self.budget is not None and self.allocated + size > self.budget * _CALM:
            self.is_busy = self.records = True
        if self.automatic:
            self._until_next_look -= self._granted - self._leeway
            self._leeway = self._granted = 0
            if self._until_next_look < 0:
                self.measure_automatic_budget()
        if self.limit is not None and self.allocated + size > self.limit:
            self._make_room(self, size)
        # Frees only add to the room, so it is safe not to count them.
        watched = LARGEST if self.limit is None else self.limit
        if self.budget is not None and not self.is_busy:
            watched = min(watched, int(self.budget * _CALM))
        room = watched - self.allocated - size
        self._leeway = self._granted = min(room, self._until_next_look) if self.automatic else room

    def _new_range(self, size: int) -> int:
        self._high_water = max(self._high_water, self.allocated + size)
        limit = self._high_water + max(self._high_water * _SLACK, _LEAST_SLACK)
        if self.reserved + size <= (limit if self.limit is None else min(limit, self.limit)):
            return self._pages.map(size)
        return self._cache.gather(size)

    def _lease(self, buffer: Array, address: int, size: int, origin: Origin) -> Array:
        lease = Lease(buffer, self._on_free)
        lease.address, lease.size, lease.origin = address, size, origin
        self._leases[lease] = None
        self.allocated = allocated = self.allocated + size
        self.allocations += 1
        reserved = allocated + self._cache.size
        if self.limit is not None and reserved > self.limit:
            self.trim()  # Nothing has touched the new buffer yet, so the process has not grown.
            reserved = self.reserved
        if allocated > self.peak_allocated:
            self.peak_allocated = allocated
        if reserved > self.peak_reserved:
            self.peak_reserved = reserved
        if self.journal is not None:
            self.journal.allocated(lease)
        return buffer

    def _repair(self) -> None:
        """Derive the books again, after an exception such as Ctrl-C cut an update short."""
        leases = list(self._leases)
        dead = [lease for lease in leases if lease() is None]
        queued = set(self._freed)
        self._freed += [lease for lease in dead if lease not in queued]
        self.allocated = sum(lease.size for lease in leases)
        self._cache.repair()

"""One device's allocations and frees, boiled down as they come so that a run of any length takes bounded memory.

The first and the last few thousand allocations each become a moment. Between them, a moment is the fullest instant of a
stretch, and the stretches double in length whenever there are too many. So the peak is always kept.
"""

from __future__ import annotations

import heapq
import itertools
import operator
import time
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from rushlight.backends.interface import Array
from rushlight.diagnose.kinds import Kind
from rushlight.memory.allocator import Allocator, Lease, lease_of
from rushlight.memory.origin import Site
from rushlight.memory.values import Value

_CHUNK = 1900  # Allocations.
_EXACT_CHUNKS = 2  # At each end.
_MAX_COARSE = 4000
_FIRST_STRIDE = 32
_TRACED_CHUNKS = 16  # Kept whole, for the snapshot.
_HOLDINGS = 10

_KINDS, _OTHER = tuple(Kind), Kind.OTHER

Key: TypeAlias = tuple[Kind, Site]


class Stage:
    """Where the program is. The recorder moves it on."""

    now = 0, 0  # The phase, and the optimizer steps so far.


class Allocation(NamedTuple):
    site: Site
    caller: Site  # Of the forward pass that it is in; else the same.
    time: float
    evicted: int  # The bytes so far.
    budget: int | None
    stage: tuple[int, int]


_FIELDS = len(Allocation._fields)


class Moment(NamedTuple):
    total: int
    allocation: Allocation
    by_kind: tuple[int, ...]
    held: list[tuple[Key, int]]
    span: int  # The allocations that it stands for.


class Buffer(NamedTuple):
    number: int
    size: int
    site: Site


class Chunk:
    """Entries in flat columns. With an object for each, the garbage collector took longer than all the recording."""

    def __init__(self, first: int) -> None:
        self.first = first  # Buffers are numbered as they are allocated, and these are from this one on.
        # For each entry: a buffer's number, complemented for a free, and what it adds to the bytes in use.
        self.numbers: list[int] = []
        self.changes: list[int] = []
        self.new_kinds: dict[int, Kind] = {}  # By place: the entries that only change a buffer's kind.
        # For each allocation.
        self.places: list[int] = []
        self.details: list[Any] = []
        self.kinds = bytearray([_OTHER]) * _CHUNK

    def allocation(self, index: int) -> Allocation:
        return Allocation(*self.details[index * _FIELDS : (index + 1) * _FIELDS])


class _Books:
    def __init__(self) -> None:
        self._live: dict[int, tuple[Key, int]] = {}  # By number.
        self._by_key: dict[Key, int] = {}

    def copy(self) -> _Books:
        books = _Books()
        books._live, books._by_key = dict(self._live), dict(self._by_key)
        return books

    def enter(self, chunk: Chunk, stride: int) -> Iterator[Moment]:
        """Yield the fullest moment of every `stride` allocations."""
        levels, start = list(itertools.accumulate(chunk.changes)), 0
        for first in range(0, len(chunk.places), stride):
            places = chunk.places[first : first + stride]
            fullest = max(places, key=levels.__getitem__)
            self._apply(chunk, start, fullest + 1)
            start = fullest + 1
            by_kind = [0] * len(_KINDS)
            for (kind, _), size in self._by_key.items():
                by_kind[kind] += size
            held = heapq.nlargest(_HOLDINGS, self._by_key.items(), key=operator.itemgetter(1))
            allocation = chunk.allocation(chunk.numbers[fullest] - chunk.first)
            yield Moment(sum(by_kind), allocation, tuple(by_kind), held, len(places))
        self._apply(chunk, start, len(chunk.changes))

    def _apply(self, chunk: Chunk, start: int, end: int) -> None:
        live, by_key = self._live, self._by_key
        for place in range(start, end):
            number = chunk.numbers[place]
            if number >= 0 and place not in chunk.new_kinds:
                index, size = number - chunk.first, chunk.changes[place]
                key = _KINDS[chunk.kinds[index]], chunk.details[index * _FIELDS]
            elif booked := live.pop(max(number, ~number), None):
                key, size = booked
                if left := by_key.pop(key, 0) - size:
                    by_key[key] = left
                if number < 0:
                    continue
                key = chunk.new_kinds[place], key[1]
            else:
                continue
            live[number] = key, size
            by_key[key] = by_key.get(key, 0) + size


def _merged(first: Moment, second: Moment) -> Moment:
    return (second if second.total > first.total else first)._replace(span=first.span + second.span)


def _traffic(allocator: Allocator) -> tuple[int, int, int]:
    return allocator.evicted_bytes, allocator.recomputed_bytes, allocator.spilled_bytes


class Journal:
    """A lease's `note` is its kind. That is known only later, so entries wait a while before they are booked.

    Its methods need the keeper's lock.
    """

    def __init__(self, allocator: Allocator, stage: Stage) -> None:
        self.allocator, self._stage = allocator, stage
        self.peak_reserved = allocator.reserved  # The allocator's own may be older, or be reset by the program.
        self._traffic_before = _traffic(allocator)
        self.left: list[Buffer] = []  # What was alive when it was closed.
        self._chunk = Chunk(0)
        self._waiting = deque([self._chunk])
        self.recent = deque([self._chunk], maxlen=_TRACED_CHUNKS)
        self._opening: list[Chunk] = []
        self._books = _Books()
        self._coarse: list[Moment] = []
        self._stride = _FIRST_STRIDE
        self._last_leases: weakref.WeakKeyDictionary[Value, Lease] = weakref.WeakKeyDictionary()  # Of spilled values.

    def allocated(self, lease: Lease) -> None:
        if len(self._chunk.places) == _CHUNK:
            self._begin_chunk()
        chunk, allocator, (site, call) = self._chunk, self.allocator, lease.origin
        number = chunk.first + len(chunk.places)
        lease.note, lease.number = _OTHER, number
        caller = site if call is None else call[1].site
        details = site, caller, time.perf_counter(), allocator.evicted_bytes, allocator.budget, self._stage.now
        # No call lies between these, so neither can a Ctrl-C.
        chunk.places += (len(chunk.numbers),)
        chunk.details += details
        chunk.numbers += (number,)
        chunk.changes += (lease.size,)
        if allocator.reserved > self.peak_reserved:
            self.peak_reserved = allocator.reserved

    def freed(self, lease: Lease) -> None:
        chunk = self._chunk
        chunk.numbers += (~lease.number,)
        chunk.changes += (-lease.size,)

    def restored(self, lease: Lease) -> None:
        if chunk := self._waiting_chunk_of(lease):
            chunk.details[(lease.number - chunk.first) * _FIELDS] = lease.origin[0]
        self.mark(lease, Kind.SAVED_FOR_BACKWARD)

    def spilled(self, value: Value) -> None:
        if (lease := self.lease_for(value)) is not None:
            self._last_leases[value] = lease

    def read_back(self, value: Value, buffer: Array) -> None:
        earlier, lease = self.lease_for(value), lease_of(buffer)
        if lease is not None:
            self._last_leases[value] = lease
            self.mark(lease, _OTHER if earlier is None else earlier.note)

    def lease_for(self, value: Value) -> Lease | None:
        """The one that bears its kind. While it is spilled, that is its last buffer's."""
        if value.buffer is not None:
            return lease_of(value.buffer)
        return None if value.copy is None else self._last_leases.get(value)

    def mark(self, lease: Lease, kind: Kind) -> None:
        """It is of this kind, and as far as can still be said, always was."""
        if kind < lease.note:
            lease.note = kind
            if chunk := self._waiting_chunk_of(lease):
                chunk.kinds[lease.number - chunk.first] = kind
            else:
                self.change_kind(lease, kind)

    def change_kind(self, lease: Lease, kind: Kind) -> None:
        """It is of this kind from now on."""
        chunk = self._chunk
        chunk.new_kinds[len(chunk.numbers)] = kind
        chunk.numbers += (lease.number,)
        chunk.changes += (0,)

    def _waiting_chunk_of(self, lease: Lease) -> Chunk | None:
        place = (lease.number - self._waiting[0].first) // _CHUNK
        return self._waiting[place] if place >= 0 else None

    def _begin_chunk(self) -> None:
        self._chunk = Chunk(self._chunk.first + _CHUNK)
        self._waiting.append(self._chunk)
        self.recent.append(self._chunk)
        if len(self._waiting) > _EXACT_CHUNKS:
            self._book(self._waiting.popleft())

    def _book(self, chunk: Chunk) -> None:
        is_opening = len(self._opening) < _EXACT_CHUNKS
        moments = list(self._books.enter(chunk, _CHUNK if is_opening else self._stride))
        if is_opening:
            self._opening.append(chunk)
            return
        coarse = self._coarse
        for moment in moments:
            coarse.append(_merged(coarse.pop(), moment) if coarse and coarse[-1].span < self._stride else moment)
        if len(coarse) > _MAX_COARSE:
            self._coarse = [*map(_merged, coarse[::2], coarse[1::2]), *coarse[len(coarse) // 2 * 2 :]]
            self._stride *= 2

    def close(self) -> None:
        self.allocator.collect()
        self.left = [Buffer(lease.number, lease.size, lease.origin[0]) for lease in self.allocator.leases()]

    def traffic(self) -> list[int]:
        """The bytes evicted, recomputed and spilled since it was opened."""
        return list(map(operator.sub, _traffic(self.allocator), self._traffic_before))

    def moments(self, stride: int = 1) -> list[Moment]:
        """`stride` applies to both ends. A large one is quick, and still finds the peak."""
        first, last = _Books(), self._books.copy()
        opening = [moment for chunk in self._opening for moment in first.enter(chunk, stride)]
        return [*opening, *self._coarse, *(moment for chunk in self._waiting for moment in last.enter(chunk, stride))]

    def peak(self) -> Moment | None:
        return max(self.moments(_CHUNK), key=lambda moment: moment.total, default=None)

"""Spilling from host memory to a file that has no name, and so goes with its process however that ends."""

from __future__ import annotations

import contextlib
import functools
import os
import select
import weakref

import numpy as np

from rushlight.backends import placement
from rushlight.backends.cpu import _runtime
from rushlight.backends.interface import Array
from rushlight.memory.cache import FreeRanges
from rushlight.memory.sizes import format_size
from rushlight.memory.spill.settings import default_directory, open_nameless, settings

BLOCK = 4096  # Writing part of a block would make the system read it first.
_WORTH_A_THREAD = 1 << 20  # Waking one takes as long as moving a tenth of this.
# The price is fixed, so that runs repeat, unless the disk proves this many times slower over a window of bytes.
_SECONDS_PER_BYTE, _SLOW, _WINDOW = 1e-9, 3, 256 << 20


# An entry for each fork. A hook in Python can be cut short by Ctrl-C, and the fork goes ahead. This one cannot.
_forks: list[None] = []


class _Extent(weakref.ref["_FileSlot"]):
    """The parts of a file that a slot has, as (start, length). It joins a queue when the slot dies."""

    __slots__ = ("pieces",)
    __eq__, __hash__ = object.__eq__, object.__hash__
    pieces: list[tuple[int, int]]


class _Heir:
    """A forked child and its own children, which may read `extents` until the last of them has closed a pipe."""

    def __init__(self, extents: set[_Extent]) -> None:
        self.extents = extents
        reader, writer = os.pipe()
        weakref.finalize(self, os.close, reader).atexit = False
        self.close_writer = weakref.finalize(self, os.close, writer)
        self.close_writer.atexit = False
        self._hangup = select.poll()
        self._hangup.register(reader, select.POLLIN)

    def has_ended(self) -> bool:
        return bool(self._hangup.poll(0))


class _File:
    """Only the process that opened it writes to it, and never where a forked child may still read."""

    def __init__(self, directory: str) -> None:
        self.directory, self.descriptor = directory, open_nameless(directory)
        weakref.finalize(self, os.close, self.descriptor).atexit = False  # An exit handler may still save a model.
        self.length = 0
        self.known_forks = len(_forks)  # After any other, neither process writes to it again.
        self._free = FreeRanges()
        self._extents: set[_Extent] = set()
        self._dead: list[_Extent] = []
        self._heirs: list[_Heir] = []
        self._inherited: list[_Extent] = []  # Dead here, but not in an heir.

    def growth_for(self, size: int) -> int:
        self._reclaim()
        if size > self._free.size:
            self._forget_ended_heirs()
        return max(size - self._free.size, 0)

    def bequeath(self) -> _Heir:
        self._forget_ended_heirs()
        self._heirs.append(_Heir(set(self._extents)))
        return self._heirs[-1]

    def _reclaim(self) -> None:
        while self._dead:
            self._extents.discard(extent := self._dead.pop())
            if any(extent in heir.extents for heir in self._heirs):
                self._inherited.append(extent)
            else:
                for start, length in extent.pieces:
                    self._free.put(start, length)

    def _forget_ended_heirs(self) -> None:
        living = [heir for heir in self._heirs if not heir.has_ended()]
        if len(living) < len(self._heirs):
            self._dead += self._inherited
            self._heirs, self._inherited = living, []
        self._reclaim()

    def is_empty(self) -> bool:
        return all(extent() is None for extent in self._extents)

    def assign(self, slot: _FileSlot, size: int) -> list[tuple[int, int]]:
        """The file grows only when it has no free block left."""
        start = self._free.take(size)
        pieces = list(self._free.take_pieces(size)) if start is None else [(start, size)]
        if growth := size - sum(length for _, length in pieces):
            pieces.append((self.length, growth))
            self.length += growth
        extent = _Extent(slot, self._dead.append)
        extent.pieces = pieces
        self._extents.add(extent)
        return pieces


class _FileSlot:
    def __init__(self, store: FileStore, file: _File, nbytes: int) -> None:
        self.store, self.file, self.nbytes = store, file, nbytes
        self.pieces = file.assign(self, _whole_blocks(nbytes))
        self.checksum = 0

    def write(self, buffer: Array) -> _FileTransfer:
        return _FileTransfer(self, buffer, True, at_once=self.nbytes < _WORTH_A_THREAD)

    def read(self, buffer: Array, at_once: bool) -> _FileTransfer:
        return _FileTransfer(self, buffer, False, at_once or self.nbytes < _WORTH_A_THREAD)

    def peek(self) -> Array:
        buffer = np.empty(self.nbytes, np.uint8)
        self.read(buffer, at_once=True).finish()
        return buffer


class _FileTransfer:
    def __init__(self, slot: _FileSlot, buffer: Array, writes: bool, at_once: bool) -> None:
        self._slot, self._writes = slot, writes
        self._handle = _runtime.start_transfer(slot.file.descriptor, buffer, slot.pieces, writes, at_once, slot)

    def is_done(self) -> bool:
        return _runtime.is_transferred(self._handle)

    def finish(self) -> None:
        slot = self._slot
        checksum, seconds = _runtime.finish_transfer(self._handle)
        slot.store.note_speed(slot.nbytes, seconds)
        if self._writes:
            slot.checksum = checksum
        # A disk can fail long after a write has returned, and the system then forgets the data without a word.
        elif checksum != slot.checksum:
            raise OSError("the disk gave back other bytes than were written")


class FileStore:
    def __init__(self) -> None:
        self.seconds_per_byte = _SECONDS_PER_BYTE
        self._file: _File | None = None  # The only one that is written to. The others go with their last slots.
        self._files: weakref.WeakSet[_File] = weakref.WeakSet()
        self._timed_bytes, self._timed_seconds = 0, 0.0
        self._forking: tuple[_File, _Heir] | None = None

    @property
    def name(self) -> str:
        return settings.directory or default_directory() or "a disk"

    @property
    def size(self) -> int:
        return sum(file.length for file in self._files)

    def reserve(self, nbytes: int, budget: int) -> _FileSlot:
        if self._file is not None and self._file.known_forks != len(_forks):
            self._file = None
        # If this is cut short, by Ctrl-C say, the file's books are never trusted again.
        file, self._file = self._file or self._open(), None
        if growth := file.growth_for(_whole_blocks(nbytes)):
            try:
                self._require_room(file, growth, budget)
            except OSError:
                self._file = file
                raise
        slot = _FileSlot(self, file, nbytes)
        self._file = file
        return slot

    def shrink(self) -> None:
        """A file that is left keeps its length until its last slot dies, so one that is still in use stays."""
        if self._file is not None and (self._file.is_empty() or self._file.directory != self.name):
            self._file = None

    def watch_forks(self) -> None:
        os.register_at_fork(
            before=self._before_fork,
            after_in_parent=functools.partial(self._after_fork, is_child=False),
            after_in_child=functools.partial(self._after_fork, is_child=True),
        )
        os.register_at_fork(before=functools.partial(_forks.append, None))  # The last to be registered runs first.

    def _before_fork(self) -> None:
        file, self._file = self._file, None
        if file is not None and file.known_forks == len(_forks) - 1:
            with contextlib.suppress(OSError):  # No descriptors are left for the pipe.
                self._forking = file, file.bequeath()

    def _after_fork(self, is_child: bool) -> None:
        forking, self._forking = self._forking, None
        if forking is not None and not is_child:
            self._file, heir = forking
            self._file.known_forks += 1
            heir.close_writer()

    def note_speed(self, nbytes: int, seconds: float) -> None:
        if nbytes >= _WORTH_A_THREAD:
            self._timed_bytes, self._timed_seconds = self._timed_bytes + nbytes, self._timed_seconds + seconds
        if (timed := self._timed_bytes) >= _WINDOW:
            measured = self._timed_seconds / timed
            self.seconds_per_byte = measured if measured > _SLOW * _SECONDS_PER_BYTE else _SECONDS_PER_BYTE
            self._timed_bytes, self._timed_seconds = 0, 0.0

    def _open(self) -> _File:
        directory = settings.directory or default_directory()
        if directory is None:
            raise OSError("each of the usual directories is in memory or cannot be written to. Name one with --spill")
        file = _File(directory)
        self._files.add(file)
        return file

    def _require_room(self, file: _File, growth: int, budget: int) -> None:
        size = self.size + growth
        settings.require_room(size, budget)
        disk = os.fstatvfs(file.descriptor)
        free = disk.f_bavail * disk.f_frsize
        # Some file systems tell no size.
        if disk.f_blocks and size * placement.sharers() > free - growth and settings.limit is None:
            raise OSError(f"it takes no more than it leaves, and the disk has {format_size(free)} free")


def _whole_blocks(nbytes: int) -> int:
    return nbytes + -nbytes % BLOCK

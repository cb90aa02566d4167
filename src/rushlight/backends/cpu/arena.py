"""The unnamed, sparse file in which a family of processes shares memory.

A *range* is whole pages: a header, then data. Offsets are never used twice, so the file's size is all the allocator
that there is. A process *holds* a range by a shared lock on it, which the kernel lets go however the process ends.
The header counts the tickets that are on their way. A range with no holder and no ticket is punched out.

These locks belong to a process and not to a descriptor, and closing any descriptor of the file ends them all. So a
process has one `Arena` for each file, and nothing else may open it. Callers keep other threads out.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import mmap
import os
import struct
import sys
from collections.abc import Container, Iterator

from rushlight.backends.cpu.libc import FAILED, libc

HEADER_SIZE = 64  # A cache line, so that the data is aligned.
_HEADER = struct.Struct("qq")  # The range's size, and its tickets.
_NAME_SIZE = 16  # The first page has the file's name, and its first byte is locked to take turns.
_PUNCH_HOLE, _DARWIN_PUNCH_HOLE = 0x3, 99
_LEAST_SWEPT = 16 << 20


class Arena:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.descriptor = descriptor
        self.name = os.pread(descriptor, _NAME_SIZE, 0)
        self._sweep_at = _LEAST_SWEPT

    @staticmethod
    def new() -> Arena:
        if sys.platform == "linux":
            descriptor = os.memfd_create("rushlight")  # Unlike /dev/shm, it has no limit of its own.
        else:
            import tempfile

            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        os.pwrite(descriptor, os.urandom(_NAME_SIZE).ljust(mmap.PAGESIZE, b"\0"), 0)
        return Arena(descriptor)

    def close(self) -> None:
        os.close(self.descriptor)

    def add(self, size: int) -> int:
        """Hold a new range, and return its offset."""
        with self._turn():
            offset = os.fstat(self.descriptor).st_size
            os.ftruncate(self.descriptor, offset + size)
            self._lock(fcntl.LOCK_SH, offset, size)
            os.pwrite(self.descriptor, _HEADER.pack(size, 0), offset)
        return offset

    def map(self, offset: int, size: int) -> int:
        address: int = libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, self.descriptor, offset)
        if address == FAILED:
            raise MemoryError(
                f"the operating system refused to map {size} bytes of shared memory. On Linux a process can keep about "
                "65,000 shared tensors (vm.max_map_count): clone() those that you collect"
            )
        return address

    def hold(self, offset: int, size: int) -> None:
        """For a range that someone is known to hold."""
        with self._turn():
            self._lock(fcntl.LOCK_SH, offset, size)

    def issue_ticket(self, offset: int) -> None:
        with self._turn():
            size, tickets = self._header(offset)
            os.pwrite(self.descriptor, _HEADER.pack(size, tickets + 1), offset)

    def redeem_ticket(self, offset: int) -> bool:
        """Hold the range in place of one of its tickets. False if it has gone."""
        with self._turn():
            size, tickets = self._header(offset)
            if size:
                self._lock(fcntl.LOCK_SH, offset, size)
                os.pwrite(self.descriptor, _HEADER.pack(size, max(tickets - 1, 0)), offset)
        return bool(size)

    def is_held_elsewhere(self, offset: int, size: int) -> bool:
        """For a range that this process holds."""
        with self._turn():
            if not self._take_alone(offset, size):
                return True
            self._lock(fcntl.LOCK_SH, offset, size)
        return False

    def let_go(self, offset: int, size: int) -> None:
        with self._turn():
            self._let_go(offset, size)

    def is_due_a_sweep(self) -> bool:
        return self.occupied() > self._sweep_at

    def sweep(self, ours: Container[int]) -> None:
        """Free the ranges whose last holders have ended without letting go. `ours` has the offsets that we hold."""
        offset = mmap.PAGESIZE
        with self._turn():
            while (offset := self._next_range(offset)) and (size := self._header(offset)[0] or mmap.PAGESIZE):
                if offset not in ours:
                    self._let_go(offset, size)
                offset += size
        self._sweep_at = max(_LEAST_SWEPT, self.occupied() * 5 // 4)

    def occupied(self) -> int:
        return 512 * os.fstat(self.descriptor).st_blocks

    def _next_range(self, offset: int) -> int:
        try:
            return os.lseek(self.descriptor, offset, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            return 0

    def _let_go(self, offset: int, size: int) -> None:
        if self._take_alone(offset, size):
            if sys.platform == "linux":
                libc.fallocate(self.descriptor, _PUNCH_HOLE, offset, size)
            else:
                fcntl.fcntl(self.descriptor, _DARWIN_PUNCH_HOLE, struct.pack("IIqq", 0, 0, offset, size))
        self._lock(fcntl.LOCK_UN, offset, size)

    def _take_alone(self, offset: int, size: int) -> bool:
        if self._header(offset)[1]:
            return False
        try:
            self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB, offset, size)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def _header(self, offset: int) -> tuple[int, ...]:
        return _HEADER.unpack(os.pread(self.descriptor, _HEADER.size, offset))

    def _lock(self, kind: int, offset: int, size: int) -> None:
        fcntl.lockf(self.descriptor, kind, size, offset)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        try:
            self._lock(fcntl.LOCK_EX, 0, 1)
            yield
        finally:
            self._lock(fcntl.LOCK_UN, 0, 1)

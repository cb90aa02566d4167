"""Host memory, straight from the operating system."""

from __future__ import annotations

import bisect
import itertools
import mmap
import sys

from rushlight.backends.cpu import _runtime
from rushlight.backends.cpu.libc import FAILED, libc
from rushlight.backends.interface import RangedPages

_HUGE_PAGE = 2 << 20
_MAP_FIXED, _MREMAP_MAYMOVE, _MREMAP_FIXED = 0x10, 1, 2

# Shorter runs of pages are dropped, not moved. Each run is a kernel mapping, and Linux allows 65,530 of those.
_SHORTEST_MOVE = 32 << 10
_PLENTY_OF_SEAMS = 20_000

_CAN_REMAP = sys.platform == "linux"


class HostPages(RangedPages):
    page_size = mmap.PAGESIZE
    wrap = staticmethod(_runtime.bytes_at)
    small = staticmethod(_runtime.new_bytes)

    def __init__(self) -> None:
        # Sorted addresses at which one kernel mapping may end and the next begin. `mremap` cannot cross one.
        self._seams: list[int] = []

    def map(self, size: int) -> int:
        # Huge pages take 512 times fewer faults, but only where the range is aligned to them.
        margin = _HUGE_PAGE if size >= _HUGE_PAGE else 0
        start = _map(None, size + margin)
        address = start + -start % _HUGE_PAGE if margin else start
        if margin:
            if address > start:
                libc.munmap(start, address - start)
            libc.munmap(address + size, start + margin - address)
            if sys.platform == "linux":
                libc.madvise(address, size, mmap.MADV_HUGEPAGE)
        self._mark_one_mapping(address, size)
        return address

    def unmap(self, address: int, size: int) -> None:
        libc.munmap(address, size)
        self._take_seams(address, size)

    def move(self, source: int, size: int, target: int) -> None:
        shortest = _SHORTEST_MOVE if len(self._seams) < _PLENTY_OF_SEAMS else 128 * _SHORTEST_MOVE
        bounds = sorted({source, *self._take_seams(source, size), source + size})
        for start, end in itertools.pairwise(bounds):
            length, place = end - start, target + start - source
            if _CAN_REMAP and length >= shortest:
                self._mark_one_mapping(place, length)
                if libc.mremap(start, length, length, _MREMAP_MAYMOVE | _MREMAP_FIXED, place) != FAILED:
                    continue
                _map(place, length)  # A failed `mremap` may have unmapped its target.
            libc.munmap(start, length)

    def _take_seams(self, address: int, size: int) -> list[int]:
        inside = slice(bisect.bisect_left(self._seams, address), bisect.bisect_left(self._seams, address + size))
        taken = self._seams[inside]
        del self._seams[inside]
        return taken

    def _mark_one_mapping(self, address: int, size: int) -> None:
        first, last = bisect.bisect_left(self._seams, address), bisect.bisect_right(self._seams, address + size)
        self._seams[first:last] = address, address + size


def _map(address: int | None, size: int) -> int:
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANON | (_MAP_FIXED if address else 0)
    start: int = libc.mmap(address, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0)
    if start == FAILED:
        raise MemoryError(f"the operating system refused {size} bytes")
    return start

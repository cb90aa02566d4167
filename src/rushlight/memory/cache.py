"""Free pages, kept for reuse so that a training step takes no page faults."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterator

from rushlight.backends.interface import Pages


class FreeRanges:
    """Of addresses, or of a file: best fit, with splitting and merging.

    A loop asks for the sizes that it has freed, so ranges are merged only when a request cannot be met otherwise. The
    last to be freed goes first, while the processor's caches still hold it.
    """

    def __init__(self) -> None:
        # The truth, from which `repair` derives the rest.
        self._size_at: dict[int, int] = {}
        self._unmerged: defaultdict[int, list[int]] = defaultdict(list)  # By size.
        self.repair()

    def repair(self) -> None:
        self._start_before = {start + size: start for start, size in self._size_at.items()}
        self._by_size = sorted((size, start) for start, size in self._size_at.items())
        self.size = sum(self._size_at.values()) + sum(size * len(each) for size, each in self._unmerged.items())

    def put(self, start: int, size: int) -> None:
        self._unmerged[size].append(start)
        self.size += size

    def take(self, size: int) -> int | None:
        """Return the address of `size` free bytes, if one range has them."""
        starts = self._unmerged.get(size)
        if starts:
            self.size -= size
            return starts.pop()
        if not self._by_size or self._by_size[-1][0] < size:
            self._merge()
        place = bisect.bisect_left(self._by_size, (size, 0))
        if place == len(self._by_size):
            return None
        start = self._by_size[place][1]
        self._cut(start, size)
        return start

    def take_pieces(self, size: int, smallest_first: bool = False) -> Iterator[tuple[int, int]]:
        """Yield the start and length of ranges that add up to `size`, as far as the free ones go."""
        if size > 0:
            self._merge()
        while size > 0 and self._by_size:
            start = self._by_size[0 if smallest_first else -1][1]
            length = self._cut(start, size)
            size -= length
            yield start, length

    def _merge(self) -> None:
        for freed, starts in self._unmerged.items():
            while starts:
                start, size = starts.pop(), freed
                self.size -= size
                if start + size in self._size_at:
                    size += self._remove(start + size)
                if start in self._start_before:
                    start = self._start_before[start]
                    size += self._remove(start)
                self._add(start, size)
        self._unmerged.clear()

    def _cut(self, start: int, at_most: int) -> int:
        size = self._remove(start)
        if size <= at_most:
            return size
        self._add(start + at_most, size - at_most)
        return at_most

    def _add(self, start: int, size: int) -> None:
        self._size_at[start] = size
        self._start_before[start + size] = start
        self.size += size
        bisect.insort(self._by_size, (size, start))

    def _remove(self, start: int) -> int:
        size = self._size_at.pop(start)
        del self._start_before[start + size]
        del self._by_size[bisect.bisect_left(self._by_size, (size, start))]
        self.size -= size
        return size


class PageCache(FreeRanges):
    """When no range is large enough, a new one is built from the pages of several.

    So free memory is always usable, and fragmentation is never a reason to evict.
    """

    def __init__(self, pages: Pages) -> None:
        super().__init__()
        self._pages = pages

    def gather(self, size: int) -> int:
        """Return the address of a new range, built from free pages as far as they go."""
        target, filled = self._pages.map(size), 0
        for start, length in self.take_pieces(size):
            self._pages.move(start, length, target + filled)
            filled += length
        return target

    def release(self, size: int) -> None:
        """Give at least `size` bytes back to the system, or all that there are. Scraps go first."""
        try:
            for start, length in self.take_pieces(size + -size % self._pages.page_size, smallest_first=True):
                self._pages.unmap(start, length)
        except BaseException:
            self.repair()
            raise

"""The unit that a survey counts: the memory of one storage."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from rushlight.diagnose.heap.paths import Path
from rushlight.diagnose.heap.piles import Pile
from rushlight.diagnose.heap.reflection import is_a
from rushlight.diagnose.heap.session import Leftover
from rushlight.diagnose.heap.walk import Sighting
from rushlight.diagnose.kinds import Kind
from rushlight.memory.allocator import Allocator, Lease, lease_of
from rushlight.memory.origin import NOWHERE, SPILLED, Origin, Site
from rushlight.memory.values import Value
from rushlight.ops.exchange import ForeignBytes

_base_of = vars(np.ndarray)["base"].__get__


class Block:
    def __init__(self, allocator: Allocator, lease: Lease | None, size: int, origin: Origin, holder: Path) -> None:
        self.allocator, self.size, self.origin, self.holder = allocator, size, origin, holder
        self.lease = lease  # None if it is evicted, or NumPy's.
        self.value: Value | None = None  # None if only an array or a kernel has it.
        self.is_evicted = self.is_spilled = False  # What is spilled is evicted too.
        self.kind = Kind.OTHER
        self.module: Path | None = None  # For a weight, its gradient and its state: the module that owns it.
        self.pile: Pile | None = None  # If the holder has it only through a graph.
        self.tensors: list[Sighting] = []  # Those over it that have names.
        self.views: list[tuple[int, Origin, Path]] = []  # The bytes, origin and name of each named view of it.
        self.leftover: Leftover | None = None  # If the holder is one that a prompt keeps unasked.
        self.is_needed = False  # Whether something other than those views needs it.

    def mark(self, kind: Kind) -> Block:
        self.kind = min(self.kind, kind)
        return self

    @property
    def site(self) -> Site:
        return NOWHERE if self.origin is SPILLED else self.origin[0]

    @property
    def takes_room(self) -> bool:
        """In the budget, or where that spills to."""
        return self.lease is not None or self.is_spilled


def size_of(blocks: Iterable[Block]) -> int:
    return sum(block.size for block in blocks)


def key_of(value: Value) -> int:
    return id(lease_for(value) or value)


def lease_for(value: Value) -> Lease | None:
    """A value that is on its way out or back in has no buffer, but takes up one."""
    return lease_under(value.copy.staged if value.buffer is None and value.copy is not None else value.buffer)


def lease_under(array: Any) -> Lease | None:
    """That of the buffer which `array` is, or is a view of, even by way of NumPy and back."""
    while array is not None:
        if lease := lease_of(array):
            return lease
        if type(array) is memoryview:
            array = array.obj
        elif type(array) is ForeignBytes:
            array = array.array
        else:
            array = _base_of(array) if is_a(array, np.ndarray) else None
    return None

"""The shared buffers in which a worker's large arrays reach the main process, and their reuse.

Each array has a numbered block to itself, which both processes keep mapped. The worker *lends* a block, and writes to
it again only once the main process has *returned* it, which is when the last array over it there has died. A block that
the program keeps is *surrendered* instead: both sides forget it, and it lives as long as those arrays do.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import mmap
import os
import sys
import threading
import weakref
from typing import NamedTuple

import numpy as np

from rushlight.backends.cpu import shared
from rushlight.backends.cpu.libc import libc
from rushlight.backends.interface import Array

LEAST_SHARED = 64 << 10  # Bytes. Copying fewer through the socket costs less.

_POPULATE_FOR_WRITING = 23
_LOOSEST_FIT = 1.5
_LONGEST_IDLE = 16  # In the worker's batches, after which it frees a block.
_LONGEST_LOAN = 4  # In the worker's batches, after which the program is taken to be keeping it.
_MOST_WINDOWS = 512  # Each is a mapping, and a lock that every fork takes again. Further arrays are copied out.


class Window:
    """Stands between a block and the arrays of one use of it, so that its death tells of theirs."""

    def __init__(self, block: shared.Block, nbytes: int) -> None:
        self.block, self.nbytes = block, nbytes
        self.__array_interface__ = {"version": 3, "shape": (nbytes,), "typestr": "|u1", "data": (block.address, False)}


class Delivery(NamedTuple):
    """What a worker says of its blocks with each batch."""

    lent: list[tuple[int, int]]  # The number of each array's block, and the array's size.
    tickets: dict[int, shared.Ticket]  # For those that are new to the main process.
    freed: list[int]


class Receipt(NamedTuple):
    """What the main process says of them with each request."""

    returned: list[int]
    surrendered: list[int]


@dataclasses.dataclass(eq=False)
class Slot:
    number: int
    block: shared.Block
    last_used: int = 0
    has_been_sent: bool = False
    window: weakref.ref[Window] | None = None

    @property
    def is_open(self) -> bool:
        """Whether an array in the worker can reach it."""
        return self.window is not None and self.window() is not None


class Lender:
    """A worker's side."""

    def __init__(self) -> None:
        self._home: list[Slot] = []
        self._lent: dict[int, Slot] = {}
        self._chosen: list[tuple[Slot, int]] = []  # For the batch that is being packed.
        self._numbers = itertools.count()
        self._batches = 0

    def allocate(self, nbytes: int) -> Array:
        """Bytes that `add` need not copy."""
        slot = self._free_slot(nbytes)
        window = Window(slot.block, nbytes)
        slot.window = weakref.ref(window)
        return np.asarray(window)

    def add(self, data: memoryview) -> None:
        """Lend these bytes with the next delivery."""
        window: object = data.obj.base if isinstance(data.obj, np.ndarray) else None
        is_whole = isinstance(window, Window) and window.nbytes == data.nbytes
        slot = (
            next((each for each in self._home if each.window and each.window() is window), None) if is_whole else None
        )
        self._chosen.append((self._take(slot) if slot else self._copy(data), data.nbytes))

    def deliver(self) -> Delivery:
        """The caller has let go of the batch, so whatever is still open is held by the dataset, and is copied."""
        for place, (slot, nbytes) in enumerate(self._chosen):
            if slot.is_open:
                self._chosen[place] = self._copy(slot.block.bytes()[:nbytes].data), nbytes
                self._home.append(slot)
        chosen, self._chosen = self._chosen, []
        tickets = {slot.number: slot.block.ticket() for slot, _ in chosen if not slot.has_been_sent}
        for slot, _ in chosen:
            slot.has_been_sent, self._lent[slot.number] = True, slot
        self._batches += 1
        idle = [slot for slot in self._home if self._batches - slot.last_used > _LONGEST_IDLE]
        for slot in idle:
            self._home.remove(slot)
        return Delivery([(slot.number, nbytes) for slot, nbytes in chosen], tickets, [slot.number for slot in idle])

    def cancel(self) -> None:
        """The batch could not be packed."""
        self._home += [slot for slot, _ in self._chosen]
        self._chosen.clear()

    def settle(self, receipt: Receipt) -> None:
        for number in receipt.returned:
            self._lent[number].last_used = self._batches
            self._home.append(self._lent.pop(number))
        for number in receipt.surrendered:
            del self._lent[number]

    def _free_slot(self, nbytes: int) -> Slot:
        fitting = [slot for slot in self._home if nbytes <= slot.block.nbytes <= nbytes * _LOOSEST_FIT]
        slot = next((slot for slot in reversed(fitting) if not slot.is_open), None)
        if slot is None:
            slot = Slot(next(self._numbers), _new_block(nbytes))
            self._home.append(slot)
        slot.last_used = self._batches
        return slot

    def _take(self, slot: Slot) -> Slot:
        self._home.remove(slot)
        return slot

    def _copy(self, data: memoryview) -> Slot:
        slot = self._take(self._free_slot(data.nbytes))
        slot.block.bytes()[: data.nbytes] = np.frombuffer(data, np.uint8)
        return slot


def _new_block(nbytes: int) -> shared.Block:
    block = shared.create(nbytes)
    if sys.platform == "linux":  # One call costs less than a fault for each page. Older kernels just refuse.
        lead = block.address % mmap.PAGESIZE
        libc.madvise(block.address - lead, lead + nbytes, _POPULATE_FOR_WRITING)
    return block


class _Loan(NamedTuple):
    window: weakref.ref[Window]
    batch: int
    forks: int


_windows: set[weakref.ref[Window]] = set()  # A WeakSet runs Python at each death, where Ctrl-C would be lost.
_forks: list[None] = []
os.register_at_fork(before=functools.partial(_forks.append, None))


class Borrower:
    """The main process's side, for one worker."""

    def __init__(self) -> None:
        self._blocks: dict[int, shared.Block] = {}
        self._loans: dict[int, _Loan] = {}
        self._batches = 0

    def accept(self, delivery: Delivery) -> list[Window]:
        """Deliveries must be accepted in the order in which they were made."""
        for number in delivery.freed:
            self._blocks.pop(number, None)
        while delivery.tickets:
            number, ticket = delivery.tickets.popitem()
            self._blocks[number] = shared.redeem(ticket)
        self._batches += 1
        windows = []
        for number, nbytes in delivery.lent:
            windows.append(window := Window(self._blocks[number], nbytes))
            self._loans[number] = _Loan(weakref.ref(window), self._batches, len(_forks))
        return windows

    def receipt(self) -> Receipt:
        receipt = Receipt([], [])
        for number, loan in list(self._loans.items()):
            is_open = loan.window() is not None
            # A forked child has the arrays too, and may read them for as long as it lives.
            if loan.forks != len(_forks) or (is_open and self._batches - loan.batch >= _LONGEST_LOAN):
                receipt.surrendered.append(number)
                del self._loans[number], self._blocks[number]
            elif not is_open:
                receipt.returned.append(number)
                del self._loans[number]
        return receipt

    def close(self) -> bool:
        """Return whether any block was still mapped."""
        had_any = bool(self._blocks)
        self._blocks.clear()
        self._loans.clear()
        return had_any


def may_keep(window: Window) -> bool:
    """Whether the program can be given the block itself, rather than a copy."""
    if len(_windows) >= _MOST_WINDOWS:
        return False
    _windows.add(weakref.ref(window, _windows.discard))
    return True


def discard(deliveries: list[Delivery]) -> None:
    """Free the blocks of batches that nobody will read, and those that ended workers held."""

    def free() -> None:
        for delivery in deliveries:
            for ticket in delivery.tickets.values():
                shared.redeem(ticket)
        shared.HostSharing().collect()

    if shared.is_busy():  # The collector may have just found an iterator dead.
        threading.Thread(target=free, daemon=True).start()
    else:
        free()

"""Blocks of host memory that several processes map, and the tickets that take them from one to another.

A process and its descendants use one arena. So a block needs no descriptor of its own, and its sender may end before
the ticket is read.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rushlight.backends.cpu.arena import HEADER_SIZE, Arena
from rushlight.backends.cpu.libc import libc
from rushlight.backends.interface import Array


class Ticket(NamedTuple):
    """It keeps its block until it is redeemed."""

    arena: bytes
    offset: int
    nbytes: int
    sender: int  # With `descriptor`, this leads a process of another family to the arena.
    descriptor: int


class Block:
    """This process's hold on some shared bytes. It has one for each range, which ends with the last array over it."""

    def __init__(self, arena: Arena, offset: int, nbytes: int) -> None:
        """The process has taken hold of the range."""
        self.nbytes, self._arena, self._offset = nbytes, arena, offset
        hold = self._hold = _holds[arena][offset] = _Hold(self, _on_death)
        hold.arena, hold.offset, hold.size, hold.address = arena, offset, _range_size(nbytes), 0
        hold.address = arena.map(offset, hold.size)
        self.address = hold.address + HEADER_SIZE
        self.__array_interface__ = {"version": 3, "shape": (nbytes,), "typestr": "|u1", "data": (self.address, False)}

    def bytes(self) -> Array:
        return np.asarray(self)

    def ticket(self) -> Ticket:
        with _alone():
            self._arena.issue_ticket(self._offset)
        return Ticket(self._arena.name, self._offset, self.nbytes, os.getpid(), self._arena.descriptor)

    def is_held_elsewhere(self) -> bool:
        """By another process, or by a ticket."""
        with _alone():
            return self._arena.is_held_elsewhere(self._offset, self._hold.size)


class _Hold(weakref.ref[Block]):
    __slots__ = ("address", "arena", "offset", "size")
    arena: Arena
    offset: int
    size: int
    address: int


class HostSharing:
    """`Sharing`, where the block is the memory itself."""

    def create(self, nbytes: int) -> Array:
        return create(nbytes).bytes()

    def open(self, block: Block) -> Array:
        return block.bytes()

    def locate(self, buffer: Array) -> tuple[Block, int] | None:
        owner: object = buffer
        while isinstance(owner, np.ndarray):
            owner = owner.base
        return (owner, buffer.__array_interface__["data"][0] - owner.address) if isinstance(owner, Block) else None

    def publish(self, buffer: Array) -> None:
        """A kernel has finished by the time it returns."""

    def collect(self) -> None:
        """What only ended processes held also goes unasked, as an arena grows."""
        with _alone():
            for arena, holds in _holds.items():
                arena.sweep(holds)


_lock = threading.Lock()
_holds: dict[Arena, dict[int, _Hold]] = {}  # By offset.
_dead: list[_Hold] = []
_home: Arena | None = None
_handshake: tuple[int, int] | None = None


def create(nbytes: int) -> Block:
    """A block of zeros."""
    with _alone():
        arena = _home_arena()
        if arena.is_due_a_sweep():
            arena.sweep(_holds[arena])
        return Block(arena, arena.add(_range_size(nbytes)), nbytes)


def redeem(ticket: Ticket) -> Block:
    with _alone():
        arena = _known(ticket.arena) or _open_senders(ticket)
        if arena.is_due_a_sweep():
            arena.sweep(_holds[arena])
        if not arena.redeem_ticket(ticket.offset):
            raise RuntimeError("this shared tensor has been received once already, and has since been freed")
        hold = _holds[arena].get(ticket.offset)
        return (hold and hold()) or Block(arena, ticket.offset, ticket.nbytes)


def occupied() -> int:
    """The memory of all the arenas that this process has open."""
    with _alone():
        return sum(arena.occupied() for arena in _holds)


def is_busy() -> bool:
    """Whether a call would have to wait, perhaps for the very thread that a finalizer has interrupted."""
    return _lock.locked()


def family_descriptor() -> int:
    """What a child that does not fork must be given, for `join_family`."""
    with _alone():
        return _home_arena().descriptor


def join_family(descriptor: int) -> None:
    global _home
    with _alone():
        arena = Arena(descriptor)
        _home = _known(arena.name) or arena  # A second descriptor stays open, since closing it would end our holds.
        _holds.setdefault(_home, {})


def _range_size(nbytes: int) -> int:
    return HEADER_SIZE + nbytes + -(HEADER_SIZE + nbytes) % mmap.PAGESIZE


def _home_arena() -> Arena:
    global _home
    if _home is None:
        _home = Arena.new()
        _holds[_home] = {}
    return _home


def _known(name: bytes) -> Arena | None:
    return next((arena for arena in _holds if arena.name == name), None)


def _open_senders(ticket: Ticket) -> Arena:
    path = f"/proc/{ticket.sender:d}/fd/{ticket.descriptor:d}"
    with contextlib.suppress(OSError):
        # On another machine, or once the sender has ended, the numbers could mean any file, even an arena of ours.
        is_arena = os.readlink(path).startswith("/memfd:rushlight")
        if is_arena and not any(os.path.samestat(os.stat(path), os.fstat(each.descriptor)) for each in _holds):
            arena = Arena(os.open(path, os.O_RDWR))
            if arena.name == ticket.arena:
                _holds[arena] = {}
                return arena
            arena.close()
    raise RuntimeError(
        f"cannot reach the shared tensor that process {ticket.sender} sent: that process has ended, or is on another "
        "machine or another user's. Import torch before starting it, keep it alive until the tensor has been received, "
        "or send a copy, such as tensor.numpy()"
    )


@contextlib.contextmanager
def _alone() -> Iterator[None]:
    try:
        with _lock:
            yield
    finally:
        _release_dead()


def _on_death(hold: _Hold, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
    if not is_finalizing():  # By then this module's names may have gone.
        try:
            _dead.append(hold)
            _release_dead()
        except KeyboardInterrupt:
            _interrupt_again()


def _interrupt_again() -> None:
    """Python drops what a callback raises, so the signal must come again once that has ended."""
    threading.Timer(0.01, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()


def _release_dead() -> None:
    """A block can die at any moment, even under the lock. Then whoever has the lock does this on leaving it."""
    while _dead and not _lock.locked():
        with _lock:
            while _dead:
                _release(_dead.pop())


def _release(hold: _Hold) -> None:
    if hold.address:
        libc.munmap(hold.address, hold.size)
    holds = _holds.get(hold.arena, {})
    if holds.get(hold.offset) is hold:  # Or a ticket has brought the range back meanwhile.
        del holds[hold.offset]
        hold.arena.let_go(hold.offset, hold.size)
        if not holds and hold.arena is not _home:
            del _holds[hold.arena]
            hold.arena.close()


# A forked child has its parent's mappings but not its locks. So the parent frees nothing until the child has its own.


def _before_fork() -> None:
    global _handshake
    _handshake = None
    with contextlib.suppress(OSError):  # With no descriptor to spare, the first attempt to share will say so.
        _home_arena()
    _handshake = os.pipe() if any(_holds.values()) else None


def _after_fork_in_child() -> None:
    try:
        for arena, holds in _holds.items():
            for hold in holds.values():
                arena.hold(hold.offset, hold.size)
    finally:
        for end in _handshake or ():
            os.close(end)


def _after_fork_in_parent() -> None:
    if _handshake is not None:
        done, busy = _handshake
        try:
            os.close(busy)
            os.read(done, 1)
        except KeyboardInterrupt:
            _interrupt_again()
        finally:
            os.close(done)


# Hooks run in reverse before a fork, and in order after it. The lock's are not Python, which Ctrl-C could skip.
os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
os.register_at_fork(after_in_parent=_release_dead, after_in_child=_release_dead)

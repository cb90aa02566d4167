"""What spilling asks of the place that it spills to. All calls are made under the keeper's lock."""

from __future__ import annotations

from typing import Protocol

from rushlight.backends.interface import Array


class Transfer(Protocol):
    """Bytes on their way. It may hold their buffer for as long as it lives."""

    def is_done(self) -> bool: ...

    def finish(self) -> None:
        """Wait until the buffer is free to be used or dropped. Raise OSError if the bytes did not arrive."""


class Slot(Protocol):
    """Room for one value, which is given back when this object dies."""

    def write(self, buffer: Array) -> Transfer: ...

    def read(self, buffer: Array, at_once: bool) -> Transfer:
        """`at_once` says that the caller has nothing else to do meanwhile."""

    def peek(self) -> Array:
        """The bytes, in host memory that no budget counts."""


class Store(Protocol):
    @property
    def name(self) -> str:
        """Where it is, to follow "spilling to"."""

    @property
    def seconds_per_byte(self) -> float:
        """To write or to read, on the scale by which replays are priced."""

    @property
    def size(self) -> int:
        """The bytes that it has taken from the system."""

    def reserve(self, nbytes: int, budget: int) -> Slot:
        """Raise OSError, with the reason as its text, if there is no room."""

    def shrink(self) -> None:
        """Give back what can be given back."""

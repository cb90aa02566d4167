"""What the library asks of a CUDA device beyond being a back end. Real and emulated devices both answer."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from rushlight.backends.interface import Array, Backend

ALLOCATION_UNIT = 512  # As in PyTorch, so that small tensors count for as much.
FORKED = (
    "Cannot re-initialize CUDA in forked subprocess: the parent had used CUDA before it forked. To use CUDA in child "
    "processes, start them with the 'spawn' or 'forkserver' method"
)


class Unavailable(NotImplementedError, AssertionError):
    """There is no CUDA device. PyTorch raises either a RuntimeError or an AssertionError, by how it was built."""


class Properties(NamedTuple):
    name: str
    total_memory: int
    major: int
    minor: int
    multi_processor_count: int


class Event(Protocol):
    def record(self, stream: Stream) -> None: ...

    def query(self) -> bool:
        """Whether the work before its last `record` is done."""

    def synchronize(self) -> None: ...

    def milliseconds_until(self, end: Event) -> float: ...


class Stream(Protocol):
    handle: int

    def wait(self, event: Event) -> None:
        """Have later work on this stream wait for `event`. The host does not wait."""

    def query(self) -> bool: ...

    def synchronize(self) -> None: ...


class Device(Backend, Protocol):
    """Whatever the streams, a kernel runs after all that was launched before it on any buffer that it uses."""

    index: int
    properties: Properties
    stream: Stream  # The calling thread's current one, which it may set.

    @property
    def default_stream(self) -> Stream: ...

    def new_stream(self, priority: int) -> Stream: ...

    def new_event(self, timed: bool) -> Event: ...

    def synchronize(self) -> None: ...

    def transfer(self, source: Array, target: Array) -> None:
        """Copy between two dense arrays of one layout: one is here, and the other on the host or on a peer.

        With pinned memory this only queues the copy. Other host memory is done with when it returns.
        """

    def pinned(self, size: int) -> Array:
        """Return bytes of pinned host memory."""

    def pinned_size(self, size: int) -> int:
        """What `pinned` takes from the host."""

    def is_pinned(self, buffer: Array) -> bool: ...

"""What the engine asks of a back end."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from rushlight.backends.cpu.shared import Block

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Number: TypeAlias = bool | int | float
Shape: TypeAlias = tuple[int, ...]
Viewer: TypeAlias = Callable[[Array, int], Array]  # Lays an array over a buffer, at an offset in elements.

SCRATCH_PADDING = 64  # Added to each request for scratch, so that the kernel can align it.


class Layout(NamedTuple):
    """All that a kernel may know of an array before it runs. Strides count elements."""

    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes of a dense copy."""
        return self.numel * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        expected = 1
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if size != 1 and stride != expected:
                return 0 in self.shape
            expected *= size
        return True


class Launch(NamedTuple):
    """A kernel, resolved for one set of layouts.

    It is called as `run(*operands, *results)`, with an array of bytes as one more argument if `scratch` is not 0.
    The same operands must always give the same bits.
    """

    run: Callable[..., object]
    scratch: int = 0
    temporaries: int = 0  # Bytes that the array module allocates meanwhile. The budget sets them aside.
    least_scratch: int | None = None  # With this much or more it gives the same bits, on fewer threads.


def do_nothing(*arguments: object) -> None:
    """The kernel for results that have no elements, or no data."""


class Pages(Protocol):
    """A device's memory, as ranges of addresses whose pages can move."""

    page_size: int
    small_unit: int  # What small buffers are rounded up to.
    is_pool: bool  # If so, `small` serves every size and keeps a cache of its own, and there are no ranges.

    def map(self, size: int) -> int:
        """Return the address of a new range, or raise MemoryError."""

    def unmap(self, address: int, size: int) -> None: ...

    def move(self, source: int, size: int, target: int) -> None:
        """Give up the range at `source`, reusing its pages for the one at `target` where that pays."""

    def wrap(self, address: int, size: int, /) -> Array:
        """Return the range as an array of bytes that does not own it."""

    def small(self, size: int, /) -> Array:
        """Return an array of bytes that owns its memory, or raise MemoryError."""

    def unused(self) -> int:
        """The bytes in a pool's cache."""

    def release(self) -> None:
        """Empty a pool's cache."""


class RangedPages:
    """The part of `Pages` that is the same for all that are no pool."""

    small_unit, is_pool = 64, False

    def unused(self) -> int:
        return 0

    def release(self) -> None:
        """The allocator has the only cache."""


class Sharing(Protocol):
    """How a device's memory reaches other processes. A block of shared host memory stands for each buffer."""

    def create(self, nbytes: int) -> Array:
        """Return a buffer that can be shared, or raise MemoryError."""

    def open(self, block: Block) -> Array:
        """Return all the bytes that `block` stands for."""

    def locate(self, buffer: Array) -> tuple[Block, int] | None:
        """The block of a shared buffer, and where in its bytes that starts."""

    def publish(self, buffer: Array) -> None:
        """Wait until other processes would see what has been written to `buffer`."""

    def collect(self) -> None:
        """Free now what no process holds."""


class Backend(Protocol):
    @property
    def pages(self) -> Pages: ...

    @property
    def sharing(self) -> Sharing | None:
        """None for a device with no data."""

    def resolve(
        self, kernel: str, operands: Sequence[object], results: Sequence[Layout], parameters: Mapping[str, Any]
    ) -> Launch:
        """Choose a kernel. An operand is a `Layout`, None, or the type of a plain value such as `float`."""

    def view(self, shape: Shape, dtype: np.dtype[Any], buffer: Array, offset: int, strides: Shape, /) -> Array:
        """Return an array over `buffer` that keeps it alive. The offset and strides count bytes."""

    def viewer(self, layout: Layout) -> Viewer:
        """`view`, with all worked out that the layout decides."""

    def download(self, array: Array) -> Array:
        """The elements, where the host can read them now. This waits for them."""

    def upload(self, source: Array, target: Array) -> None:
        """Fill the dense `target` from an array on the host, of any dtype."""

    def address(self, buffer: Array) -> int: ...

    def capacity(self) -> int:
        """The bytes that this process could have if nothing else used the device."""

    def available(self) -> int | None:
        """The bytes that this process could still take now, if that is known."""


class Views:
    """Derives a back end's `viewer` from its `view`."""

    view: Any

    def viewer(self, layout: Layout) -> Viewer:
        view, (shape, strides, dtype) = self.view, layout
        byte_strides = tuple(stride * dtype.itemsize for stride in strides)
        step = dtype.itemsize if layout.numel else 0  # An empty tensor may start past the end of its buffer.
        return lambda buffer, offset: view(shape, dtype, buffer, offset * step, byte_strides)


class HostArrays(Views):
    """The part of `Backend` that is the same wherever arrays are NumPy's."""

    view: Any = np.ndarray  # Its own parameters are the ones wanted.
    sharing: Sharing | None = None

    def download(self, array: Array) -> Array:
        return array

    def upload(self, source: Array, target: Array) -> None:
        np.copyto(target, source, casting="unsafe")

    def address(self, buffer: Array) -> int:
        return int(buffer.__array_interface__["data"][0])

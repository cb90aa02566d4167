"""A CUDA device that is made of host memory and the CPU's kernels. Its work is done by the time a call returns."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rushlight.backends.cpu.backend import cpu
from rushlight.backends.cpu.pages import HostPages
from rushlight.backends.cpu.registry import is_tuned
from rushlight.backends.cpu.shared import HostSharing
from rushlight.backends.cpu.widening import needs_widening, widened
from rushlight.backends.cuda.interface import ALLOCATION_UNIT, FORKED, Event, Properties, Stream
from rushlight.backends.interface import SCRATCH_PADDING, Array, HostArrays, Launch, Layout, Pages

_handles = itertools.count(1)

# In float32 these would differ by more than a rounding: they round a number to the dtype, or draw by its precision.
_KEPT_NARROW = frozenset({"eq", "ne", "lt", "le", "gt", "ge", "uniform", "normal", "randperm"})


class _Event:
    _time = 0.0

    def record(self, stream: Stream) -> None:
        self._time = time.perf_counter()

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        """There is never anything to wait for."""

    def milliseconds_until(self, end: Event) -> float:
        assert isinstance(end, _Event)
        return 1000 * (end._time - self._time)


class _Stream(_Event):
    def __init__(self, handle: int) -> None:
        self.handle = handle

    def wait(self, event: Event) -> None:
        """There is never anything to wait for."""


class _Pinned(bytearray):
    """Marks host memory that counts as pinned."""


class _EmulatedPages(HostPages):
    small_unit = ALLOCATION_UNIT


class EmulatedDevice(HostArrays):
    is_forked = False  # It could go on working, but a GPU could not.

    def __init__(self, index: int, size: int) -> None:
        self.index = index
        self.properties = Properties("Emulated CUDA device (on the CPU)", size, 8, 0, 1)
        self.pages: Pages = _EmulatedPages()
        self.sharing = HostSharing()
        self.default_stream: Stream = _Stream(0)
        self._thread = threading.local()

    @property
    def stream(self) -> Stream:
        return getattr(self._thread, "stream", self.default_stream)

    @stream.setter
    def stream(self, stream: Stream) -> None:
        self._thread.stream = stream

    def resolve(
        self, kernel: str, operands: Sequence[object], results: Sequence[Layout], parameters: Mapping[str, Any]
    ) -> Launch:
        def is_narrow(dtype: str) -> bool:
            return is_tuned(kernel) and needs_widening(kernel, (*operands, *results), dtype)

        # Programs for GPUs use float16, for which the CPU has only its portable kernels.
        is_widened = is_narrow("float16") and kernel not in _KEPT_NARROW
        call = kernel, operands, results, parameters
        launch = widened(cpu.resolve, *call) if is_widened else cpu.resolve(*call)
        # A GPU widens in its registers. Counting the CPU's copies would make 16 bits seem to need more room than 32.
        is_free = is_widened or is_narrow("bfloat16")

        def run(*arguments: Any) -> None:
            self._require_own_process()
            own = [np.empty(launch.scratch + SCRATCH_PADDING, np.uint8)] if is_free and launch.scratch else []
            launch.run(*arguments, *own)

        return Launch(run) if is_free else launch._replace(run=run)

    def _require_own_process(self) -> None:
        if self.is_forked:
            raise RuntimeError(FORKED)

    def download(self, array: Array) -> Array:
        self._require_own_process()
        return array

    def upload(self, source: Array, target: Array) -> None:
        self._require_own_process()
        super().upload(source, target)

    def capacity(self) -> int:
        return self.properties.total_memory

    def available(self) -> int | None:
        return None  # Nothing else uses it, so the books know.

    def new_stream(self, priority: int) -> Stream:
        return _Stream(next(_handles))

    def new_event(self, timed: bool) -> Event:
        return _Event()

    def synchronize(self) -> None:
        """There is never anything to wait for."""

    def transfer(self, source: Array, target: Array) -> None:
        self._require_own_process()
        np.copyto(target, source)

    def pinned(self, size: int) -> Array:
        return np.ndarray(size, np.uint8, _Pinned(size))

    def pinned_size(self, size: int) -> int:
        return size

    def is_pinned(self, buffer: Array) -> bool:
        return isinstance(buffer.base, _Pinned)

"""A real CUDA device, behind the interface that the engine asks for.

Each buffer remembers the stream that used it last. Work on another stream first waits for that one, on the device, and
the buffer is freed on it. So eviction, replay and backward are safe on any streams, with no help from the program.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rushlight.backends.cuda import interface, registry
from rushlight.backends.cuda.arrays import BYTE, DeviceArray
from rushlight.backends.cuda.driver import cupy, runtime
from rushlight.backends.cuda.faults import Faults
from rushlight.backends.cuda.ipc import IpcSharing
from rushlight.backends.cuda.launching import active
from rushlight.backends.cuda.pool import Pool
from rushlight.backends.cuda.streams import Event, Stream
from rushlight.backends.interface import Array, Launch, Layout, Views

_STREAMS = 32  # Of each priority, handed out in turn, as in PyTorch.


class CudaDevice(Views):
    # One lock for all devices, since a copy between two orders the streams of both. It is held to plan and queue work.
    lock = threading.RLock()
    _is_forked = False

    def __init__(self, index: int) -> None:
        self.index = index
        self.select()
        found = runtime.getDeviceProperties(index)
        self.properties = interface.Properties(
            found["name"].decode(),
            found["totalGlobalMem"],
            found["major"],
            found["minor"],
            found["multiProcessorCount"],
        )
        self.faults = Faults(index)
        self.pages = Pool(self)
        self.sharing = IpcSharing(self)
        self.default_stream = Stream(self, 0)
        self._thread = threading.local()
        self._streams: dict[tuple[bool, int], Stream] = {}
        self._turns = itertools.count()
        self._in_flight: deque[tuple[Event, object]] = deque()  # Pinned memory that a copy may still be using.
        self._is_blocking = os.environ.get("CUDA_LAUNCH_BLOCKING") == "1"
        # Such a device, as in Grace Hopper, can reach pageable memory itself.
        self._shares_host_pages = bool(
            runtime.deviceGetAttribute(runtime.cudaDevAttrPageableMemoryAccessUsesHostPageTables, index)
        )

    def select(self) -> None:
        """Make this the calling thread's device, to CUDA. The default stream's handle means nothing without that."""
        if self._is_forked:
            raise RuntimeError(interface.FORKED)
        runtime.setDevice(self.index)

    # Streams

    @property
    def stream(self) -> Any:
        return getattr(self._thread, "stream", self.default_stream)

    @stream.setter
    def stream(self, stream: Any) -> None:
        self._thread.stream = stream

    def new_stream(self, priority: int) -> Stream:
        key = priority < 0, next(self._turns) % _STREAMS
        with self.lock:
            if key not in self._streams:
                self.select()
                handle = runtime.streamCreateWithPriority(runtime.streamNonBlocking, -1 if priority < 0 else 0)
                self._streams[key] = Stream(self, handle)
            return self._streams[key]

    def new_event(self, timed: bool) -> Event:
        return Event(self, timed)

    def destroy_event(self, handle: int) -> None:
        if not self._is_forked:
            runtime.eventDestroy(handle)

    def synchronize(self) -> None:
        self.select()
        runtime.deviceSynchronize()
        self.faults.check()

    def _take_over(self, arguments: Iterable[object]) -> Stream:
        """Order the current stream after the last use of each array. Hold the lock until the work is queued."""
        stream: Stream = self.stream
        for each in arguments:
            if type(each) is DeviceArray and each.block.stream is not stream:
                stream.follow(each.block.stream)
                each.block.stream = stream
        self.select()
        return stream

    @contextlib.contextmanager
    def queueing(self, stream: Stream, arrays: Iterable[object]) -> Iterator[None]:
        """For another library's work on `stream`, which comes after the last use of each array and before the next."""
        with self.lock:
            current, self.stream = self.stream, stream
            try:
                self._take_over(arrays)
            finally:
                self.stream = current
            yield

    # Kernels

    def resolve(
        self, kernel: str, operands: Sequence[object], results: Sequence[Layout], parameters: Mapping[str, Any]
    ) -> Launch:
        with self.lock:
            self.select()
            active.device, active.stream = self, self.stream.handle
            launch = registry.resolve(self, kernel, operands, results, parameters)
        queue_work = launch.run

        def run(*arguments: Any) -> None:
            with self.lock:
                active.device, active.stream = self, self._take_over(arguments).handle
                queue_work(*arguments)
                if self._is_blocking:
                    runtime.deviceSynchronize()
                self.faults.check()  # After the work, so that an earlier fault leaves no result of this one unmade.

        return launch._replace(run=run)

    view: Any = DeviceArray

    def address(self, buffer: Any) -> int:
        return int(buffer.address)

    def capacity(self) -> int:
        return self.properties.total_memory

    def available(self) -> int | None:
        self.select()
        return int(runtime.memGetInfo()[0]) + self.pages.unused()

    # Copies

    def transfer(self, source: Any, target: Any) -> None:
        size = target.nbytes
        if not size:
            return
        if type(source) is DeviceArray and type(target) is DeviceArray:
            target.block.stream.device._copy_from_device(source, target)
            return
        array, host = (source, target) if type(source) is DeviceArray else (target, source)
        kind = runtime.memcpyDeviceToHost if host is target else runtime.memcpyHostToDevice
        is_pinned = self.is_pinned(host)
        if host is target and not is_pinned:
            # The copy would wait for the stream under the lock, and so stop other threads' launches on every device.
            with self.lock:
                stream = self._take_over([array])
            runtime.streamSynchronize(stream.handle)
        with self.lock:
            stream = self._take_over([array])
            runtime.memcpyAsync(_address(target), _address(source), size, kind, stream.handle)
            while self._in_flight and self._in_flight[0][0].query():
                self._in_flight.popleft()
            if is_pinned:
                done = Event(self)
                done.record(stream)
                self._in_flight.append((done, host))
                return
        # CUDA is done with pageable memory on return only if it has had to stage it, on the way to the device.
        if host is target or self._shares_host_pages:
            stream.synchronize()

    def _copy_from_device(self, source: DeviceArray, target: DeviceArray) -> None:
        owner, size = source.block.stream, target.nbytes
        with self.lock:
            if owner.device is self:
                stream = self._take_over([source, target])
                runtime.memcpyAsync(target.address, source.address, size, runtime.memcpyDeviceToDevice, stream.handle)
                return
            owner = owner.device._take_over([source])
            stream = self._take_over([target])
            stream.follow(owner)
            runtime.memcpyPeerAsync(target.address, self.index, source.address, owner.device.index, size, stream.handle)
            owner.follow(stream)  # The source stays with a stream of its own device, which must not reuse it early.

    def download(self, array: Any) -> Array:
        span = np.empty(array.span, BYTE)
        self.transfer(DeviceArray(span.shape, BYTE, array, 0, (1,)), span)
        return np.ndarray(array.shape, array.dtype, span, 0, array.strides)

    def upload(self, source: Array, target: Any) -> None:
        staged: Array = np.ndarray(target.shape, target.dtype, np.empty(target.nbytes, BYTE), 0, target.strides)
        np.copyto(staged, source, casting="unsafe")
        self.transfer(staged, target)

    def pinned(self, size: int) -> Array:
        self.select()
        return np.frombuffer(cupy.cuda.alloc_pinned_memory(max(size, 1)), BYTE, size)

    def pinned_size(self, size: int) -> int:
        return 1 << (max(size, 512) - 1).bit_length()  # CuPy's pool deals in powers of two.

    def is_pinned(self, buffer: Array) -> bool:
        if self._is_forked or not buffer.size:
            return False
        self.select()  # Or a new thread's question would start CUDA on device 0.
        return bool(runtime.pointerGetAttributes(_address(buffer)).type == runtime.cudaMemoryTypeHost)


def _address(array: Any) -> int:
    return int(array.address if type(array) is DeviceArray else array.__array_interface__["data"][0])


def _forked() -> None:
    CudaDevice._is_forked, CudaDevice.lock = True, threading.RLock()


os.register_at_fork(after_in_child=_forked)

"""A real device's memory: a stream-ordered pool of the driver's, which Rushlight has to itself.

The driver builds each allocation from whatever pages the pool has free, and reuses memory as soon as the order of the
streams allows. So neither allocating nor freeing waits for the device.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from rushlight.backends.cuda.arrays import Block, DeviceArray
from rushlight.backends.cuda.driver import OUT_OF_MEMORY, runtime
from rushlight.backends.cuda.interface import ALLOCATION_UNIT

if TYPE_CHECKING:
    from rushlight.backends.cuda.backend import CudaDevice

_KEEP_EVERYTHING = 2**64 - 1  # By default the pool would return its free memory at every synchronization.


class Pool:
    page_size, small_unit, is_pool = 4096, ALLOCATION_UNIT, True

    def __init__(self, device: CudaDevice) -> None:
        if not runtime.deviceGetAttribute(runtime.cudaDevAttrMemoryPoolsSupported, device.index):
            raise RuntimeError(
                f"cuda:{device.index} cannot be used: its driver has no stream-ordered memory pools, which Rushlight "
                "needs. Some virtual GPUs lack them"
            )
        self._device = device
        properties = runtime.MemPoolProps(
            runtime.cudaMemAllocationTypePinned,
            runtime.cudaMemHandleTypeNone,
            runtime.cudaMemLocationTypeDevice,
            device.index,
        )
        self._handle = runtime.memPoolCreate(properties)
        runtime.memPoolSetAttribute(self._handle, runtime.cudaMemPoolAttrReleaseThreshold, _KEEP_EVERYTHING)
        self._blocks: dict[int, Block] = {}
        self._dead: list[Block] = []  # A buffer's death only appends to this, which is safe in any thread.

    def small(self, size: int) -> Any:
        """A buffer of any size, for the current stream."""
        device = self._device
        with device.lock:
            device.select()
            self._free_dead()
            stream = device.stream
            address = self.insist(runtime.mallocFromPoolAsync, size, self._handle, stream.handle) if size else 0
            buffer = DeviceArray.of_bytes(address, size)
            block = buffer.block = Block(buffer, self._dead.append)
            block.address, block.stream = buffer.address, stream
            self._blocks[id(block)] = block
            return buffer

    def insist(self, malloc: Callable[..., int], size: int, *arguments: int) -> int:
        """The address from one of the driver's allocators. If that refuses, the pool is emptied for a second try."""
        for is_last_try in False, True:
            try:
                return int(malloc(size, *arguments))
            except runtime.CUDARuntimeError as error:
                if error.status != OUT_OF_MEMORY:
                    raise
            if not is_last_try:  # The device is really full, so frees that are still queued are worth waiting for.
                self.release()
        raise MemoryError(f"the driver refused {size} bytes")

    def _free_dead(self) -> None:
        while self._dead:
            block = self._dead.pop()
            del self._blocks[id(block)]
            if block.address:
                runtime.freeAsync(block.address, block.stream.handle)

    def release(self) -> None:
        with self._device.lock:
            self._device.select()
            self._free_dead()
            runtime.deviceSynchronize()
            runtime.memPoolTrimTo(self._handle, 0)

    def reserved(self) -> int:
        """All that the driver has given the pool, in use or not."""
        return int(runtime.memPoolGetAttribute(self._handle, runtime.cudaMemPoolAttrReservedMemCurrent))

    def unused(self) -> int:
        with self._device.lock:
            self._device.select()
            self._free_dead()
            return self.reserved() - int(
                runtime.memPoolGetAttribute(self._handle, runtime.cudaMemPoolAttrUsedMemCurrent)
            )

    def _has_no_ranges(self, *arguments: int) -> NoReturn:
        raise AssertionError("the allocator asks a pool for whole buffers only")

    map = unmap = move = wrap = _has_no_ranges

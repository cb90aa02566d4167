"""A real device's memory in several processes, through CUDA's IPC handles.

A pool's memory has no such handle, so shared buffers come from `cudaMalloc`. The handle lies in a block of shared host
memory, whose holders are thus the buffer's: its maker frees it once no other process has that block.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rushlight.backends.cpu import shared
from rushlight.backends.cuda.arrays import Block, DeviceArray
from rushlight.backends.cuda.driver import runtime

if TYPE_CHECKING:
    from rushlight.backends.cuda.backend import CudaDevice

_NOTE = np.dtype([("handle", "V64"), ("nbytes", np.int64)])


class _Mapping(NamedTuple):
    address: int
    is_ours: bool
    buffers: list[Block]


class _SharedBlock(Block):
    __slots__ = ("note",)
    note: shared.Block


class IpcSharing:
    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        self._mappings: dict[shared.Block, _Mapping] = {}
        self._dead: list[_SharedBlock] = []  # A buffer's death only appends to this.

    def create(self, nbytes: int) -> Any:
        with self._device.lock:
            self.collect()
            note = shared.create(_NOTE.itemsize)
            address = self._device.pages.insist(runtime.malloc, nbytes)
            self._mappings[note] = _Mapping(address, True, [])
            note.bytes().view(_NOTE)[0] = runtime.ipcGetMemHandle(address), nbytes
            return self._buffer(note)

    def open(self, block: shared.Block) -> Any:
        with self._device.lock:
            self._device.select()
            if block not in self._mappings:  # CUDA refuses to open a handle in the process that made it.
                try:
                    address = runtime.ipcOpenMemHandle(block.bytes().view(_NOTE)["handle"][0].tobytes())
                except runtime.CUDARuntimeError as error:
                    raise RuntimeError(
                        f"cannot open a CUDA tensor from another process ({error}). The process that made it must "
                        "outlive all that use it"
                    ) from None
                self._mappings[block] = _Mapping(address, False, [])
            buffer = self._buffer(block)
            self.collect()
            return buffer

    def locate(self, buffer: Any) -> tuple[shared.Block, int] | None:
        return (buffer.block.note, 0) if type(buffer.block) is _SharedBlock else None

    def publish(self, buffer: Any) -> None:
        buffer.block.stream.synchronize()

    def collect(self) -> None:
        with self._device.lock:
            self._device.select()
            for block in self._dead[:]:
                address, is_ours, buffers = self._mappings[block.note]
                if is_ours and len(buffers) == 1 and block.note.is_held_elsewhere():
                    continue
                self._dead.remove(block)
                buffers.remove(block)
                if not buffers:
                    runtime.deviceSynchronize()
                    del self._mappings[block.note]
                    (runtime.free if is_ours else runtime.ipcCloseMemHandle)(address)

    def _buffer(self, note: shared.Block) -> DeviceArray:
        mapping = self._mappings[note]
        buffer = DeviceArray.of_bytes(mapping.address, int(note.bytes().view(_NOTE)["nbytes"][0]))
        block = buffer.block = _SharedBlock(buffer, self._dead.append)
        block.address, block.stream, block.note = mapping.address, self._device.stream, note
        mapping.buffers.append(block)
        return buffer

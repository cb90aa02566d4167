"""Stands in for CuPy's binding of CUDA's runtime."""

import ctypes
import time
from dataclasses import dataclass

from cuda_simulator.machine import Stream, locked, machine, merge

__all__ = [
    "CUDARuntimeError",
    "MemPoolProps",
    "check_status",
    "cudaDevAttrMemoryPoolsSupported",
    "cudaDevAttrPageableMemoryAccessUsesHostPageTables",
    "cudaMemAllocationTypePinned",
    "cudaMemHandleTypeNone",
    "cudaMemLocationTypeDevice",
    "cudaMemPoolAttrReleaseThreshold",
    "cudaMemPoolAttrReservedMemCurrent",
    "cudaMemPoolAttrUsedMemCurrent",
    "cudaMemoryTypeHost",
    "deviceGetAttribute",
    "deviceSynchronize",
    "eventCreateWithFlags",
    "eventDefault",
    "eventDestroy",
    "eventDisableTiming",
    "eventElapsedTime",
    "eventQuery",
    "eventRecord",
    "eventSynchronize",
    "free",
    "freeAsync",
    "getDevice",
    "getDeviceCount",
    "getDeviceProperties",
    "hostAlloc",
    "hostAllocMapped",
    "hostAllocPortable",
    "ipcCloseMemHandle",
    "ipcGetMemHandle",
    "ipcOpenMemHandle",
    "malloc",
    "mallocFromPoolAsync",
    "memGetInfo",
    "memPoolCreate",
    "memPoolGetAttribute",
    "memPoolSetAttribute",
    "memPoolTrimTo",
    "memcpyAsync",
    "memcpyDeviceToDevice",
    "memcpyDeviceToHost",
    "memcpyHostToDevice",
    "memcpyPeerAsync",
    "memsetAsync",
    "pointerGetAttributes",
    "runtimeGetVersion",
    "setDevice",
    "streamCreateWithPriority",
    "streamNonBlocking",
    "streamQuery",
    "streamSynchronize",
    "streamWaitEvent",
]

cudaDevAttrMemoryPoolsSupported, cudaDevAttrPageableMemoryAccessUsesHostPageTables = 115, 100
cudaMemAllocationTypePinned, cudaMemHandleTypeNone, cudaMemLocationTypeDevice = 1, 0, 1
cudaMemPoolAttrReleaseThreshold, cudaMemPoolAttrReservedMemCurrent, cudaMemPoolAttrUsedMemCurrent = 4, 5, 7
cudaMemoryTypeHost = 1
eventDefault, eventDisableTiming = 0, 2
hostAllocPortable, hostAllocMapped = 1, 2
memcpyHostToDevice, memcpyDeviceToHost, memcpyDeviceToDevice = 1, 2, 3
streamNonBlocking = 1

ERRORS = {
    2: "cudaErrorMemoryAllocation",
    101: "cudaErrorInvalidDevice",
    400: "cudaErrorInvalidResourceHandle",
    600: "cudaErrorNotReady",
}
_POOL_CHUNK, _POOL_UNIT = 2 << 20, 512


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(ERRORS[status])
        self.status = status


def check_status(status):
    if status:
        raise CUDARuntimeError(status)


# Devices


def runtimeGetVersion():
    return 13000


def getDeviceCount():
    return len(machine.gpus)


def getDevice():
    return machine.thread.device


def setDevice(device):
    check_status(0 if 0 <= device < len(machine.gpus) else 101)
    machine.thread.device = device


def deviceGetAttribute(attrib, device):
    return {cudaDevAttrMemoryPoolsSupported: 1, cudaDevAttrPageableMemoryAccessUsesHostPageTables: 0}[attrib]


def getDeviceProperties(device):
    size = machine.gpus[device].size
    return {"name": b"Simulated GPU", "totalGlobalMem": size, "major": 8, "minor": 0, "multiProcessorCount": 4}


@locked
def deviceSynchronize():
    clock = {}
    for stream in (*machine.default_streams, *machine.streams.values()):
        if stream.device == machine.thread.device:
            merge(clock, stream.clock)
    machine.wait(clock)


# Memory

_pools = {}


@dataclass
class MemPoolProps:
    allocType: int
    handleType: int
    locationType: int
    devId: int


@dataclass
class _PointerAttributes:
    type: int


def _rounded(size, unit):
    return size + -size % unit


def memGetInfo():
    gpu = machine.gpus[machine.thread.device]
    return max(gpu.size - gpu.reserved - gpu.taken_by_others, 0), gpu.size


def memPoolCreate(props):
    expected = MemPoolProps(cudaMemAllocationTypePinned, cudaMemHandleTypeNone, cudaMemLocationTypeDevice, props.devId)
    machine.require(props == expected, f"no pool can be made of {props}")
    handle = next(machine.handles)
    _pools[handle] = props.devId
    return handle


def memPoolSetAttribute(pool, attr, value):
    machine.require(pool in _pools and attr == cudaMemPoolAttrReleaseThreshold and 0 <= value < 2**64, "bad attribute")


def memPoolGetAttribute(pool, attr):
    gpu = machine.gpus[_pools[pool]]
    return {cudaMemPoolAttrReservedMemCurrent: gpu.reserved, cudaMemPoolAttrUsedMemCurrent: gpu.used}[attr]


@locked
def memPoolTrimTo(pool, size):
    gpu = machine.gpus[_pools[pool]]
    gpu.reserved = min(gpu.reserved, _rounded(max(gpu.used, size), _POOL_CHUNK))


@locked
def mallocFromPoolAsync(size, pool, stream):
    queue, gpu = machine.stream(stream), machine.gpus[_pools[pool]]
    used = gpu.used + _rounded(size, _POOL_UNIT)
    if used > gpu.reserved:
        check_status(2 if _rounded(used, _POOL_CHUNK) + gpu.taken_by_others > gpu.size else 0)
        gpu.reserved = _rounded(used, _POOL_CHUNK)
    gpu.used = used
    allocation = machine.allocate(size, _pools[pool])
    machine.advance(queue)
    machine.touch(queue, allocation, "an allocation")
    return allocation.address


@locked
def freeAsync(ptr, stream):
    queue, allocation = machine.stream(stream), machine.find(ptr)
    machine.require(allocation.address == ptr and allocation.device is not None, f"{ptr:#x} is not from a pool")
    machine.advance(queue)
    machine.touch(queue, allocation, "a free")
    machine.gpus[allocation.device].used -= _rounded(allocation.size, _POOL_UNIT)
    machine.free(allocation)


# There is one process, so opening a handle gives the address that it was made from.
exported, imported = set(), set()


@locked
def malloc(size):
    address = machine.allocate(size, machine.thread.device).address
    exported.add(address)
    return address


@locked
def free(ptr):
    machine.require(ptr in exported and ptr not in imported, f"{ptr:#x} is not from cudaMalloc, or is still open")
    exported.remove(ptr)
    machine.free(machine.find(ptr))


def ipcGetMemHandle(devPtr):
    machine.require(devPtr in exported, "only memory from cudaMalloc has a handle")
    return devPtr.to_bytes(64, "little")


def ipcOpenMemHandle(handle, flags=1):
    machine.require(type(handle) is bytes and len(handle) == 64, "a handle is 64 bytes")
    address = int.from_bytes(handle, "little")
    check_status(0 if address in exported else 400)
    imported.add(address)
    return address


def ipcCloseMemHandle(devPtr):
    stream, time = machine.find(devPtr).last_use
    machine.require(machine.has_finished({stream: time}), "a handle is closed while its memory may be in use")
    imported.remove(devPtr)


@locked
def hostAlloc(size, flags):
    return machine.allocate(size, None).address


@locked
def pointerGetAttributes(ptr):
    if not machine.owns(ptr):
        return _PointerAttributes(0)
    return _PointerAttributes(cudaMemoryTypeHost if machine.find(ptr).device is None else 2)


@locked
def memcpyAsync(dst, src, size, kind, stream):
    queue = machine.stream(stream)
    machine.advance(queue)
    source, target = ends = [machine.find(each, size) if machine.owns(each) else None for each in (src, dst)]
    on_device = tuple(each is not None and each.device is not None for each in ends)
    kinds = {(False, True): memcpyHostToDevice, (True, False): memcpyDeviceToHost, (True, True): memcpyDeviceToDevice}
    machine.require(src and dst and kinds.get(on_device) == kind, f"a copy of kind {kind} has the wrong memory")
    machine.require(abs(dst - src) >= size, "a copy overlaps itself")
    for each in filter(None, ends):
        machine.touch(queue, each, "a copy")
    machine.pageable_copies += None in ends
    if target and target.device is None:
        machine.deliveries.append((queue, queue.clock[queue], dst, ctypes.string_at(src, size)))
        return
    if source and source.device is None:
        machine.deliver(queue.clock)
    ctypes.memmove(dst, src, size)


@locked
def memcpyPeerAsync(dst, dstDevice, src, srcDevice, size, stream):
    queue = machine.stream(stream)
    machine.advance(queue)
    for address, device in (src, srcDevice), (dst, dstDevice):
        machine.touch(queue, machine.find(address, size), "a copy between devices", device=device)
    ctypes.memmove(dst, src, size)


def memsetAsync(ptr, value, size, stream):
    machine.work("a memset", stream, (ptr, size))
    ctypes.memset(ptr, value, size)


# Streams and events


@dataclass
class _Event:
    device: int
    is_timed: bool
    clock: dict | None = None
    time: float = 0


_events = {}
_asked = {}


def _query(subject, clock):
    """The device is always behind: work is not done when first asked about, and is the next time."""
    if not machine.has_finished(clock) and _asked.get(subject) != clock:
        _asked[subject] = dict(clock)
        return 600
    _asked.pop(subject, None)
    machine.finish(clock)
    return 0


def streamCreateWithPriority(flags, priority):
    machine.require(flags == streamNonBlocking, "streams that wait for the default one are not simulated")
    handle = next(machine.handles)
    machine.streams[handle] = Stream(machine.thread.device)
    return handle


@locked
def streamQuery(stream):
    queue = machine.stream(stream, of_any_device=True)
    return _query(queue, queue.clock)


@locked
def streamSynchronize(stream):
    machine.wait(machine.stream(stream, of_any_device=True).clock)


@locked
def streamWaitEvent(stream, event, flags=0):
    merge(machine.stream(stream).clock, _events[event].clock or {})


def eventCreateWithFlags(flags):
    handle = next(machine.handles)
    _events[handle] = _Event(machine.thread.device, not flags & eventDisableTiming)
    return handle


def eventDestroy(event):
    del _events[event]


@locked
def eventRecord(event, stream):
    queue, record = machine.stream(stream, of_any_device=True), _events[event]
    check_status(0 if queue.device == record.device else 400)
    machine.advance(queue)
    record.clock, record.time = dict(queue.clock), time.perf_counter()


@locked
def eventQuery(event):
    return _query(event, _events[event].clock or {})


@locked
def eventSynchronize(event):
    machine.wait(_events[event].clock or {})


@locked
def eventElapsedTime(start, end):
    first, last = _events[start], _events[end]
    check_status(0 if first.device == last.device and all(e.is_timed and e.clock for e in (first, last)) else 400)
    check_status(0 if machine.has_finished(first.clock) and machine.has_finished(last.clock) else 600)
    return (last.time - first.time) * 1000

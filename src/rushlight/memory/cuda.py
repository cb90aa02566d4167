"""The books of CUDA devices, which open when each is first used."""

from __future__ import annotations

from collections.abc import Callable

from rushlight.backends import placement
from rushlight.backends.cuda import discovery
from rushlight.memory.allocator import Allocator
from rushlight.memory.keeper import keeper
from rushlight.memory.spill.pinned import PinnedStore

# Each is called with the allocator of a device that has just been opened, before anything is put on it.
on_opening: list[Callable[[Allocator], None]] = []


def cuda_allocator(index: int) -> Allocator:
    name = f"cuda:{index}"
    if name not in keeper.allocators:
        backend = discovery.device(index)
        with keeper.lock:
            if name not in keeper.allocators:
                allocator = keeper.add_device(name, backend, PinnedStore(backend, keeper.allocators["cpu"]))
                allocator.count_sharers = lambda: placement.sharers_of_gpu(discovery.count())
                allocator.set_limits(None, backend.capacity())
                for listener in list(on_opening):
                    listener(allocator)
    return keeper.allocators[name]

"""A plug-in for .ci/sanitize, which shows AddressSanitizer where each of a kernel's arrays ends.

Without it, an overrun would land unseen in the allocator's cache of pages, in the rest of a view's buffer, or in the
padding of the scratch.
"""

import ctypes
import math

import numpy as np
from numpy.lib.array_utils import byte_bounds

from rushlight.backends.cpu import registry
from rushlight.backends.cpu.backend import cpu
from rushlight.backends.interface import SCRATCH_PADDING
from rushlight.memory import allocator

_process = ctypes.PyDLL(None)
_poison, _unpoison = _process["__asan_poison_memory_region"], _process["__asan_unpoison_memory_region"]
_poison.argtypes = _unpoison.argtypes = ctypes.c_void_p, ctypes.c_size_t


def _mark(mark, ranges):
    for start, end in ranges:
        mark(start, end - start)


def _usable_part(scratch):
    """As bind.cpp finds it."""
    start = scratch.ctypes.data + -scratch.ctypes.data % SCRATCH_PADDING
    return start, start + len(scratch) - SCRATCH_PADDING


def guarded(launch):
    def run(*arguments):
        arrays = [each for each in arguments if isinstance(each, np.ndarray)]
        buffers = [byte_bounds(each.base if isinstance(each.base, np.ndarray) else each) for each in arrays]
        allowed = [byte_bounds(each) for each in arrays]
        if launch.scratch:
            allowed[-1] = _usable_part(arrays[-1])
        _mark(_poison, buffers)
        _mark(_unpoison, allowed)
        try:
            launch.run(*arguments)
        finally:
            _mark(_unpoison, buffers)

    return launch._replace(run=run)


def guarding(planner):
    def plan(*arguments, **parameters):
        launch = planner(*arguments, **parameters)
        return launch and guarded(launch)

    return plan


def pytest_configure():
    allocator._SMALL = math.inf  # Every buffer comes from malloc, with the sanitizer's red zones around it.
    cpu.instruction_sets = (cpu.instruction_set,)  # No other has been built.
    registry.is_tuned("copy")  # Imports the planners.
    registry._planners = {kernel: guarding(planner) for kernel, planner in registry._planners.items()}

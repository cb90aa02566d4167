"""The C library's calls on pages, which Python's `mmap` offers only for whole objects that keep a descriptor open."""

from __future__ import annotations

import ctypes
import sys

FAILED = ctypes.c_void_p(-1).value

# PyDLL keeps the GIL, so that no other Python thread can map a range between two calls.
libc = ctypes.PyDLL(None, use_errno=True)
_pointer, _size, _int = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
libc.mmap.restype, libc.mmap.argtypes = _pointer, [_pointer, _size, _int, _int, _int, ctypes.c_int64]
libc.munmap.argtypes = [_pointer, _size]
libc.madvise.argtypes = [_pointer, _size, _int]
if sys.platform == "linux":
    libc.mremap.restype, libc.mremap.argtypes = _pointer, [_pointer, _size, _size, _int, _pointer]
    libc.fallocate.argtypes = [_int, _int, ctypes.c_int64, ctypes.c_int64]

"""Plans csrc/kernels/masks.cpp."""

from __future__ import annotations

from rushlight.backends.cpu.registry import FLOATS, Library, tuned
from rushlight.backends.interface import Launch, Layout


@tuned()
def pack_mask(library: Library, x: Layout, *, out: Layout) -> Launch | None:
    return Launch(library.pack_mask) if x.dtype in FLOATS else None


@tuned()
def apply_mask(library: Library, x: Layout, mask: Layout, *, out: Layout) -> Launch | None:
    return Launch(library.apply_mask) if x.dtype in FLOATS else None

"""Plans csrc/kernels/masks.cpp."""

from __future__ import annotations

from rushlight.backends.cpu.registry import FLOATS, Library, tuned
from rushlight.backends.interface import Launch, Layout


@tuned()
def pack_mask(library: Library, x: Layout, *, out: Layout) -> Launch | None:
    return Launch(library.pack_mask) if x.dtype in FLOATS and x.is_contiguous else None


@tuned()
def unpack_mask(library: Library, mask: Layout, *, out: Layout) -> Launch | None:
    return Launch(library.unpack_mask) if out.dtype in FLOATS and mask.is_contiguous else None

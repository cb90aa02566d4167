"""Plans csrc/kernels/dropout.cpp."""

from __future__ import annotations

from functools import partial

from rushlight.backends.cpu.registry import FLOATS, Library, tuned
from rushlight.backends.interface import Launch, Layout


@tuned()
def dropout(library: Library, x: Layout, key: type, p: type, *, out: Layout) -> Launch | None:
    return Launch(partial(library.dropout, x.is_contiguous and out.is_contiguous)) if x.dtype in FLOATS else None

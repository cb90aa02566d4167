"""Embeddings and their gradients."""

from __future__ import annotations

import numpy as np

from rushlight.backends.cpu.registry import FLOATS, Library, tuned
from rushlight.backends.interface import Launch, Layout


def _picks_rows(x: Layout, index: Layout, dim: int) -> bool:
    return dim == 0 and x.ndim == 2 and x.dtype in FLOATS and index.dtype == np.int64 and index.is_contiguous


@tuned()
def index_select(library: Library, x: Layout, index: Layout, *, dim: int, out: Layout) -> Launch | None:
    return Launch(library.select_rows) if _picks_rows(x, index, dim) and x.strides[1] == 1 else None


@tuned()
def index_add(library: Library, x: Layout, index: Layout, source: Layout, *, dim: int, out: Layout) -> Launch | None:
    return Launch(library.add_rows) if _picks_rows(x, index, dim) and x.is_contiguous and out.is_contiguous else None

"""Plans csrc/kernels/resample.cpp."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from rushlight.backends.cpu.registry import FLOATS, Library, tuned
from rushlight.backends.interface import Array, Launch, Layout
from rushlight.backends.portable.resampling import is_worth_keeping, matrix_bytes, sparse_matrix

_BYTES_PER_ROW = 16  # Its start, and its number while that is being found.


def _compressed_rows(count: int, **rule: Any) -> tuple[Array, Array, Array]:
    rows, columns, weights = sparse_matrix(**rule)
    # The kernel reads each as a plain sequence.
    return np.searchsorted(rows, np.arange(count + 1)), np.ascontiguousarray(columns), weights.astype(rule["dtype"])


_remembered_rows = functools.lru_cache(maxsize=64)(_compressed_rows)


@tuned()
def resample(library: Library, x: Layout, *, dim: int, out: Layout, **rule: Any) -> Launch | None:
    if x.dtype not in FLOATS:
        return None
    count = out.shape[dim]
    make = _remembered_rows if is_worth_keeping(**rule) else _compressed_rows
    matrix = functools.partial(make, count, dtype=x.dtype, **rule)
    return Launch(
        lambda x, out: library.resample(dim, *matrix(), x, out),
        temporaries=matrix_bytes(**rule) + _BYTES_PER_ROW * count,
    )

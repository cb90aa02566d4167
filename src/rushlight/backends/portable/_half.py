"""Half-precision arrays are computed in float32, as PyTorch does."""

from __future__ import annotations

from typing import Any

import numpy as np


def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float32) if dtype == np.float16 else dtype

"""CuPy's bindings of NCCL."""

from __future__ import annotations

import functools
import importlib
from typing import Any


@functools.cache
def library() -> Any:
    """None if NCCL is not installed."""
    try:
        module = importlib.import_module("cupy.cuda.nccl")
    except ImportError:
        return None
    return module if module.available else None

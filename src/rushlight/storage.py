"""The memory behind tensors, at PyTorch's path."""

import io
from typing import Any

from rushlight.serialization import load
from rushlight.tensor.storage_classes import TypedStorage, UntypedStorage

__all__ = ["TypedStorage", "UntypedStorage"]


def _load_from_bytes(b: bytes) -> Any:
    """What a plain pickle of PyTorch's tensors calls for each storage."""
    return load(io.BytesIO(b))

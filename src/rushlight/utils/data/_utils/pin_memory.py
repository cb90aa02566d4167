"""Moving a batch to pinned memory, from which a device can copy it while the host goes on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rushlight.utils._containers import rebuilt


def pin_memory(data: Any, device: object = None) -> Any:
    """`data` with each tensor pinned, and whatever else has a method `pin_memory`. Containers keep their types."""
    if hasattr(data, "pin_memory"):
        return data.pin_memory()
    if isinstance(data, Mapping):
        return rebuilt(data, {key: pin_memory(value) for key, value in data.items()})
    if not isinstance(data, Sequence) or isinstance(data, str | bytes):
        return data
    return rebuilt(data, [pin_memory(item) for item in data])

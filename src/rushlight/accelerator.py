"""`torch.accelerator` on a machine that has none."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NoReturn


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0


def current_accelerator(check_available: bool = False) -> None:
    return None


def empty_cache() -> None:
    """Free each accelerator's cache. The CPU's is freed by `rushlight.memory.empty_cache`."""


def _needs_an_accelerator(*args: Any, **kwargs: Any) -> NoReturn:
    raise RuntimeError("Cannot access accelerator device when none is available: Rushlight runs on the CPU only")


current_device_index = set_device_index = current_stream = set_stream = synchronize = _needs_an_accelerator


@contextlib.contextmanager
def device_index(device: int | None, /) -> Iterator[None]:
    if device is not None:
        _needs_an_accelerator()
    yield

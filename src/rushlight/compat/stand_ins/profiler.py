"""`torch.profiler` and `torch.autograd.profiler`. Code may label its regions, but nothing can record them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from rushlight.compat.catalog import PROFILING

__all__ = ["emit_nvtx", "profile", "record_function"]


@contextlib.contextmanager
def record_function(name: str, args: str | None = None) -> Iterator[None]:
    yield


def profile(enabled: bool = True, **options: Any) -> contextlib.nullcontext[None]:
    if enabled:
        raise NotImplementedError(f"Rushlight lacks torch.profiler.profile: {PROFILING}")
    return contextlib.nullcontext()


emit_nvtx = profile

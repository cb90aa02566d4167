"""Python's `multiprocessing`, in which a tensor that is sent to another process shares its memory."""

import multiprocessing as _standard
from multiprocessing import *  # noqa: F403
from typing import Any as _Any

from rushlight.multiprocessing import reductions as reductions
from rushlight.multiprocessing.spawn import (
    ProcessContext as ProcessContext,
    ProcessExitedException as ProcessExitedException,
    ProcessRaisedException as ProcessRaisedException,
    SpawnContext as SpawnContext,
    spawn as spawn,
    start_processes as start_processes,
)

__all__ = ["get_all_sharing_strategies", "get_sharing_strategy", "set_sharing_strategy"]
__all__ += _standard.__all__

_STRATEGIES = "file_descriptor", "file_system"
_strategy = _STRATEGIES[0]


def get_all_sharing_strategies() -> set[str]:
    return set(_STRATEGIES)


def get_sharing_strategy() -> str:
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """Both work alike: no descriptor is kept for a tensor, and no file is left behind."""
    global _strategy
    if new_strategy not in _STRATEGIES:
        raise AssertionError(f"invalid sharing strategy {new_strategy!r}, expected one of {_STRATEGIES}")
    _strategy = new_strategy


def __getattr__(name: str) -> _Any:
    """Submodules such as `pool`, once they have been imported."""
    return getattr(_standard, name)

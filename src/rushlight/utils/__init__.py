"""Tools around training."""

from typing import Any as _Any

from rushlight._imports import submodule as _submodule


def __getattr__(name: str) -> _Any:
    return _submodule(__name__, name)

"""Tools around training."""

import importlib as _importlib
from typing import Any as _Any


def __getattr__(name: str) -> _Any:
    """Submodules load on first use, which keeps the import quick."""
    if name.isidentifier() and not name.startswith("__"):
        try:
            return _importlib.import_module(f"{__name__}.{name}")
        except ModuleNotFoundError as error:
            if error.name != f"{__name__}.{name}":
                raise
    raise AttributeError(f"module '{__name__}' has no attribute {name!r}: Rushlight lacks torch.utils.{name}")

"""Train PyTorch programs in the memory that you have."""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING, Any as _Any

from rushlight import autograd as autograd, memory as memory, utils as utils
from rushlight._imports import submodule as _submodule, when_imported as _when_imported
from rushlight.api.algebra import *  # noqa: F403
from rushlight.api.arithmetic import *  # noqa: F403
from rushlight.api.engine import *  # noqa: F403
from rushlight.api.foreach import *  # noqa: F403
from rushlight.api.layers import *  # noqa: F403
from rushlight.api.storage import *  # noqa: F403
from rushlight.api.structure import *  # noqa: F403
from rushlight.compat import install as install, serve_stand_ins as _serve_stand_ins
from rushlight.diagnose import connect as _connect_diagnosis

if _TYPE_CHECKING:
    from rushlight import nn as nn, optim as optim, serialization as serialization
    from rushlight.serialization import load as load, save as save

__version__ = "0.1.0"

_INTERNAL = {"api", "backends", "cli", "compat", "core", "diagnose", "ops"}
_ON_FIRST_USE = "nn", "optim", "serialization", "load", "save"
__all__ = [name for name in (*dir(), *_ON_FIRST_USE) if not name.startswith("_") and name not in _INTERNAL]


def __dir__() -> list[str]:
    return list({*globals(), *_ON_FIRST_USE})


def __getattr__(name: str) -> _Any:
    if name in _ON_FIRST_USE:
        # The others import modules from inside it, which could deadlock with a thread that is importing it.
        _importlib.import_module(f"{__name__}.nn")
    if name in ("load", "save"):
        return globals().setdefault(name, getattr(__getattr__("serialization"), name))
    return _submodule(__name__, name)


_serve_stand_ins()
_connect_diagnosis()
_when_imported("multiprocessing", lambda _: _importlib.import_module(f"{__name__}.multiprocessing.reductions"))

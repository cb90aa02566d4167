"""A pickle names its classes and functions. Files call Rushlight's by PyTorch's names, so either can open them."""

from __future__ import annotations

import contextlib
import functools
import importlib
from types import FunctionType
from typing import Any

from rushlight.core import dtypes, formats
from rushlight.serialization import rebuild
from rushlight.serialization.errors import lacking

_OURS, _THEIRS = "rushlight", "torch"
_MIRRORED = ("nn", "optim", "utils", "distributions", "storage")  # These have PyTorch's module paths.
_NAMESPACES = ("", ".nn", ".nn.functional", ".linalg", ".special", ".fft", ".autograd", ".amp", ".return_types")
_REBUILDERS = {function: name for name, function in reversed(rebuild.FUNCTIONS.items())}
# Where PyTorch's compiled functions say that they live, and where users find them.
_COMPILED = {"torch._C._nn": ".nn.functional", "torch._C._linalg": ".linalg", "torch._C._special": ".special"}


def is_ours(obj: object) -> bool:
    return str(getattr(obj, "__module__", "")).partition(".")[0] == _OURS


def is_theirs(module: str) -> bool:
    return module.partition(".")[0] == _THEIRS


def pytorch_name(obj: object) -> tuple[str, str] | None:
    """The module and name to write for one of Rushlight's classes, functions or constants."""
    if isinstance(obj, dtypes.dtype | formats.memory_format):
        return _THEIRS, obj.name
    if not isinstance(obj, type | FunctionType) or not is_ours(obj):
        return None
    if obj in _REBUILDERS:
        module, _, name = _REBUILDERS[obj].rpartition(".")
        return module, name
    path = obj.__module__.removeprefix(_OURS)
    if path[1:].partition(".")[0] in _MIRRORED and "." not in obj.__qualname__:
        return _THEIRS + path, obj.__name__
    for path in _NAMESPACES:
        with contextlib.suppress(ModuleNotFoundError):
            names = [name for name, value in vars(importlib.import_module(_OURS + path)).items() if value is obj]
            if names:
                return _THEIRS + path, obj.__name__ if obj.__name__ in names else names[0]
    return None


def find(module: str, name: str) -> Any:
    """What Rushlight has for a name in `torch`. It imports what the file asks for, so the file must be trusted."""
    full = f"{module}.{name}"
    if full in rebuild.FUNCTIONS:
        return rebuild.FUNCTIONS[full]
    if full == "torch.torch_version.TorchVersion":
        return str
    if full == "torch._C._VariableFunctionsClass":  # Its attributes are the top-level functions.
        return importlib.import_module(_OURS)
    path = _OURS + _COMPILED.get(module, module.removeprefix(_THEIRS))
    while path:  # A package exports what its modules define, however it is divided among them.
        with contextlib.suppress(ModuleNotFoundError, AttributeError):
            return functools.reduce(getattr, name.split("."), importlib.import_module(path))
        path = path.rpartition(".")[0]
    raise lacking(full)

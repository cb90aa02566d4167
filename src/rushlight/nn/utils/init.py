"""Build a module without paying for its initialisation."""

from __future__ import annotations

import inspect
from typing import Any, TypeVar

from rushlight.nn.modules.module import Module

Kind = TypeVar("Kind", bound=Module)


def skip_init(module_cls: type[Kind], *args: Any, **kwargs: Any) -> Kind:
    """The module's values are left unset, and no random number is drawn."""
    if not issubclass(module_cls, Module):
        raise RuntimeError(f"skip_init: Expected a Module, but got {module_cls}")
    arguments = inspect.signature(module_cls.__init__).parameters
    if "device" not in arguments and all(each.kind is not each.VAR_KEYWORD for each in arguments.values()):
        raise RuntimeError(f"skip_init: {module_cls.__name__} must support a 'device' arg to skip initialization")
    return module_cls(*args, **kwargs | {"device": "meta"}).to_empty(device=kwargs.get("device", "cpu"))

"""Names for functions that other functions have made. Pickle sends a function by name, as to a spawned worker."""

from collections.abc import Mapping
from types import FunctionType
from typing import Any


def name_functions(namespace: Mapping[str, Any]) -> None:
    """Call this with `globals()`, at the end of a module that binds made functions."""
    _name_each(namespace, namespace["__name__"], "")


def name_methods(cls: type) -> None:
    """The same, for the methods of `cls` and of its bases."""
    for base in cls.__mro__:
        _name_each(vars(base), cls.__module__, f"{cls.__qualname__}.")


def _name_each(namespace: Mapping[str, Any], module: str, prefix: str) -> None:
    for name, function in namespace.items():
        if isinstance(function, FunctionType) and "<locals>" in function.__qualname__:
            function.__module__, function.__qualname__ = module, prefix + name
            if function.__name__ == function.__code__.co_name:  # Else its maker has chosen one, as "add" for `+`.
                function.__name__ = name

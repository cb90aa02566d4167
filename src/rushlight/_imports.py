"""Importing a module on first use, and acting on a module when, and only if, something imports it."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Watch:
    def __init__(self, name: str, action: Callable[[ModuleType], object]) -> None:
        self._name, self._action, self._is_searching = name, action, False

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:  # A zip file's modules share one loader.
                    self._action(module)

            loader.exec_module = execute_and_act
        return spec


def when_imported(name: str, action: Callable[[ModuleType], object]) -> None:
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Watch(name, action))


def submodule(package: str, name: str) -> ModuleType:
    """For the `__getattr__` of a package whose submodules load on first use, which keeps the import quick."""
    full = f"{package}.{name}"
    if name.isidentifier() and not name.startswith("__"):
        try:
            return importlib.import_module(full)
        except ModuleNotFoundError as error:
            if error.name != full:
                raise
    theirs = full.replace("rushlight", "torch", 1)
    raise AttributeError(f"module {package!r} has no attribute {name!r}: Rushlight lacks {theirs}")

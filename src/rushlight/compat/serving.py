"""Serves the catalog under Rushlight's own name, on first use. A real module or name always comes first."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from rushlight._imports import when_imported
from rushlight.compat.absent import absent
from rushlight.compat.catalog import ABSENT, ABSENT_METHODS, ADDED, CATALOG, StandIn
from rushlight.tensor import Tensor

_PACKAGE = "rushlight"


def serve_stand_ins() -> None:
    sys.meta_path.append(_StandInImporter())
    hosts = {path.rpartition(".")[0] for path in CATALOG} - CATALOG.keys() | ABSENT.keys() | ADDED.keys()
    for host in hosts:
        when_imported(f"{_PACKAGE}.{host}".rstrip("."), _make_host)
    for name, reason in ABSENT_METHODS.items():
        setattr(Tensor, name, absent(f"torch.Tensor.{name}", reason))


def _make_host(module: ModuleType) -> None:
    vars(module)["__getattr__"] = _finder_of_attributes(module, vars(module).get("__getattr__"))
    _give_properties(module, ADDED.get(_path(module.__name__), StandIn()).names)


class _StandInImporter:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.startswith(f"{_PACKAGE}.") and _entry(_path(name)):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]  # importlib.abc is slow to import.
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """A plain module will do."""

    def exec_module(self, module: ModuleType) -> None:
        entry = _entry(_path(module.__name__))
        assert entry is not None
        names = _names(entry)
        vars(module).update({name: value for name, value in names.items() if not isinstance(value, property)})
        _give_properties(module, names)
        vars(module)["__getattr__"] = _finder_of_attributes(module, lacks=entry.lacks)


def _give_properties(module: ModuleType, names: Mapping[str, Any]) -> None:
    """A property belongs to a class, so a module that has any gets a class of its own."""
    if properties := {name: value for name, value in names.items() if isinstance(value, property)}:
        module.__class__ = type("module", (ModuleType,), properties)


def _path(name: str) -> str:
    return name.partition(".")[2]


def _entry(path: str) -> StandIn | None:
    if path in CATALOG:
        return CATALOG[path]
    parent = _entry(path.rpartition(".")[0]) if "." in path else None
    return StandIn(lacks=parent.lacks) if parent and parent.lacks else None


def _names(entry: StandIn) -> Mapping[str, Any]:
    if entry.source is None:
        return entry.names
    module = importlib.import_module(f"{__package__}.stand_ins.{entry.source}")
    return {name: getattr(module, name) for name in module.__all__}


def _finder_of_attributes(
    module: ModuleType, otherwise: Callable[[str], Any] | None = None, lacks: str | None = None
) -> Callable[[str], Any]:
    """A `__getattr__` for `module`. `otherwise` is the one that it had."""
    host = _path(module.__name__)

    def __getattr__(name: str) -> Any:
        path = f"{host}.{name}".lstrip(".")
        if not name.startswith("__"):
            if path in CATALOG:
                return importlib.import_module(f"{module.__name__}.{name}")
            if reason := lacks or ABSENT.get(host, {}).get(name):
                return vars(module).setdefault(name, absent(f"torch.{path}", reason))
            if name in (added := _names(ADDED.get(host, StandIn()))):
                return vars(module).setdefault(name, added[name])
        if otherwise:
            return otherwise(name)
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}: Rushlight lacks torch.{path}")

    return __getattr__

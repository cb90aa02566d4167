"""Makes `torch` and its submodules other names for Rushlight's own modules."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any

from rushlight.compat.version import API_VERSION, TorchVersion

_OURS, _ALIAS = "rushlight", "torch"
# Each shares its name with a function, which Python would replace if it had to import the module under the alias.
_BEHIND_FUNCTIONS = "nn.parallel.data_parallel", "nn.parallel.parallel_apply", "nn.parallel.replicate"


def install() -> None:
    """From here on, `import torch` gives Rushlight. Calling this again does nothing."""
    package = importlib.import_module(_OURS)
    present = sys.modules.get(_ALIAS)
    if present is package:
        return
    if present is not None:
        raise RuntimeError(
            "rushlight.install: PyTorch is already imported, and what has imported it would go on using it. "
            "Call install() before the first `import torch`; in a notebook, restart the kernel first"
        )
    if not isinstance(package.__version__, TorchVersion):
        vars(package)["__version__"] = TorchVersion(f"{API_VERSION}+{_OURS}.{package.__version__}")
    for name in package.__all__:
        getattr(package, name)  # What loads on first use must explain its missing attributes too.
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == _OURS:
            _explain_missing_attributes(module)
    for name in _BEHIND_FUNCTIONS:
        sys.modules[f"{_ALIAS}.{name}"] = importlib.import_module(f"{_OURS}.{name}")
    # Left alone, transformers swaps layers for kernels from its Hub, which are built on PyTorch's C++ or on Triton.
    os.environ.setdefault("USE_HUB_KERNELS", "NO")
    sys.meta_path.insert(0, _AliasImporter())
    sys.modules[_ALIAS] = package


def install_in_children() -> None:
    """Give Python processes that this one starts the same `torch`.

    They find a module of that name ahead of any installed PyTorch, so one that never imports it pays nothing.
    """
    directory = os.path.join(os.path.dirname(__file__), "for_children")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (directory, os.environ.get("PYTHONPATH"))))
    sys.path.insert(1, directory)  # `multiprocessing` replaces a child's path with this one.


class _AliasImporter:
    """Finds and loads `torch.*`. Left to Python, each such name would get a second copy of our module."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] != _ALIAS:
            return None
        if _has_module(_own_name(name)):
            origin = getattr(importlib.util.find_spec(_own_name(name)), "origin", None)
            return ModuleSpec(name, self, origin=origin)  # type: ignore[arg-type]  # importlib.abc is slow to import.
        if sys._getframe(2).f_code is importlib.util.find_spec.__code__:
            return None  # A program that only asks whether the module exists expects no error.
        raise ModuleNotFoundError(f"No module named '{name}': Rushlight lacks it", name=name)

    def find_distributions(self, context: Any = None) -> list[Any]:
        """Libraries ask `importlib.metadata` whether there is a PyTorch, and which."""
        if getattr(context, "name", None) != _ALIAS:
            return []
        from rushlight.compat.metadata import TorchDistribution  # Slow to import, but the caller has paid for that.

        return [TorchDistribution(sys.modules[_OURS].__version__)]

    def get_code(self, name: str) -> Any:
        """For `python -m`."""
        spec: Any = importlib.util.find_spec(_own_name(name))
        return spec.loader.get_code(spec.name)

    def create_module(self, spec: ModuleSpec) -> None:
        """Let Python make a placeholder. It would write the alias into the `__spec__` of a module returned here."""

    def exec_module(self, placeholder: ModuleType) -> None:
        module = sys.modules[placeholder.__name__] = importlib.import_module(_own_name(placeholder.__name__))
        if placeholder.__name__ == f"{_ALIAS}.multiprocessing":  # Also behind a function, but slow to import early.
            sys.modules[f"{_ALIAS}.multiprocessing.spawn"] = sys.modules[f"{_OURS}.multiprocessing.spawn"]
        _explain_missing_attributes(module)


def _own_name(alias: str) -> str:
    return _OURS + alias.removeprefix(_ALIAS)


def _has_module(name: str) -> bool:
    parent, _, child = name.rpartition(".")
    # `tensor` is a package and a function. An import would put the first in place of the second.
    if parent and isinstance(vars(importlib.import_module(parent)).get(child), FunctionType):
        return False
    return importlib.util.find_spec(name) is not None


def _explain_missing_attributes(module: ModuleType) -> None:
    name = module.__name__

    def __getattr__(attribute: str) -> Any:
        missing = f"{_ALIAS}{name.removeprefix(_OURS)}.{attribute}"
        raise AttributeError(f"module '{name}' has no attribute '{attribute}': Rushlight lacks {missing}")

    vars(module).setdefault("__getattr__", __getattr__)

"""What the hooks that compute a weight from other tensors, before each call of its module, have in common."""

from __future__ import annotations

from typing import Self

from rushlight.nn.modules.module import Module
from rushlight.nn.parameter import Parameter, is_lazy


class Recomputed:
    """A forward pre-hook that sets the attribute `name`."""

    name: str

    @classmethod
    def _find(cls, module: Module, name: str) -> int | None:
        """The key of the module's hook of this class for `name`."""
        hooks = module._forward_pre_hooks.items()
        return next((key for key, hook in hooks if isinstance(hook, cls) and hook.name == name), None)

    @classmethod
    def _unhook(cls, module: Module, name: str) -> Self:
        key = cls._find(module, name)
        if key is None:
            raise ValueError(f"{cls.__name__} of '{name}' not found in {module._get_name()}")
        return module._forward_pre_hooks.pop(key)  # type: ignore[return-value]

    def _take_parameter(self, module: Module) -> Parameter:
        if self._find(module, self.name) is not None:
            raise RuntimeError(f"Cannot register two {type(self).__name__} hooks on the same parameter {self.name}")
        parameter = module.get_parameter(self.name)
        if is_lazy(parameter):
            raise ValueError(f"{type(self).__name__}: '{self.name}' has no shape yet. Call the module once first")
        delattr(module, self.name)
        return parameter

    def _replace(self, module: Module, parameter: Parameter, *suffixes: str) -> None:
        """Make the weight a parameter again, in place of the tensors that it was computed from."""
        for suffix in suffixes:
            delattr(module, f"{self.name}_{suffix}")
        setattr(module, self.name, parameter)

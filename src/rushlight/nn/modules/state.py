"""A module's `state_dict`: taking it, and loading it."""

from __future__ import annotations

import warnings
import weakref
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

from rushlight.core.hooks import RemovableHandle
from rushlight.core.modes import no_grad
from rushlight.nn.modules.hooks import Hook, Hooks
from rushlight.nn.modules.tree import ModuleTree
from rushlight.nn.parameter import Parameter, is_lazy
from rushlight.tensor import Tensor

_EXTRA_STATE = "_extra_state"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


class _WrappedHook:
    """A hook that may be given its module first. The reference is weak, or the module would wait for the collector."""

    def __init__(self, hook: Hook, module: StatefulTree | None = None) -> None:
        self.hook, self._module = hook, None if module is None else weakref.ref(module)

    def __call__(self, *args: Any) -> Any:
        return self.hook(*args) if self._module is None else self.hook(self._module(), *args)

    def __getstate__(self) -> dict[str, Any]:
        return {"hook": self.hook, "with_module": self._module is not None, "module": self._module and self._module()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        _WrappedHook.__init__(self, state["hook"], state.get("module"))


class StatefulTree(ModuleTree):
    """The part of `Module` that saves and loads. Subclasses override the two methods that handle one module."""

    _version = 1  # Saved with the state, so that a later version of a layer can read an earlier one's.

    _state_dict_pre_hooks: Hooks
    _state_dict_hooks: Hooks
    _load_state_dict_pre_hooks: Hooks
    _load_state_dict_post_hooks: Hooks

    def __init__(self) -> None:
        super().__init__()
        for table in ("state_dict_pre", "state_dict", "load_state_dict_pre", "load_state_dict_post"):
            vars(self)[f"_{table}_hooks"] = OrderedDict()

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before this module's state is taken."""
        return RemovableHandle(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)` afterwards. It may edit or replace the state."""
        return RemovableHandle(self._state_dict_hooks, hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Before loading, call `hook` with the module and the arguments of `_load_from_state_dict`."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def _register_load_state_dict_pre_hook(self, hook: Hook, with_module: bool = False) -> RemovableHandle:
        return RemovableHandle(self._load_state_dict_pre_hooks, _WrappedHook(hook, self if with_module else None))

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` once the module and its children are loaded. It may edit the keys."""
        return RemovableHandle(self._load_state_dict_post_hooks, hook)

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to save something that is neither a parameter nor a buffer."""
        raise RuntimeError(f"{self._get_name()} does not override get_extra_state")

    def set_extra_state(self, state: Any) -> None:
        raise RuntimeError(f"{self._get_name()} does not override set_extra_state")

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(StatefulTree, method)

    def _persistent_tensors(self) -> dict[str, Tensor]:
        return {
            name: tensor
            for name, tensor in (*self._parameters.items(), *self._buffers.items())
            if tensor is not None and name not in self._non_persistent_buffers_set
        }

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """All parameters and persistent buffers by their paths. The tensors share the module's memory."""
        if destination is None:
            destination = OrderedDict()
            vars(destination)["_metadata"] = OrderedDict()
        local_metadata = getattr(destination, "_metadata", {})[prefix[:-1]] = {"version": self._version}
        for hook in self._state_dict_pre_hooks.values():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in self._state_dict_hooks.values():
            if (replacement := hook(self, destination, prefix, local_metadata)) is not None:
                destination = replacement
        return destination

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._persistent_tensors().items():
            destination[prefix + name] = tensor if keep_vars or is_lazy(tensor) else tensor.detach()
        if self._overrides("get_extra_state"):
            destination[prefix + _EXTRA_STATE] = self.get_extra_state()

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy the values in or, with `assign`, adopt the tensors. If `strict`, the keys must match exactly."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected state_dict to be dict-like, got {type(state_dict).__name__}")
        metadata = getattr(state_dict, "_metadata", {})
        keys = IncompatibleKeys([], [])
        errors: list[str] = []

        def load(module: StatefulTree, prefix: str, inherited: Mapping[str, Any]) -> None:
            entries = {key: value for key, value in inherited.items() if key.startswith(prefix)}
            local_metadata = {**metadata.get(prefix[:-1], {}), "assign_to_params_buffers": assign}
            module._load_from_state_dict(entries, prefix, local_metadata, True, *keys, errors)
            for name, child in module._modules.items():
                if child is not None:
                    load(child, f"{prefix}{name}.", entries)
            for hook in module._load_state_dict_post_hooks.values():
                hook(module, keys)

        load(self, "", state_dict)
        mismatches = [
            f"{kind} key(s) in state_dict: " + ", ".join(f'"{key}"' for key in found) + "."
            for kind, found in zip(("Missing", "Unexpected"), keys, strict=True)
            if strict and found
        ]
        if mismatches or errors:
            heading = f"Error(s) in loading state_dict for {self._get_name()}:"
            raise RuntimeError("\n\t".join((heading, *mismatches, *errors)))
        return keys

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own entries, and not its children's. Problems are appended to the three lists."""
        for hook in list(self._load_state_dict_pre_hooks.values()):
            hook(state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        tensors = self._persistent_tensors()
        expected = [*tensors, _EXTRA_STATE] if self._overrides("set_extra_state") else list(tensors)
        for name in expected:
            key = prefix + name
            if key not in state_dict:
                if strict:
                    missing_keys.append(key)
            elif name not in tensors:
                self.set_extra_state(state_dict[key])
            elif problem := self._load_tensor(name, key, state_dict[key], local_metadata):
                error_msgs.append(problem)
        if strict:
            for key in state_dict:
                name, dot, _ = key.removeprefix(prefix).partition(".")
                if key.startswith(prefix) and name not in (self._modules if dot else expected):
                    unexpected_keys.append(key)

    def _load_tensor(self, name: str, key: str, saved: object, local_metadata: dict[str, Any]) -> str | None:
        """Return what is wrong with `saved`, if anything is."""
        current = self._persistent_tensors()[name]
        if not isinstance(saved, Tensor):
            return f'"{key}" must be a tensor, but the checkpoint has a {type(saved).__name__}.'
        if not current.ndim and saved.shape == (1,):  # Before PyTorch 0.4 there were no scalars.
            saved = saved[0]
        if saved.shape != current.shape:
            return (
                f"size mismatch for {key}: the checkpoint has shape {saved.shape}, and the model has {current.shape}."
            )
        if local_metadata.get("assign_to_params_buffers"):
            setattr(self, name, _in_the_role_of(current, saved))
        elif current.device.type == "meta" and saved.device.type != "meta":
            warnings.warn(f"for {key}: copying to a meta tensor is a no-op. Did you mean assign=True?", stacklevel=2)
        else:
            with no_grad():
                current.copy_(saved)
        return None


def _in_the_role_of(current: Tensor, saved: Tensor) -> Tensor:
    if not isinstance(current, Parameter):
        return saved
    if isinstance(saved, Parameter):
        return saved.requires_grad_(current.requires_grad)
    return Parameter(saved, current.requires_grad)

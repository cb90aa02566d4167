"""A module's `state_dict`: taking it, and loading it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

from rushlight.core.modes import no_grad
from rushlight.nn.modules.tree import ModuleTree
from rushlight.nn.parameter import Parameter
from rushlight.tensor import Tensor

_EXTRA_STATE = "_extra_state"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


class StatefulTree(ModuleTree):
    """The part of `Module` that saves and loads. Subclasses override the two methods that handle one module."""

    _version = 1  # Saved with the state, so that a later version of a layer can read an earlier one's.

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
        getattr(destination, "_metadata", {})[prefix[:-1]] = {"version": self._version}
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return destination

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._persistent_tensors().items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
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
        pending: list[tuple[StatefulTree, str, Mapping[str, Any]]] = [(self, "", state_dict)]
        while pending:
            module, prefix, inherited = pending.pop()
            entries = {key: value for key, value in inherited.items() if key.startswith(prefix)}
            local_metadata = {**metadata.get(prefix[:-1], {}), "assign_to_params_buffers": assign}
            module._load_from_state_dict(entries, prefix, local_metadata, True, *keys, errors)
            children = reversed(module._modules.items())
            pending += [(child, f"{prefix}{name}.", entries) for name, child in children if child is not None]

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
        tensors = self._persistent_tensors()
        expected = [*tensors, _EXTRA_STATE] if self._overrides("set_extra_state") else list(tensors)
        for name in expected:
            key = prefix + name
            if key not in state_dict:
                if strict:
                    missing_keys.append(key)
            elif name not in tensors:
                self.set_extra_state(state_dict[key])
            elif problem := _mismatch(key, state_dict[key], tensors[name]):
                error_msgs.append(problem)
            elif local_metadata.get("assign_to_params_buffers"):
                setattr(self, name, _in_the_role_of(tensors[name], state_dict[key]))
            else:
                with no_grad():
                    tensors[name].copy_(state_dict[key])
        if strict:
            for key in state_dict:
                name, dot, _ = key.removeprefix(prefix).partition(".")
                if key.startswith(prefix) and name not in (self._modules if dot else expected):
                    unexpected_keys.append(key)


def _mismatch(key: str, saved: object, current: Tensor) -> str | None:
    if not isinstance(saved, Tensor):
        return f'"{key}" must be a tensor, but the checkpoint has a {type(saved).__name__}.'
    if saved.shape != current.shape:
        return f"size mismatch for {key}: the checkpoint has shape {saved.shape}, and the model has {current.shape}."
    return None


def _in_the_role_of(current: Tensor, saved: Tensor) -> Tensor:
    if not isinstance(current, Parameter):
        return saved
    if isinstance(saved, Parameter):
        return saved.requires_grad_(current.requires_grad)
    return Parameter(saved, current.requires_grad)

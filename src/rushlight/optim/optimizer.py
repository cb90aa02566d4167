"""`Optimizer`: parameters in groups, their state, and saving both."""

from __future__ import annotations

import copy
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from rushlight.tensor import Tensor
from rushlight.tensor.gradients import clear_gradients

Group: TypeAlias = dict[str, Any]
ParamsT: TypeAlias = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]


class _Required:
    def __repr__(self) -> str:
        return "<required parameter>"


required = _Required()  # As a default, it makes every group give the option.


class Optimizer:
    """The base class of optimizers. A subclass passes its options as `defaults`, and defines `step`."""

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("params should be an iterable of tensors or dicts, but got one tensor. Put it in a list")
        self.defaults = defaults
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[Group] = []
        given: list[Any] = list(params)
        if not given:
            raise ValueError("optimizer got an empty parameter list")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Optimize `param_group["params"]` too. The group's other entries override the defaults."""
        if not isinstance(param_group, dict):
            raise TypeError(f"param_group must be a dict, but got {type(param_group).__name__}")
        params, names = _read_params(param_group["params"])
        if self.param_groups and ("param_names" in self.param_groups[0]) != bool(names):
            raise ValueError("all optimizer param groups should be with names, or all without")
        distinct = set(params)
        if len(distinct) != len(params):
            warnings.warn("a parameter group has duplicate parameters, which will be updated twice", stacklevel=3)
        if not distinct.isdisjoint(self._all_params()):
            raise ValueError("some parameters appear in more than one parameter group")
        param_group["params"] = params
        if names:
            param_group["param_names"] = names
        for option, default in self.defaults.items():
            if param_group.setdefault(option, default) is required:
                raise ValueError(f"parameter group didn't specify a value of the required option {option!r}")
        self.param_groups.append(param_group)

    def _all_params(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self._all_params(), set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters once. `closure` computes the loss and its gradients, and its result is returned."""
        raise NotImplementedError(f"{type(self).__name__} does not define step")

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, with numbers in place of parameters. It shares the optimizer's tensors."""
        numbers: dict[Any, int] = {}
        for number, param in enumerate(self._all_params()):
            numbers.setdefault(param, number)
        groups = [
            {option: value for option, value in group.items() if option != "params"}
            | {"params": [numbers[param] for param in group["params"]]}
            for group in self.param_groups
        ]
        state = {numbers[key] if isinstance(key, Tensor) else key: value for key, value in self.state.items()}
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Adopt saved options and state. Parameters are matched by position, and state takes their dtype and device."""
        groups = copy.deepcopy(state_dict["param_groups"])
        saved_sizes, sizes = ([len(group["params"]) for group in each] for each in (groups, self.param_groups))
        if saved_sizes != sizes:
            raise ValueError(
                f"loaded state dict has parameter groups of sizes {saved_sizes}, which doesn't match the optimizer's "
                f"{sizes}"
            )
        params: dict[Any, Tensor] = {}
        for saved, current in zip(groups, self.param_groups, strict=True):
            params.update(zip(saved["params"], current["params"], strict=True))
            saved["params"] = current["params"]
            if "param_names" in current:
                saved.setdefault("param_names", current["param_names"])
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, value in state_dict["state"].items():
            state[params.get(key, key)] = _cast_for(params[key], value) if key in params else value
        self.__setstate__({"state": state, "param_groups": groups})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Also called by `load_state_dict`, so a subclass can bring old checkpoints up to date here."""
        vars(self).update(state)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for index, group in enumerate(self.param_groups):
            lines.append(f"\nParameter Group {index}" if index else "Parameter Group 0")
            lines += [f"    {option}: {group[option]}" for option in sorted(group) if option != "params"]
        return "\n".join([*lines, ")"])


def _read_params(given: Any) -> tuple[list[Tensor], list[str]]:
    """A group's tensors, and their names if they came from `named_parameters`."""
    if isinstance(given, set):
        raise TypeError("optimizer parameters must be in an ordered collection; a set's order changes between runs")
    items = [given] if isinstance(given, Tensor) else list(given)
    names = [item[0] for item in items if isinstance(item, tuple)]
    if names and len(names) != len(items):
        raise ValueError("all optimizer params should be with names, or all without")
    params = [item[1] for item in items] if names else items
    for param in params:
        if not isinstance(param, Tensor):
            raise TypeError(f"optimizer can only optimize Tensors, but one of the params is {type(param).__name__}")
        if not (param.is_leaf or param.retains_grad):
            raise ValueError(f"can't optimize a non-leaf Tensor, such as this one of shape {tuple(param.shape)}")
    return params, names


def _cast_for(param: Tensor, value: Any, key: object = None) -> Any:
    if isinstance(value, Tensor):
        # A count must not lose digits to a half-precision parameter.
        return value.to(device=param.device, dtype=param.dtype if param.is_floating_point() and key != "step" else None)
    if isinstance(value, dict):
        return {name: _cast_for(param, item, name) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_cast_for(param, item) for item in value)
    return value

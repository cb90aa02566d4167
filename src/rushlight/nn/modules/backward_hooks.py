"""Hooks on the gradients of one call of a module."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from rushlight.core.modes import is_grad_enabled
from rushlight.core.node import Gradients, Node, edge_to, set_history
from rushlight.core.tensor import detached, uninitialized
from rushlight.tensor import Tensor

_Slots: TypeAlias = tuple[Any, ...]  # A gradient or None for each argument, or for each result.


class BackwardHookFunctionBackward(Node):
    """The identity on the values at `places`, with a function that sees all their gradients at once."""

    __slots__ = ("_count", "_places", "_visit")

    def __init__(self, values: Sequence[Any], places: list[int], visit: Callable[[_Slots], _Slots]) -> None:
        super().__init__([edge_to(values[place]) for place in places], [values[place]._spec for place in places])
        self._count, self._places, self._visit = len(values), places, visit

    def backward(self, grads: Gradients, needs: tuple[bool, ...], spare: bool) -> Gradients:
        # The gradient of a sum is a broadcast view here, but hooks expect memory of its own for each element.
        given = {
            place: grad.contiguous() if grad._spec.is_expanded else grad
            for place, grad in zip(self._places, grads, strict=True)
            if grad is not None
        }
        slots = self._visit(tuple(map(given.get, range(self._count))))
        return [slots[place] for place in self._places]


class WatchedCall:
    """Pass a call's arguments through `watch_inputs` and its result through `watch_output`."""

    def __init__(
        self, module: object, pre_hooks: list[Callable[..., Any]], hooks: list[Callable[..., Any]], args: _Slots
    ) -> None:
        self._module, self._pre_hooks, self._hooks = module, pre_hooks, hooks
        self._input_specs = [arg._spec if isinstance(arg, Tensor) else None for arg in args]
        self._input_versions = [(args[place]._counter, args[place]._version) for place in _places(args)]
        self._reaches_inputs = bool(self._input_versions)
        self._grad_output: _Slots | None = None

    def watch_inputs(self, args: _Slots) -> _Slots:
        return _tapped(args, lambda grads: self._at_inputs(self._with_zeros(grads)))

    def _with_zeros(self, grad_input: _Slots) -> _Slots:
        """As in PyTorch, if any input has a gradient then every tensor has one."""
        return tuple(
            uninitialized(spec.new()).zero_() if grad is None and spec is not None else grad
            for grad, spec in zip(grad_input, self._input_specs, strict=True)
        )

    def watch_output(self, output: Any) -> Any:
        # The write went into the history of the alias alone, so other users of the input would get wrong gradients.
        if any(counter.version != version for counter, version in self._input_versions):
            raise RuntimeError(
                f"{type(self._module).__name__} has a backward hook, and an input of it is being modified inplace. "
                "Pass inplace=False, or clone the input"
            )
        self._input_versions.clear()  # A counter may be a storage, which must not be kept alive.
        if isinstance(output, Tensor):
            return _tapped((output,), self._at_outputs)[0]
        if not isinstance(output, tuple):
            warnings.warn(f"backward hooks need a tensor or a tuple as the output, not {type(output)}", stacklevel=4)
            return output
        tapped = _tapped(output, self._at_outputs)
        return type(output)(*tapped) if hasattr(output, "_fields") else tapped

    def _at_outputs(self, grad_output: _Slots) -> _Slots:
        for hook in self._pre_hooks:
            grad_output = _replaced(grad_output, hook(self._module, grad_output))
        self._grad_output = grad_output
        if not self._reaches_inputs:
            self._at_inputs((None,) * len(self._input_specs))
        return grad_output

    def _at_inputs(self, grad_input: _Slots) -> _Slots:
        grad_output, self._grad_output = self._grad_output, None
        if grad_output is not None:  # It is None in a second derivative, which does not pass the outputs.
            for hook in self._hooks:
                grad_input = _replaced(grad_input, hook(self._module, grad_input, grad_output))
        return grad_input


def _places(values: _Slots) -> list[int]:
    if not is_grad_enabled():
        return []
    return [place for place, value in enumerate(values) if isinstance(value, Tensor) and value.requires_grad]


def _tapped(values: _Slots, visit: Callable[[_Slots], _Slots]) -> _Slots:
    if not (places := _places(values)):
        return values
    node, aliases = BackwardHookFunctionBackward(values, places, visit), list(values)
    for output, place in enumerate(places):
        aliases[place] = detached(values[place])
        set_history(aliases[place], node, output)
    return tuple(aliases)


def _replaced(grads: _Slots, answer: Sequence[Any] | None) -> _Slots:
    if answer is None:
        return grads
    if len(answer) != len(grads):
        raise RuntimeError(f"a backward hook returned an invalid number of gradients: {len(answer)}, not {len(grads)}")
    return tuple(answer)

"""Calling a module, with the hooks that run before and after its `forward`."""

from __future__ import annotations

import dataclasses
import warnings
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeAlias

from rushlight.core.hooks import RemovableHandle
from rushlight.nn.modules.tree import ModuleTree

Hook: TypeAlias = Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class _Options:
    """A hook with its options. One that has none is stored bare, because libraries look for theirs by type."""

    hook: Hook
    with_kwargs: bool = False
    always_call: bool = False

    def __call__(self, module: CallableTree, args: Any, kwargs: dict[str, Any], *output: Any) -> Any:
        return self.hook(module, args, kwargs, *output) if self.with_kwargs else self.hook(module, args, *output)


class CallableTree(ModuleTree):
    """The part of `Module` that calls `forward`."""

    _forward_pre_hooks: OrderedDict[int, Hook]
    _forward_hooks: OrderedDict[int, Hook]

    def __init__(self) -> None:
        super().__init__()
        vars(self).update(_forward_pre_hooks=OrderedDict(), _forward_hooks=OrderedDict())

    def _missing_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f'Module [{self._get_name()}] is missing the required "forward" function')

    forward: Callable[..., Any] = _missing_forward  # An attribute, so that subclasses may have any signature.

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._forward_pre_hooks or self._forward_hooks:
            return self._call_with_hooks(args, kwargs)
        return self.forward(*args, **kwargs)

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`; it may return other arguments.

        With `with_kwargs` it is `hook(module, args, kwargs)`, and returns both or None.
        """
        return _add(self._forward_pre_hooks, _Options(hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`; it may return another output.

        With `with_kwargs` it is `hook(module, args, kwargs, output)`. With `always_call` it also runs after an error.
        """
        return _add(self._forward_hooks, _Options(hook, with_kwargs, always_call), prepend)

    def _call_with_hooks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        output, pending = None, None
        try:
            for hook in _snapshot(self._forward_pre_hooks):
                if (answer := hook(self, args, kwargs)) is not None:
                    args, kwargs = _new_arguments(answer, hook.with_kwargs, kwargs)
            output = self.forward(*args, **kwargs)
            pending = iter(_snapshot(self._forward_hooks))
            for hook in pending:
                if (answer := hook(self, args, kwargs, output)) is not None:
                    output = answer
        except Exception:
            for hook in pending or _snapshot(self._forward_hooks):
                if hook.always_call:
                    try:
                        hook(self, args, kwargs, output)
                    except Exception as error:  # The first error is the one to raise.
                        warnings.warn(f"a forward hook failed while handling another error: {error!r}", stacklevel=3)
            raise
        return output


def _add(hooks: OrderedDict[int, Hook], options: _Options, prepend: bool) -> RemovableHandle:
    handle = RemovableHandle(hooks, options if options.with_kwargs or options.always_call else options.hook)
    hooks.move_to_end(handle.id, last=not prepend)
    return handle


def _snapshot(hooks: OrderedDict[int, Hook]) -> list[_Options]:
    """A copy, because a hook may add or remove hooks."""
    return [hook if isinstance(hook, _Options) else _Options(hook) for hook in hooks.values()]


def _new_arguments(answer: Any, with_kwargs: bool, kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if not with_kwargs:
        return answer if isinstance(answer, tuple) else (answer,), kwargs
    if not (isinstance(answer, tuple) and len(answer) == 2):
        raise RuntimeError(f"a forward pre-hook with kwargs must return None or (args, kwargs), not {answer!r}")
    return answer

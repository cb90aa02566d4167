"""Calling a module, with the hooks that run before and after its `forward`."""

from __future__ import annotations

import itertools
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Self, TypeAlias

from rushlight.nn.modules.tree import ModuleTree

Hook: TypeAlias = Callable[..., Any]


class RemovableHandle:
    """Removes one hook, on `remove()` or at the end of a `with` block."""

    _ids = itertools.count()

    def __init__(self, *tables: OrderedDict[int, Any]) -> None:
        self.id = next(self._ids)
        self._tables = [weakref.ref(table) for table in tables]

    def remove(self) -> None:
        for reference in self._tables:
            (reference() or {}).pop(self.id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class CallableTree(ModuleTree):
    """The part of `Module` that calls `forward`."""

    _forward_pre_hooks: OrderedDict[int, Hook]
    _forward_hooks: OrderedDict[int, Hook]
    _hook_options: OrderedDict[int, tuple[bool, bool]]  # `with_kwargs` and `always_call`, for hooks of both kinds.

    def __init__(self) -> None:
        super().__init__()
        vars(self).update(_forward_pre_hooks=OrderedDict(), _forward_hooks=OrderedDict(), _hook_options=OrderedDict())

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
        return self._add_hook(self._forward_pre_hooks, hook, prepend, with_kwargs, always_call=False)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`; it may return another output.

        With `with_kwargs` it is `hook(module, args, kwargs, output)`. With `always_call` it also runs after an error.
        """
        return self._add_hook(self._forward_hooks, hook, prepend, with_kwargs, always_call)

    def _add_hook(
        self, hooks: OrderedDict[int, Hook], hook: Hook, prepend: bool, with_kwargs: bool, always_call: bool
    ) -> RemovableHandle:
        handle = RemovableHandle(hooks, self._hook_options)
        hooks[handle.id] = hook
        hooks.move_to_end(handle.id, last=not prepend)
        self._hook_options[handle.id] = with_kwargs, always_call
        return handle

    def _with_options(self, hooks: OrderedDict[int, Hook]) -> list[tuple[Hook, bool, bool]]:
        """A snapshot, because a hook may add or remove hooks."""
        return [(hook, *self._hook_options.get(key, (False, False))) for key, hook in hooks.items()]

    def _call_with_hooks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        def run(hook: Hook, with_kwargs: bool) -> Any:
            return hook(self, args, kwargs, output) if with_kwargs else hook(self, args, output)

        output, pending = None, None
        try:
            for hook, with_kwargs, _ in self._with_options(self._forward_pre_hooks):
                args, kwargs = self._run_pre_hook(hook, with_kwargs, args, kwargs)
            output = self.forward(*args, **kwargs)
            pending = iter(self._with_options(self._forward_hooks))
            for hook, with_kwargs, _ in pending:
                replacement = run(hook, with_kwargs)
                output = output if replacement is None else replacement
        except Exception:
            for hook, with_kwargs, always_call in pending or self._with_options(self._forward_hooks):
                if always_call:
                    try:
                        run(hook, with_kwargs)
                    except Exception as error:  # The first error is the one to raise.
                        warnings.warn(f"a forward hook failed while handling another error: {error!r}", stacklevel=3)
            raise
        return output

    def _run_pre_hook(
        self, hook: Hook, with_kwargs: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        answer = hook(self, args, kwargs) if with_kwargs else hook(self, args)
        if answer is None:
            return args, kwargs
        if not with_kwargs:
            return answer if isinstance(answer, tuple) else (answer,), kwargs
        if not (isinstance(answer, tuple) and len(answer) == 2):
            raise RuntimeError(f"a forward pre-hook with kwargs must return None or (args, kwargs), not {answer!r}")
        return answer

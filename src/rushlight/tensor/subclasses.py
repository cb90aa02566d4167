"""`__torch_function__`: subclasses of `Tensor` that take over the calls which involve them.

A subclass that does not define it needs none of this, since the dispatcher gives results the class of their operands.
For one that does, its methods and the public functions are wrapped when its first instance is made. So programs that
have no such subclass pay nothing.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

from rushlight.core.tensor import Tensor

_NAMESPACES = "rushlight", "rushlight.nn.functional"
_OPERATIONS = "rushlight.ops", "rushlight.api"
_NEVER_WRAPPED = {"__new__", "__init__", "__init_subclass__", "__hash__", "as_subclass"}


class _Depth(threading.local):
    disabled = 0


_depth = _Depth()


@contextlib.contextmanager
def overrides_disabled() -> Iterator[None]:
    _depth.disabled += 1
    try:
        yield
    finally:
        _depth.disabled -= 1


def default_override(cls: type[Tensor], func: Callable[..., Any], args: Any, kwargs: dict[str, Any] | None) -> Any:
    """Run `func`, and give the tensors that it returns the class `cls`."""
    with overrides_disabled():
        return _converted(func(*args, **(kwargs or {})), cls)


def _converted(result: Any, cls: type[Tensor]) -> Any:
    if isinstance(result, Tensor):
        return result if isinstance(result, cls) else result.as_subclass(cls)
    if isinstance(result, list | tuple) and any(isinstance(each, Tensor) for each in result):
        return getattr(type(result), "_make", type(result))(_converted(each, cls) for each in result)
    return result


@functools.cache
def intercept(cls: type[Tensor], base: type[Tensor]) -> None:
    """From now on, send the calls that involve `cls` through its `__torch_function__`."""
    for name in dir(base):
        method: Any = getattr(cls, name, None)
        inherited = isinstance(method, types.FunctionType) and method is getattr(base, name)
        if inherited and name not in _NEVER_WRAPPED and (name.endswith("__") or not name.startswith("_")):
            setattr(cls, name, _wrapped_method(method))
    for module in map(importlib.import_module, _NAMESPACES):
        for name, function in list(vars(module).items()):
            if isinstance(function, types.FunctionType) and (
                function.__module__.startswith(_OPERATIONS) or function is getattr(base, name, None)
            ):
                setattr(module, name, _WrappedFunction(function))


def _wrapped_method(method: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(method)(lambda *args, **kwargs: _dispatch(method, method, args, kwargs))


class _WrappedFunction:
    """Equal to its function, so that a table of handlers works whether it was filled before or after the wrapping."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _dispatch(self, self._function, args, kwargs)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._function

    def __hash__(self) -> int:
        return hash(self._function)


def _dispatch(public: Callable[..., Any], plain: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    if _depth.disabled:
        return plain(*args, **kwargs)
    items = [item for arg in (*args, *kwargs.values()) for item in (arg if isinstance(arg, list | tuple) else [arg])]
    found = {type(item): None for item in items if isinstance(item, Tensor) and item._overrides_functions}
    if not found:
        return plain(*args, **kwargs)
    kinds = sorted(found, key=lambda kind: -len(kind.__mro__))  # A subclass goes before its base.
    for kind in kinds:
        result = kind.__torch_function__(public, tuple(kinds), args, kwargs)
        if result is not NotImplemented:
            return result
    raise TypeError(f"no implementation found for {plain.__name__!r} on types that override it: {kinds}")

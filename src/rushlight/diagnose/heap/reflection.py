"""Looking at objects, classes and frames without running the user's code.

Any attribute, operator or `isinstance` could run it. So objects are read only through the slots of built-in types, and
classes are known by `id`, since a metaclass may define hashing.
"""

from __future__ import annotations

import ctypes
import functools
import inspect
import operator
import sys
import types
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from rushlight.memory.origin import is_users

ATOMS = frozenset(
    map(id, (int, float, complex, bool, str, bytes, bytearray, range, type(None), types.CodeType, weakref.ref))
)
_FIELDS = types.MemberDescriptorType, types.GetSetDescriptorType

bases_of: Callable[[type], tuple[type, ...]] = vars(type)["__mro__"].__get__
namespace_of: Callable[[type], Mapping[str, Any]] = vars(type)["__dict__"].__get__
name_of: Callable[[type], str] = vars(type)["__name__"].__get__
flags_of: Callable[[type], int] = vars(type)["__flags__"].__get__
globals_of: Callable[[types.ModuleType], dict[str, Any]] = vars(types.ModuleType)["__dict__"].__get__


def is_a(obj: object, cls: type) -> bool:
    return type.__subclasscheck__(cls, type(obj))


def is_atom(obj: object) -> bool:
    return id(type(obj)) in ATOMS


def module_name_of(cls: type) -> str:
    name = namespace_of(cls).get("__module__")
    return name if type(name) is str else "builtins"


def is_users_module(module: object) -> bool:
    if not is_a(module, types.ModuleType):
        return False
    names = globals_of(module)  # type: ignore[arg-type]
    file = names.get("__file__")
    return is_users(file) if type(file) is str else module is sys.modules.get("__main__")


def is_users_class(cls: type) -> bool:
    return is_users_module(sys.modules.get(module_name_of(cls)))


def fields_of(obj: object) -> dict[Any, Any]:
    """`vars(obj)`, or an empty dict."""
    getter = dict_getter(type(obj))
    found = getter(obj) if getter else None
    return found if is_a(found, dict) else {}  # type: ignore[return-value]


def dict_getter(cls: type) -> Callable[[object], object] | None:
    for base in bases_of(cls):
        descriptor = namespace_of(base).get("__dict__")
        if any(type(descriptor) is kind for kind in _FIELDS):
            return descriptor.__get__  # type: ignore[union-attr,no-any-return]
    return None


def variables_of(frame: types.FrameType) -> list[tuple[str, object]]:
    """The frame's own variables. Those of a module's frame are its globals, and are left out."""
    code = frame.f_code
    variables = frame.f_locals
    if variables is frame.f_globals or not (code.co_flags & inspect.CO_OPTIMIZED or type(variables) is dict):
        return []
    found = [(name, value) for name, value in list(variables.items()) if type(name) is str]
    # Before Python 3.13, `f_locals` is a copy that stays on the frame, and would keep each variable alive. Empty it,
    # unless the program or a debugger holds it too.
    is_copy = code.co_flags & inspect.CO_OPTIMIZED and type(variables) is dict
    if is_copy and sys.getrefcount(variables) <= 3:
        names = *code.co_varnames, *code.co_cellvars, *code.co_freevars
        steps = [functools.partial(variables.pop, name, None) for name in names]
        # When a trace or profile function returns, Python writes the copy back, and unbinds what it lacks. Writing it
        # back now, unbinding nothing, prevents that. No bytecode runs between the steps, so no other thread does.
        steps.append(functools.partial(ctypes.pythonapi.PyFrame_LocalsToFast, ctypes.py_object(frame), 0))
        deque(map(operator.call, steps), maxlen=0)
    return found


def scope_of(code: types.CodeType) -> str:
    return f"{code.co_qualname.replace('.<locals>', '')}()"


def is_dunder(name: str) -> bool:
    return name[:2] == name[-2:] == "__"

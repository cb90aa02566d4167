"""`torch.jit`. Scripting gives back the Python that it was given, which computes the same."""

from __future__ import annotations

import builtins
import contextlib
import typing
from typing import Any, Final, TypeVar

from rushlight.nn import Module

__all__ = [
    "Final",
    "ScriptModule",
    "TracerWarning",
    "_overload_method",
    "_script_if_tracing",
    "annotate",
    "export",
    "ignore",
    "interface",
    "is_scripting",
    "is_tracing",
    "isinstance",
    "optimized_execution",
    "script",
    "script_if_tracing",
    "script_method",
    "unused",
]

Given = TypeVar("Given")


class ScriptModule(Module):
    """The base that modules with scripted methods once needed."""


class TracerWarning(Warning):
    """Programs filter it."""


def script(
    obj: Given, optimize: object = None, _frames_up: int = 0, _rcb: object = None, example_inputs: object = None
) -> Given:
    return obj


def unused(fn: Given) -> Given:
    return fn


export = interface = script_method = script_if_tracing = _script_if_tracing = _overload_method = unused


def ignore(drop: Any = False, **kwargs: Any) -> Any:
    return drop if callable(drop) else unused


def annotate(the_type: object, the_value: Given) -> Given:
    return the_value


def is_scripting() -> bool:
    return False


is_tracing = is_scripting


def optimized_execution(should_optimize: bool) -> contextlib.nullcontext[None]:
    return contextlib.nullcontext()


def isinstance(obj: Any, target_type: Any) -> bool:
    """Python's `isinstance`, which also looks inside lists, tuples and dictionaries."""
    if builtins.isinstance(target_type, tuple):
        return any(isinstance(obj, each) for each in target_type)
    container, parts = typing.get_origin(target_type), typing.get_args(target_type)
    if container is None:
        return builtins.isinstance(obj, target_type)
    if container not in (list, tuple, dict):
        return isinstance(obj, parts)  # A union.
    if not builtins.isinstance(obj, container):
        return False
    if container is tuple:
        return len(obj) == len(parts) and all(map(isinstance, obj, parts))
    if container is dict:
        return all(all(map(isinstance, item, parts)) for item in obj.items())
    return all(isinstance(item, parts) for item in obj)

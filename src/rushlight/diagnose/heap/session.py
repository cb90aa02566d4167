"""What a prompt or a notebook keeps unasked: earlier results, and the last error. Where they are, and letting go.

IPython keeps each in several places, some of which its own `%reset out` leaves filled.
"""

from __future__ import annotations

import builtins
import functools
import gc
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType, MethodType, TracebackType
from typing import Any, NamedTuple

from rushlight.diagnose.heap.paths import ITEM, Path, Root, Roots
from rushlight.diagnose.heap.reflection import is_a, scope_of, variables_of
from rushlight.memory.origin import ipython_shell, is_users

_RECENT = ("_", "__", "___")
_NUMBERED = re.compile(r"_[0-9]+")
_LAST_ERROR = ("last_value", "last_exc", "last_traceback", "last_type")
_FORMATTERS = ("InteractiveTB", "SyntaxTB")  # Each keeps the last traceback that it showed.


class Leftover(NamedTuple):
    name: str
    fix: str  # The call that lets go of it.
    roots: Callable[[], Roots]


def is_interactive() -> bool:
    return hasattr(sys, "ps1") or ipython_shell() is not None


def machinery() -> list[object]:
    """IPython's objects that lead to the leftovers. A search must pass them over, or it would give no usable name."""
    shell = ipython_shell()
    if shell is None:
        return []
    parts = shell, shell.user_ns, shell.user_ns_hidden, shell.displayhook, shell.last_execution_result
    return [*parts, _numbered_outputs(shell), *(getattr(shell, name, None) for name in _FORMATTERS)]


def automatic_names(namespace: dict[str, Any]) -> set[str]:
    """The variables that IPython has given to results. A `_` that the user has assigned to is not among them."""
    shell = ipython_shell()
    if shell is None or namespace is not shell.user_ns:
        return set()
    hidden = list(shell.user_ns_hidden.items())
    return {name for name, value in hidden if _is_for_results(name) and namespace.get(name) is value}


def last_error_id() -> int:
    """It changes when a prompt shows another error."""
    return id(vars(sys).get("last_traceback"))


def _is_for_results(name: object) -> bool:
    return type(name) is str and (name in _RECENT or _NUMBERED.fullmatch(name) is not None)


def _recent_first(name: str) -> tuple[bool, str]:
    return name not in _RECENT, name


def _numbered_outputs(shell: Any) -> dict[int, object]:
    outputs: dict[int, object] = shell.user_ns.get("_oh", {})
    return outputs


def _has_plain_output() -> bool:
    """gettext puts a function in the same place, and so do other libraries for translation."""
    value = vars(builtins).get("_")
    return value is not None and not any(is_a(value, kind) for kind in (MethodType, FunctionType, functools.partial))


def _output_roots() -> Roots:
    roots: Roots = [(Root("_"), vars(builtins)["_"])] if _has_plain_output() else []
    shell = ipython_shell()
    if shell is None:
        return roots
    out, names = Root("Out"), automatic_names(shell.user_ns)
    roots += [(Path(out, ITEM, key), value) for key, value in list(_numbered_outputs(shell).items())]
    roots += [(Root(name), shell.user_ns.get(name)) for name in sorted(names, key=_recent_first)]
    hidden = [value for name, value in list(shell.user_ns_hidden.items()) if _is_for_results(name)]
    hidden += [getattr(shell.displayhook, name, None) for name in _RECENT]
    hidden.append(getattr(shell.last_execution_result, "result", None))
    unnamed = Root("IPython's own copy of an output", is_typeable=False)
    return roots + [(unnamed, value) for value in hidden]


def names_of_outputs(roots: Roots) -> dict[Path, list[str]]:
    """For each root of `OUTPUTS`: all that its value goes by. `_5` is left to be understood from `Out[5]`."""
    by_value: dict[int, list[str]] = {}
    for path, value in roots:
        names = by_value.setdefault(id(value), [])
        if not names or (path.is_typeable and not _NUMBERED.fullmatch(str(path))):
            names.append(str(path))
    return {path: by_value[id(value)] for path, value in roots}


def forget_outputs() -> None:
    if _has_plain_output():
        del vars(builtins)["_"]
    if (shell := ipython_shell()) is not None:
        _forget_ipythons_outputs(shell)
    gc.collect()


def _forget_ipythons_outputs(shell: Any) -> None:
    for name in automatic_names(shell.user_ns):
        del shell.user_ns[name]
    for name in list(filter(_is_for_results, shell.user_ns_hidden)):
        del shell.user_ns_hidden[name]
    _numbered_outputs(shell).clear()
    for name in _RECENT:  # IPython stops updating these if they differ from its own copies.
        setattr(shell.displayhook, name, "")
    shell.push({name: "" for name in _RECENT if name not in shell.user_ns}, interactive=False)
    if shell.last_execution_result is not None:
        shell.last_execution_result.result = None


def _last_errors() -> list[object]:
    """Exceptions and tracebacks."""
    found = [vars(sys).get(name) for name in _LAST_ERROR]
    if (shell := ipython_shell()) is not None:
        found.append(getattr(shell.last_execution_result, "error_in_exec", None))
        found += [getattr(getattr(shell, name, None), "tb", None) for name in _FORMATTERS]
    return found


def _frames_in(errors: list[Any]) -> Iterator[FrameType]:
    pending, seen = list(errors), set()
    for each in pending:
        if id(each) in seen:
            continue
        seen.add(id(each))
        if type(each) is TracebackType:
            yield from (frame for frame, _ in traceback.walk_tb(each))
        elif is_a(each, BaseException):
            pending += [
                vars(BaseException)[name].__get__(each) for name in ("__traceback__", "__cause__", "__context__")
            ]


def _traceback_roots() -> Roots:
    errors = _last_errors()
    frames = sorted(dict.fromkeys(_frames_in(errors)), key=lambda frame: not is_users(frame.f_code.co_filename))
    roots: Roots = [
        (Root(name, f"{scope_of(frame.f_code)} of the last traceback"), value)
        for frame in frames
        for name, value in variables_of(frame)
    ]
    unnamed = Root("the last traceback", is_typeable=False)
    return roots + [(unnamed, each) for each in errors]


def forget_traceback() -> None:
    for name in _LAST_ERROR:
        vars(sys).pop(name, None)
    if (shell := ipython_shell()) is not None:
        for name in _FORMATTERS:
            if hasattr(getattr(shell, name, None), "tb"):
                getattr(shell, name).tb = None
        if shell.last_execution_result is not None:
            shell.last_execution_result.error_in_exec = None
    gc.collect()  # A cell's error and the frame that caught it refer to each other.


OUTPUTS = Leftover("earlier results", "rushlight.memory.forget_outputs()", _output_roots)
TRACEBACK = Leftover("the last traceback", "rushlight.memory.forget_traceback()", _traceback_roots)
LEFTOVERS = (OUTPUTS, TRACEBACK)

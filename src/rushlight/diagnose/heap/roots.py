"""Where a search of the heap starts."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

from rushlight.diagnose.heap import session
from rushlight.diagnose.heap.members import attributes
from rushlight.diagnose.heap.paths import Path, Root, Roots, phrase
from rushlight.diagnose.heap.reflection import (
    fields_of,
    globals_of,
    is_a,
    is_dunder,
    is_users_module,
    scope_of,
    variables_of,
)
from rushlight.diagnose.heap.walk import Walk
from rushlight.memory.origin import ipython_shell, is_rushlights, is_users

RUNNING_OPERATION = "the running operation"
_BRIEF_OBJECTS = 20_000


def walk_program(brief: bool = False) -> Walk:
    """All that the program's variables lead to. If `brief`, only what lies nearest to the user's own."""
    walk = new_walk(brief)
    groups = _program_roots(_running_frames())
    for group in [[root for each in groups for root in each if root[0].root.is_users]] if brief else groups:
        walk.start_at(group)
    walk.finish()
    return walk


def new_walk(brief: bool = False) -> Walk:
    """One that does not come back to the roots by a longer way."""
    walk, frames = Walk(limit=_BRIEF_OBJECTS if brief else None), _running_frames()
    walk.skip(frames)
    walk.skip(frame.f_globals for frame in frames)
    walk.skip(session.machinery())
    return walk


def _running_frames() -> list[FrameType]:
    """Those of all threads, this one's first, and each from the outermost in."""
    frames: list[FrameType] = []
    innermost = sys._current_frames()
    for thread in sorted(innermost, key=lambda thread: thread != threading.get_ident()):
        stack, frame = [], innermost.get(thread)
        while frame is not None:
            if not _module_of(frame).startswith("rushlight.diagnose"):
                stack.append(frame)
            frame = frame.f_back
        frames += reversed(stack)
    innermost.clear()  # It holds this frame, which holds it.
    return frames


def _program_roots(frames: list[FrameType]) -> Iterator[Roots]:
    """The variables that live longest come first, since a name that is about to go explains nothing."""
    own = [frame for frame in frames if is_users(frame.f_code.co_filename)]
    modules = [
        module for module in (sys.modules.get("__main__"), *list(sys.modules.values())) if is_users_module(module)
    ]
    namespaces = [*map(globals_of, modules), *(frame.f_globals for frame in own)]  # type: ignore[arg-type]
    for namespace in {id(each): each for each in namespaces}.values():
        yield _globals(namespace, own=True)
    for frame in own:
        yield variable_roots(frame)
    yield [(Root("sys.exception()", is_users=True), sys.exception())]
    for frame in frames:
        if not is_users(frame.f_code.co_filename) and not is_rushlights(_module_of(frame)):
            yield variable_roots(frame)


def engine_roots() -> Roots:
    holder = phrase(RUNNING_OPERATION)
    frames = [frame for frame in _running_frames() if is_rushlights(_module_of(frame))]
    return [(holder, value) for frame in frames for _, value in variables_of(frame)]


def library_roots() -> Roots:
    modules = [module for name, module in list(sys.modules.items()) if not is_rushlights(name)]
    namespaces = [globals_of(module) for module in modules if is_a(module, type(sys))]
    found = [root for each in namespaces if not is_rushlights(_name_in(each)) for root in _globals(each, own=False)]
    shell = attributes(fields_of(ipython_shell()))
    return found + [(Path(Root("get_ipython()"), form, key), value) for form, key, _, value in shell]


def _globals(namespace: dict[str, Any], own: bool) -> Roots:
    module = _name_in(namespace)
    prefix = "" if module in ("__main__", "") else f"{module}."
    items = [(name, value) for name, value in list(dict.items(namespace)) if type(name) is str and not is_dunder(name)]
    items.sort(key=lambda item: item[0].startswith("_"))  # A private or a throwaway name is the last resort.
    automatic = session.automatic_names(namespace)
    return [(Root(prefix + name, is_users=own), value) for name, value in items if name not in automatic]


def variable_roots(frame: FrameType) -> Roots:
    scope = scope_of(frame.f_code)
    own = is_users(frame.f_code.co_filename)
    return [(Root(name, scope, is_users=own), value) for name, value in variables_of(frame)]


def _name_in(namespace: dict[str, Any]) -> str:
    name = dict.get(namespace, "__name__")
    return name if type(name) is str else ""


def _module_of(frame: FrameType) -> str:
    return _name_in(frame.f_globals)

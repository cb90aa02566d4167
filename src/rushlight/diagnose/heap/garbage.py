"""What the collector is about to free: the tensors in it, their holders, and the cycle that kept them."""

from __future__ import annotations

import gc
import types
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from rushlight.autograd.function import FunctionCtx
from rushlight.core.storage import Storage
from rushlight.core.tensor import TensorFields
from rushlight.diagnose.heap.paths import Path, Patterns, Root, Roots
from rushlight.diagnose.heap.reflection import is_a, is_users_class, module_name_of, name_of, scope_of
from rushlight.diagnose.heap.roots import variable_roots
from rushlight.diagnose.heap.walk import Walk
from rushlight.memory.origin import Site, is_users

_LONGEST_LOOP = 8
_GLUE = ("dict", "tuple", "cell", "OrderedDict")
_NO_LIBRARY = ("builtins", "collections", "functools", "types")


class Cycle(NamedTuple):
    site: Site  # That made the tensors.
    holder: Path
    loop: list[str]  # The classes of the objects that refer to one another.
    copies: int  # How many such cycles there are.
    size: int  # Of all tensors in the garbage.
    is_model: bool  # Whether the tensors are weights.


def collect_and_examine() -> Cycle | None:
    """Run the collector, and describe the cycle of the user's making that held the most."""
    flags, start = gc.get_debug(), len(gc.garbage)
    gc.set_debug(flags | gc.DEBUG_SAVEALL)
    try:
        gc.collect()
    finally:
        gc.set_debug(flags)
    garbage = gc.garbage[start:]
    if not flags & gc.DEBUG_SAVEALL:
        del gc.garbage[start:]
    if not garbage:
        return None
    try:
        return _examine(garbage)
    finally:
        garbage.clear()
        gc.collect()


def _examine(garbage: list[Any]) -> Cycle | None:
    size = sum(each.value.nbytes for each in garbage if type(each) is Storage)
    if not size:
        return None
    objects = {id(each): each for each in garbage}
    links = {key: [id(each) for each in gc.get_referents(obj) if id(each) in objects] for key, obj in objects.items()}
    looping = _leading_to_cycles(links)
    walk, patterns = Walk(within=objects), Patterns()
    weights: Counter[tuple[int, Site]] = Counter()
    found: dict[tuple[int, Site], list[tuple[Path, int]]] = defaultdict(list)
    models = set()
    for key in sorted(looping, key=lambda key: _rank(objects[key])):
        if not walk.has_seen(objects[key]):
            walk.tensors = []
            walk.start_at(_roots(objects[key]))
            walk.finish()
            for tensor, path in walk.tensors:
                if id(tensor.storage) in objects or id(tensor.node) in objects:
                    group = patterns.of(path), tensor.origin[0]
                    weights[group] += tensor.storage.value.nbytes
                    found[group].append((path, key))
                    if tensor.is_weight and tensor.identity in walk.owners:
                        models.add(group)
    for group, _ in weights.most_common(_LONGEST_LOOP):
        path, start = found[group][0]
        loop = [objects[key] for key in _loop_from(start, links, looping)]
        if any(map(_is_users, loop)) or not any(map(_is_a_librarys, loop)):
            names = [name for name in (name_of(type(each)) for each in loop) if name not in _GLUE] or ["dict"]
            copies = len({key for _, key in found[group]})
            return Cycle(group[1], path, names[:_LONGEST_LOOP], copies, size, group in models)
    return None


def _leading_to_cycles(links: dict[int, list[int]]) -> dict[int, None]:
    """What is left when objects that refer to nothing are taken away, again and again."""
    referrers, counts = defaultdict(list), {key: len(targets) for key, targets in links.items()}
    for key, targets in links.items():
        for target in targets:
            referrers[target].append(key)
    ends = [key for key, count in counts.items() if not count]
    for end in ends:
        for key in referrers[end]:
            counts[key] -= 1
            if not counts[key]:
                ends.append(key)
    return dict.fromkeys(key for key, count in counts.items() if count)


def _loop_from(start: int, links: dict[int, list[int]], looping: dict[int, None]) -> list[int]:
    """The shortest cycle through `start`; or if there is none, through an object that it leads to."""
    tried = set()
    while start not in tried:
        tried.add(start)
        parents, queue = {start: start}, [start]
        for key in queue:
            if start in links[key]:
                loop = [key]
                while loop[-1] != start:
                    loop.append(parents[loop[-1]])
                return loop[::-1]
            fresh = [target for target in links[key] if target in looping and target not in parents]
            parents.update(dict.fromkeys(fresh, key))
            queue += fresh
        start = queue[-1]
    return [start]


def _is_users(obj: Any) -> bool:
    if type(obj) is types.FrameType:
        return is_users(obj.f_code.co_filename)
    if type(obj) is types.FunctionType:
        return is_users(obj.__code__.co_filename)
    return is_users_class(type(obj))


def _is_a_librarys(obj: Any) -> bool:
    if type(obj) is types.FrameType or type(obj) is types.FunctionType:
        return not _is_users(obj)
    return module_name_of(type(obj)).partition(".")[0] not in (*_NO_LIBRARY, "rushlight") and not _is_users(obj)


def _rank(obj: object) -> int:
    """Objects for which the user has a name come first."""
    if is_a(obj, FunctionCtx):
        return 0
    if _is_users(obj):
        return 1
    if is_a(obj, TensorFields):
        return 2
    return 4 if name_of(type(obj)) in _GLUE else 3


def _roots(obj: Any) -> Roots:
    if type(obj) is types.FrameType:
        return variable_roots(obj)
    if type(obj) is types.FunctionType:
        cells = zip(obj.__code__.co_freevars, obj.__closure__ or (), strict=True)
        return [(Root(name, scope_of(obj.__code__)), each) for name, cell in cells for each in gc.get_referents(cell)]
    return [(Root("ctx" if is_a(obj, FunctionCtx) else name_of(type(obj))), obj)]

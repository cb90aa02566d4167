"""What an object refers to, and by which names. As in `reflection`, no code of the user's may run."""

from __future__ import annotations

import gc
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from rushlight.diagnose.heap.paths import ATTRIBUTE, ITEM, MEMBER_AT, REFERENT, VALUE_AT
from rushlight.diagnose.heap.reflection import (
    ATOMS,
    bases_of,
    dict_getter,
    flags_of,
    globals_of,
    is_a,
    is_atom,
    is_dunder,
    is_users_class,
    is_users_module,
    namespace_of,
    variables_of,
)

Member: TypeAlias = tuple[str, object, bool, object]  # The form, key and `varies` of a step, and where it leads.
Reader: TypeAlias = Callable[[Any], Iterable[Member]]

_KEYS = frozenset(map(id, (int, float, bool, str, type(None))))
_PLAIN = ATOMS | frozenset(map(id, (list, tuple, dict, set, frozenset, *np.sctypeDict.values())))
_RUN, _RUN_DEPTH, _RUN_BYTES = 256, 4, 4 << 20  # Of the items that are passed over together if they are plain data.
_LONGEST_KEY = 80
_FEW_KEYS = 8  # A dict with more than this is a collection, and not a record.
_IMMUTABLE_TYPE = 1 << 8  # The flag of classes that are written in C.


def attributes(fields: dict[Any, Any]) -> Iterator[Member]:
    for name, value in list(dict.items(fields)):
        if id(type(value)) not in ATOMS and type(name) is str:
            yield ATTRIBUTE if name.isidentifier() else "vars({0})[{1!r}]", name, False, value


class Readers:
    """Finds how to read each class, once. Use one for a single search, since ids outlive nothing."""

    def __init__(self) -> None:
        self._by_class: dict[int, list[Reader]] = {}

    def members(self, obj: object) -> Iterator[Member]:
        readers = self._by_class.get(id(type(obj)))
        if readers is None:
            readers = self._by_class[id(type(obj))] = _readers_for(type(obj))
        for reader in readers:
            yield from reader(obj)


def _readers_for(cls: type) -> list[Reader]:
    for kind, reader in _WHOLLY_READ:
        if type.__subclasscheck__(kind, cls):
            return [reader]
    readers: list[Reader] = [reader for kind, reader in _CONTAINERS if type.__subclasscheck__(kind, cls)]
    is_opaque = not readers and any(flags_of(base) & _IMMUTABLE_TYPE for base in bases_of(cls)[:-1])
    if getter := dict_getter(cls):
        readers.append(lambda obj: attributes(fields) if is_a(fields := getter(obj), dict) else ())  # type: ignore[arg-type]
    slots = [
        (name, slot)
        for base in bases_of(cls)
        for name, slot in namespace_of(base).items()
        if type(slot) is types.MemberDescriptorType and name != "__dict__"
    ]
    if slots:
        readers.append(lambda obj: _slots(obj, slots))
    if is_opaque or (getter is None and any("__dict__" in namespace_of(base) for base in bases_of(cls))):
        readers.append(_referents)
    if is_users_class(cls):
        readers.append(lambda obj: [("type({0})", None, False, cls)])
    return readers


def _slots(obj: object, slots: list[tuple[str, Any]]) -> Iterator[Member]:
    for name, slot in slots:
        try:
            value = slot.__get__(obj)
        except (AttributeError, TypeError):  # It is unset, or was borrowed from another class.
            continue
        if not is_atom(value):
            yield ATTRIBUTE, name, False, value


def _is_plain_data(level: list[Any]) -> bool:
    """Whether there are only numbers and text in it. This takes no step of Python's for each, as a search would."""
    for _ in range(_RUN_DEPTH):
        kinds = set(map(id, map(type, level)))
        if kinds <= ATOMS or not kinds <= _PLAIN or sum(map(sys.getsizeof, level)) > _RUN_BYTES:
            return kinds <= ATOMS
        level = gc.get_referents(*level)
    return False


def _worth_reading(items: list[Any]) -> Iterator[tuple[int, Any]]:
    """`enumerate(items)`, without the long runs of plain data that make up a data set."""
    for start in range(0, len(items), _RUN):
        run = items[start : start + _RUN]
        if len(run) < _RUN or not _is_plain_data(run):
            yield from enumerate(run, start)


def _indexed(form: str, items: Iterable[object]) -> Iterator[Member]:
    return ((form, place, True, item) for place, item in _worth_reading(list(items)) if id(type(item)) not in ATOMS)


def _referents(obj: object) -> Iterator[Member]:
    return _indexed(REFERENT, gc.get_referents(obj))


def _tuple(obj: tuple[object, ...]) -> Iterable[Member]:
    members = _indexed(ITEM, tuple.__iter__(obj))
    for base in bases_of(type(obj))[:-2]:
        names = namespace_of(base).get("_fields")
        if type(names) is tuple and len(names) == tuple.__len__(obj) and all(type(name) is str for name in names):
            return [(ATTRIBUTE, names[place], False, item) for _, place, _, item in members]  # type: ignore[call-overload]
    return members


def _is_printable(key: object) -> bool:
    parts = key if type(key) is tuple else (key,)
    if len(parts) > _FEW_KEYS or not all(id(type(part)) in _KEYS for part in parts):
        return False
    return all(part.bit_length() < 200 for part in parts if type(part) is int) and len(repr(key)) <= _LONGEST_KEY


def _dict(obj: dict[object, object]) -> Iterator[Member]:
    items = list(dict.items(obj))
    for place, (key, value) in _worth_reading(items):
        if id(type(value)) not in ATOMS:
            if _is_printable(key):
                yield ITEM, key, type(key) is not str or len(items) > _FEW_KEYS or key[-1:].isdigit(), value
            else:
                yield VALUE_AT, place, True, value
        if id(type(key)) not in ATOMS:
            yield MEMBER_AT, place, True, key


def _exception(error: BaseException) -> Iterator[Member]:
    for name in ("args", "__traceback__", "__cause__", "__context__"):
        yield ATTRIBUTE, name, False, vars(BaseException)[name].__get__(error)


def _objects_in_array(array: np.ndarray[Any, Any]) -> Iterator[Member]:
    if type(array) is np.ndarray and array.dtype.kind == "O":
        yield from _indexed("{0}.flat[{1}]", array.flat)
        yield ATTRIBUTE, "base", False, array.base


def _function(function: types.FunctionType) -> Iterator[Member]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        for content in gc.get_referents(cell):
            yield "inspect.getclosurevars({0}).nonlocals[{1!r}]", name, False, content
    code, defaults = function.__code__, function.__defaults__ or ()
    for name, default in zip(
        code.co_varnames[: code.co_argcount][::-1], list(tuple.__iter__(defaults))[::-1], strict=False
    ):
        yield "inspect.signature({0}).parameters[{1!r}].default", name, False, default
    yield ATTRIBUTE, "__kwdefaults__", False, function.__kwdefaults__
    yield from attributes(function.__dict__)


def _frame(frame: types.FrameType) -> Iterator[Member]:
    for name, value in variables_of(frame):
        yield "{0}.f_locals[{1!r}]", name, False, value
    yield ATTRIBUTE, "f_back", False, frame.f_back


def _traceback(traceback: types.TracebackType) -> Iterator[Member]:
    yield ATTRIBUTE, "tb_frame", False, traceback.tb_frame
    yield ATTRIBUTE, "tb_next", False, traceback.tb_next


def _suspended(name: str) -> Reader:
    def read(routine: object) -> Iterator[Member]:
        frame = getattr(routine, name)
        for variable, value in () if frame is None else variables_of(frame):
            yield f"{{0}}.{name}.f_locals[{{1!r}}]", variable, False, value
        yield from _referents(routine)  # Its value stack, which holds what a `for` loop runs over, has no names.

    return read


def _class(cls: type) -> Iterable[Member]:
    return attributes(dict(namespace_of(cls))) if is_users_class(cls) else ()


def _module(module: types.ModuleType) -> Iterable[Member]:
    """One in `sys.modules` is a root of its own."""
    names = globals_of(module)
    name = names.get("__name__")
    if not is_users_module(module) or (type(name) is str and sys.modules.get(name) is module):
        return ()
    return (member for member in attributes(names) if not is_dunder(str(member[1])))


_WHOLLY_READ: list[tuple[type, Reader]] = [
    (type, _class),
    (types.ModuleType, _module),
    (types.FunctionType, _function),
    (types.FrameType, _frame),
    (types.TracebackType, _traceback),
    (types.GeneratorType, _suspended("gi_frame")),
    (types.CoroutineType, _suspended("cr_frame")),
    (types.AsyncGeneratorType, _suspended("ag_frame")),
    (np.ndarray, _objects_in_array),
    (np.generic, lambda number: ()),
]
_CONTAINERS: list[tuple[type, Reader]] = [
    (list, lambda obj: _indexed(ITEM, list.__iter__(obj))),
    (tuple, _tuple),
    (deque, lambda obj: _indexed(ITEM, deque.__iter__(obj))),
    (dict, _dict),
    (set, lambda obj: _indexed(MEMBER_AT, set.__iter__(obj))),
    (frozenset, lambda obj: _indexed(MEMBER_AT, frozenset.__iter__(obj))),
    (BaseException, _exception),
]

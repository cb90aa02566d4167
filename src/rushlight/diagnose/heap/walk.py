"""The search itself: from variables to tensors, breadth first, so that each gets its shortest name."""

from __future__ import annotations

import enum
from collections import deque
from collections.abc import Container, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from rushlight.core.hooks import Hooks
from rushlight.core.node import Node
from rushlight.core.spec import Spec
from rushlight.core.storage import Storage
from rushlight.core.tensor import TensorFields
from rushlight.diagnose.heap.members import Readers, attributes
from rushlight.diagnose.heap.paths import ATTRIBUTE, ITEM, Path
from rushlight.diagnose.heap.reflection import fields_of, is_a, is_atom, module_name_of
from rushlight.memory.origin import Origin
from rushlight.nn.modules.container import ModuleList, ParameterList, Sequential
from rushlight.nn.modules.tree import ModuleTree
from rushlight.nn.parameter import Parameter
from rushlight.optim.optimizer import Optimizer

MAX_OBJECTS = 5_000_000

_TABLES = ("_parameters", "_buffers", "_modules")
_ENGINE = ("rushlight.memory", "rushlight.backends", "rushlight.core", "rushlight.diagnose")


class Sighting(NamedTuple):
    """A tensor's fields, read past any `__getattribute__` of a subclass."""

    identity: int
    storage: Storage
    spec: Spec
    origin: Origin
    node: Node | None  # Its own, or else that of the base which it keeps alive.
    grad: object
    hooks: Hooks | None
    is_weight: bool  # A parameter, or any other leaf that is being differentiated.


def sight(tensor: object) -> Sighting | None:
    """None for a tensor that is still being made."""
    field = object.__getattribute__
    try:
        storage, base, node = field(tensor, "_storage"), field(tensor, "_base"), field(tensor, "_node")
        is_weight = is_a(tensor, Parameter) or (field(tensor, "_requires_grad") and node is None and base is None)
        return Sighting(
            id(tensor),
            storage,
            field(tensor, "_spec"),
            field(tensor, "_origin") or storage.value.origin,
            field(base, "_node") if node is None and base is not None else node,
            field(tensor, "_grad"),
            field(tensor, "_hooks"),
            is_weight,
        )
    except AttributeError:
        return None


class _Role(enum.Enum):
    TENSOR = enum.auto()
    MODULE = enum.auto()
    OPTIMIZER = enum.auto()
    ARRAY = enum.auto()
    NODE = enum.auto()
    STORAGE = enum.auto()
    PLAIN = enum.auto()
    ENGINE = enum.auto()  # It is not entered: the engine's books lead to every value, and are the holder of none.


_ROLES = (
    (TensorFields, _Role.TENSOR),
    (ModuleTree, _Role.MODULE),
    (Optimizer, _Role.OPTIMIZER),
    (np.ndarray, _Role.ARRAY),
    (Node, _Role.NODE),
    (Storage, _Role.STORAGE),
    (Hooks, _Role.PLAIN),
)


class Walk:
    """What has been found so far, each thing under the first path that reached it. Graphs are not entered."""

    def __init__(self, within: Container[int] | None = None, limit: int | None = None) -> None:
        self._limit = limit or MAX_OBJECTS
        self.tensors: list[tuple[Sighting, Path]] = []
        self.arrays: list[tuple[np.ndarray[Any, Any], Path]] = []
        self.storages: list[tuple[Storage, Path]] = []
        self.nodes: list[tuple[Node, Path]] = []
        self.optimizers: list[Optimizer] = []
        self.modules: dict[int, Path] = {}
        # By a parameter's or a buffer's id: its module, and its full name.
        self.owners: dict[int, tuple[Path, str]] = {}
        self.outermost: dict[int, Path] = {}  # By the id of a module's path: that of the model that it is a part of.
        self.windows: dict[int, int] = {}  # By the id of its path: the `maxlen` of a deque.
        self._within = within  # If given, the ids of the only objects to enter.
        self._seen: set[int] = set()
        self._roles: dict[int, _Role] = {}
        self._readers = Readers()
        self._queue: deque[tuple[object, Path]] = deque()
        self._last: deque[tuple[object, Path]] = deque()

    @property
    def is_cut_short(self) -> bool:
        return len(self._seen) >= self._limit

    def has_seen(self, obj: object) -> bool:
        return id(obj) in self._seen

    def skip(self, objects: Iterable[object]) -> None:
        self._seen.update(map(id, objects))

    def start_at(self, roots: Iterable[tuple[Path, object]]) -> None:
        for path, obj in roots:
            self._meet(obj, path)
        self._drain()

    def finish(self) -> None:
        """Enter the optimizers, which waited so that parameters would get their modules' names."""
        while self._last:
            self._queue.append(self._last.popleft())
            self._drain()

    def _drain(self) -> None:
        queue, seen = self._queue, self._seen
        while queue:
            obj, path = queue.popleft()
            if len(seen) >= self._limit:
                continue
            if type(obj) is deque and obj.maxlen is not None:
                self.windows[id(path)] = obj.maxlen
            for form, key, varies, member in self._readers.members(obj):
                if id(member) not in seen:
                    self._meet(member, Path(path, form, key, varies))
                    if len(seen) >= self._limit:
                        break

    def _meet(self, obj: Any, path: Path, name: str = "") -> None:
        pending = [(obj, path, name)]
        while pending:
            obj, path, name = pending.pop()
            if id(obj) in self._seen or is_atom(obj) or (self._within is not None and id(obj) not in self._within):
                continue
            self._seen.add(id(obj))
            role = self._roles.get(id(type(obj))) or self._find_role(type(obj))
            if role is _Role.PLAIN:
                self._queue.append((obj, path))
            elif role is _Role.TENSOR:
                pending += self._enter_tensor(obj, path)
            elif role is _Role.MODULE:
                pending += reversed(list(self._enter_module(obj, path, name)))
            elif role is _Role.OPTIMIZER:
                self.optimizers.append(obj)
                self._last.append((obj, path))
            elif role is _Role.ARRAY:
                self.arrays.append((obj, path))
                self._queue.append((obj, path))
            elif role is _Role.NODE:
                self.nodes.append((obj, path))
            elif role is _Role.STORAGE:
                self.storages.append((obj, path))

    def _find_role(self, cls: type) -> _Role:
        plain = _Role.ENGINE if module_name_of(cls).startswith(_ENGINE) else _Role.PLAIN
        role = self._roles[id(cls)] = next((role for kind, role in _ROLES if type.__subclasscheck__(kind, cls)), plain)
        return role

    def _enter_tensor(self, tensor: object, path: Path) -> Iterator[tuple[object, Path, str]]:
        sighting = sight(tensor)
        if sighting is None:
            return
        self.tensors.append((sighting, path))
        if sighting.grad is not None:
            yield sighting.grad, Path(path, ATTRIBUTE, "grad"), ""
        if sighting.hooks is not None:
            yield sighting.hooks, Path(path, ATTRIBUTE, "_hooks"), ""
        for form, key, varies, member in attributes(fields_of(tensor)):
            yield member, Path(path, form, key, varies), ""

    def _enter_module(self, module: object, path: Path, name: str) -> Iterator[tuple[object, Path, str]]:
        """Its registered members are met at once, and the rest in their turn."""
        self.modules[id(module)] = path
        self.outermost[id(path)] = self.outermost.get(id(path.parent), path) if name else path
        fields = fields_of(module)
        is_list = any(is_a(module, kind) for kind in (Sequential, ModuleList, ParameterList))
        for table in _TABLES:
            members: Any = dict.get(fields, table)
            if not is_a(members, dict):
                continue
            self._seen.add(id(members))
            for place, (key, member) in enumerate(list(dict.items(members))):
                if member is None or type(key) is not str:
                    continue
                if table != "_modules":
                    self.owners.setdefault(id(member), (path, name + key))
                if key.isidentifier():
                    step = Path(path, ATTRIBUTE, key)
                elif is_list:
                    step = Path(path, ITEM, place, varies=True)
                else:
                    step = Path(path, "getattr({0}, {1!r})", key, varies=True)
                yield member, step, f"{name}{key}."
        self._queue.append((module, path))


def parameters_of(optimizer: Optimizer) -> list[Any]:
    groups = _contents(dict.get(fields_of(optimizer), "param_groups"))
    lists = [dict.get(group, "params") for group in groups if is_a(group, dict)]
    return [each for params in lists for each in _contents(params) if is_a(each, TensorFields)]


def state_of(optimizer: Optimizer) -> list[tuple[object, Any]]:
    """Each tensor of its state, down to those in lists such as LBFGS keeps, after the parameter that it is for."""
    state: Any = dict.get(fields_of(optimizer), "state")
    level = list(dict.items(state)) if is_a(state, dict) else []
    found = []
    for _ in range(3):
        found += [(key, item) for key, item in level if is_a(item, TensorFields)]
        level = [(key, item) for key, each in level for item in _contents(each)]
    return found


def _contents(container: Any) -> list[Any]:
    if is_a(container, dict):
        return list(dict.values(container))
    return list(container) if type(container) is list or type(container) is tuple else []

"""Users' functions that run during backward."""

from __future__ import annotations

import itertools
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeAlias

if TYPE_CHECKING:
    from rushlight.tensor import Tensor

HookTable: TypeAlias = dict[int, Callable[..., Any]]

_ids = itertools.count()


class RemovableHandle:
    """Removes a hook, on `remove()` or at the end of a `with` block."""

    def __init__(self, table: HookTable, hook: Callable[..., Any]) -> None:
        # A table from a pickle holds the ids of another process.
        self.id, self._table = next(each for each in _ids if each not in table), table
        table[self.id] = hook

    def remove(self) -> None:
        self._table.pop(self.id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class Hooks:
    """The hooks of one node or one leaf, in the order in which they run."""

    def __init__(self) -> None:
        self.on_gradient: dict[int, HookTable] = {}  # By result.
        self.retaining: dict[int, weakref.ref[Tensor]] = {}  # By result: tensors that asked to keep their gradient.
        self.before: HookTable = {}
        self.after: HookTable = {}
        self.after_accumulation: HookTable = {}


def add_hook(table: OrderedDict[int, Any], hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
    handle = RemovableHandle(table, hook)
    table.move_to_end(handle.id, last=not prepend)
    return handle

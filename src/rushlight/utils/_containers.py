"""Finding and replacing the tensors inside a program's own containers."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any

from rushlight.tensor import Tensor


def is_namedtuple(value: object) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def rebuilt(original: Any, contents: dict[Any, Any] | list[Any]) -> Any:
    """A container of the type of `original`, with other `contents` at the same keys or places."""
    if is_namedtuple(original):
        return type(original)(*contents)
    try:
        if not isinstance(original, MutableMapping | MutableSequence):
            return type(original)(contents)
        made: Any = copy.copy(original)  # A subclass may have attributes, and a constructor of its own.
        for key, value in contents.items() if isinstance(contents, dict) else enumerate(contents):
            made[key] = value
    except TypeError:  # It cannot be made from its items, as a `range` cannot.
        return contents
    return made


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """Look inside tuples, lists and dictionaries. One in which nothing changes is returned as it is."""
    if isinstance(value, Tensor):
        return function(value)
    if not isinstance(value, tuple | list | dict):
        return value
    old = list(value.values() if isinstance(value, dict) else value)
    new = [map_tensors(function, each) for each in old]
    if all(a is b for a, b in zip(old, new, strict=True)):
        return value
    return rebuilt(value, dict(zip(value, new, strict=True)) if isinstance(value, dict) else new)


def tensors_in(value: object) -> Iterator[Tensor]:
    """Those in mappings, lists, tuples and dataclasses, at any depth."""
    pending, seen = [value], set()
    for item in pending:
        if id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, Tensor):
            yield item
        elif isinstance(item, Mapping):
            pending += item.values()
        elif isinstance(item, list | tuple):
            pending += item
        elif dataclasses.is_dataclass(item):
            pending += [getattr(item, field.name, None) for field in dataclasses.fields(item)]

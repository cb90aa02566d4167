"""Other ways in which PyTorch lets arguments be given."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from rushlight.backends.interface import Shape
from rushlight.core.checks import as_ints

P = ParamSpec("P")
R = TypeVar("R")


def numpy_spellings(function: Callable[P, R]) -> Callable[P, R]:
    """Accept `axis` for `dim` and `keepdims` for `keepdim`, as PyTorch does."""

    @functools.wraps(function)
    def respelled(*args: P.args, **kwargs: P.kwargs) -> R:
        for alias, name in (("axis", "dim"), ("keepdims", "keepdim")) if kwargs else ():
            if alias in kwargs and name not in kwargs:
                kwargs[name] = kwargs.pop(alias)
        return function(*args, **kwargs)

    return respelled


def ints_argument(name: str, loose: Sequence[Any], keyword: Sequence[int] | None) -> Shape:
    """Read `f(2, 3)`, `f((2, 3))` or `f(size=(2, 3))`."""
    if keyword is None:
        return as_ints(name, loose)
    if loose:
        raise TypeError(f"{name}: got both {tuple(loose)} and, by keyword, {keyword}")
    return as_ints(name, keyword)


def unpacked(items: Sequence[Any]) -> Sequence[Any]:
    """Read `f(a, b)` or `f([a, b])`."""
    return items[0] if len(items) == 1 and isinstance(items[0], list | tuple) else items

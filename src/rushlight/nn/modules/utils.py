"""Reading sizes that are one number, or one for each dimension. Libraries import these by PyTorch's names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any


def as_tuple(sizes: Any, dims: int) -> tuple[Any, ...]:
    return tuple(sizes) if isinstance(sizes, Iterable) else (sizes,) * dims


def _ntuple(n: int, name: str = "parse") -> Callable[[Any], tuple[Any, ...]]:
    def parse(x: Any) -> tuple[Any, ...]:
        return as_tuple(x, n)

    parse.__name__ = name
    return parse


_single, _pair = _ntuple(1, "_single"), _ntuple(2, "_pair")
_triple, _quadruple = _ntuple(3, "_triple"), _ntuple(4, "_quadruple")


def _reverse_repeat_tuple(t: Sequence[int], n: int) -> tuple[int, ...]:
    """With n=2, turns a convolution's padding into that of `functional.pad`."""
    return tuple(each for each in reversed(t) for _ in range(n))

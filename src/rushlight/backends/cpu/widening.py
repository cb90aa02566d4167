"""Narrow arithmetic with no kernel of its own: widen the operands, run the float32 one, and round each result once."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from rushlight.backends.interface import Array, Launch, Layout

Resolver: TypeAlias = Callable[[str, Sequence[object], Sequence[Layout], Mapping[str, Any]], Launch]

_WIDE, _LINE = np.dtype(np.float32), 64

# These compute nothing, so their own kernels serve.
_MOVERS = frozenset({"cat", "copy", "empty", "fill", "flip", "gather", "index", "index_select", "tril", "triu"})


# These widen a block at a time, or must not widen at all.
_SELF_RELIANT = frozenset(
    {"argmax", "argmin", "max", "min", "var", "std", "logsumexp", "count_nonzero", "cumsum", "cumprod", "nextafter"}
    | {"pack_mask", "apply_mask"}
)


def needs_widening(kernel: str, arguments: Sequence[object], dtype: str = "bfloat16") -> bool:
    return kernel not in _MOVERS and kernel not in _SELF_RELIANT and any(is_narrow(each, dtype) for each in arguments)


def widened(
    resolve: Resolver, kernel: str, operands: Sequence[object], results: Sequence[Layout], parameters: Mapping[str, Any]
) -> Launch:
    arguments: list[Any] = [*operands, *results]
    copies, used = dict[int, _WideCopy](), 0
    for place, each in enumerate(arguments):
        if is_narrow(each, "bfloat16", "float16"):
            copies[place] = _WideCopy(resolve, each, used)
            used = copies[place].end
    layouts = [copies[place].layout if place in copies else each for place, each in enumerate(arguments)]
    launch = resolve(kernel, layouts[: len(operands)], layouts[len(operands) :], parameters)

    def run(*arrays: Any) -> None:
        *inner, scratch = arrays
        for place, copy in copies.items():  # Results too, since some kernels update them.
            inner[place] = copy.of(arrays[place], scratch)
        launch.run(*inner, *([scratch[used:]] if launch.scratch else []))
        for place, copy in copies.items():
            if place >= len(operands):
                copy.round(inner[place], arrays[place])

    return Launch(run, used + launch.scratch, launch.temporaries, launch.least_scratch and used + launch.least_scratch)


class _WideCopy:
    """In the scratch, from `start`: dense, with the dimensions in the same order. Those that are broadcast stay so."""

    def __init__(self, resolve: Resolver, narrow: Layout, start: int) -> None:
        strides, step = [0] * narrow.ndim, 1
        for dim in sorted(range(narrow.ndim - 1, -1, -1), key=narrow.strides.__getitem__):
            if narrow.strides[dim]:
                strides[dim], step = step, step * max(narrow.shape[dim], 1)
        self.layout = Layout(narrow.shape, tuple(strides), _WIDE)
        stored = tuple(size if stride else min(size, 1) for size, stride in zip(narrow.shape, strides, strict=True))
        self._start, self.end = start, start + (math.prod(stored) * _WIDE.itemsize // _LINE + 1) * _LINE
        self._stored: tuple[Any, ...] = (*map(slice, stored), ...)
        self._widen = resolve("copy", [narrow._replace(shape=stored)], [self.layout._replace(shape=stored)], {}).run
        self.round = resolve("copy", [self.layout], [narrow], {}).run

    def of(self, array: Array, scratch: Array) -> Array:
        strides = [stride * _WIDE.itemsize for stride in self.layout.strides]
        copy: Array = np.ndarray(array.shape, _WIDE, scratch, self._start, strides)
        self._widen(array[self._stored], copy[self._stored])
        return copy


def is_narrow(argument: object, *dtypes: str) -> bool:
    return isinstance(argument, Layout) and argument.dtype.type.__name__ in dtypes

"""Narrow arithmetic: widen the operands, run the float32 kernel, and round each result once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rushlight.backends.interface import Array, Launch, Layout

_WIDE = np.dtype(np.float32)

# These compute nothing, so their own kernels serve.
_MOVERS = frozenset({"cat", "copy", "empty", "fill", "flip", "gather", "index", "index_select", "tril", "triu"})


# These widen a block at a time, or must not widen at all.
_SELF_RELIANT = frozenset(
    {"argmax", "argmin", "max", "min", "var", "std", "logsumexp", "count_nonzero", "cumsum", "cumprod", "nextafter"}
    | {"pack_mask", "apply_mask"}
)


def needs_widening(kernel: str, arguments: Sequence[object], dtype: str = "bfloat16") -> bool:
    return kernel not in _MOVERS and kernel not in _SELF_RELIANT and any(_is_narrow(each, dtype) for each in arguments)


def widened(
    resolve: Callable[[Sequence[Any], Sequence[Any]], Launch], operands: Sequence[object], results: Sequence[Layout]
) -> Launch:
    arguments = [*operands, *results]
    wide: dict[int, Layout] = {
        place: _wide(each) for place, each in enumerate(arguments) if _is_narrow(each, "bfloat16", "float16")
    }
    layouts = [wide.get(place, each) for place, each in enumerate(arguments)]
    launch = resolve(layouts[: len(operands)], layouts[len(operands) :])

    def run(*arrays: Any) -> None:
        # Results are widened too, since some kernels update them.
        inner = [_copy_as(wide[place], each) if place in wide else each for place, each in enumerate(arrays)]
        launch.run(*inner)
        with np.errstate(all="ignore"):
            for place in wide:
                if place >= len(operands):
                    arrays[place][...] = inner[place]

    return launch._replace(run=run, temporaries=launch.temporaries + sum(map(_bytes, wide.values())))


def _is_narrow(argument: object, *dtypes: str) -> bool:
    return isinstance(argument, Layout) and argument.dtype.type.__name__ in dtypes


def _wide(layout: Any) -> Layout:
    """Dense, with the dimensions in the same order. Those that are broadcast stay so."""
    strides, step = [0] * layout.ndim, 1
    for dim in sorted(range(layout.ndim - 1, -1, -1), key=layout.strides.__getitem__):
        if layout.strides[dim]:
            strides[dim], step = step, step * max(layout.shape[dim], 1)
    return Layout(layout.shape, tuple(strides), _WIDE)


def _stored_shape(layout: Layout) -> list[int]:
    return [size if stride else min(size, 1) for size, stride in zip(layout.shape, layout.strides, strict=True)]


def _bytes(layout: Layout) -> int:
    return int(np.prod(_stored_shape(layout))) * _WIDE.itemsize


def _copy_as(layout: Layout, array: Array) -> Array:
    strides = [stride * _WIDE.itemsize for stride in layout.strides]
    copy: Array = np.ndarray(layout.shape, _WIDE, np.empty(_bytes(layout), np.uint8), 0, strides)
    stored: tuple[Any, ...] = (*map(slice, _stored_shape(layout)), ...)
    copy[stored] = array[stored]
    return copy

"""Indexing syntax: `x[...]` and `x[...] = value`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from rushlight.backends.interface import Shape
from rushlight.core import devices, dtypes
from rushlight.core.aliasing import requires_grad
from rushlight.core.checks import require_same_dtype, tensor_spec
from rushlight.core.dispatch import apply, apply_inplace, apply_view, apply_views
from rushlight.core.numbers import fit_number
from rushlight.core.old import warn_once
from rushlight.core.storage import Counter
from rushlight.core.tensor import Tensor
from rushlight.ops import copying, exchange, views
from rushlight.ops.indexing import Index, IndexPut, positions_of, stacked_positions
from rushlight.ops.precision import cuda_widest

_MASKS = (dtypes.bool, dtypes.uint8)
_EVERYTHING = slice(None)
_FIRST_ROW = views.Select(0, 0)
_PLAIN_BOUNDS = {int, type(None)}


def get_item(input: Tensor, key: Any) -> Tensor:
    if not input._spec.ndim and type(key) is int and not key and type(input._counter) is Counter:
        warn_once("loss.data[0]", "loss.item()")
        return input.item()  # type: ignore[no-any-return]
    spec = input._spec
    if type(key) is int and spec.ndim and 0 <= key < spec.shape[0] and not requires_grad(input):
        row = apply_views(_FIRST_ROW, input)[0]  # A dataset takes each row once, and a plan for each would be wasted.
        row._offset += key * spec.strides[0]
        return row
    view, picks = _apply_basic(input, key)
    if picks:
        view, dim, axes, positions = _line_up(view, picks)
        return apply(Index(dim, axes), view, positions)
    return apply_view(views.Alias(), input) if view is input else view


def set_item(input: Tensor, key: Any, value: Any) -> None:
    if isinstance(value, Tensor):
        if isinstance(key, Tensor) and not value._spec.ndim and _masks_all_of(key, input):
            input.masked_fill_(_beside(input, key), value.to(input._spec.device))
            return
    elif isinstance(value, int | float | complex | np.generic):
        value = fit_number("index_put", value, input._spec.dtype)  # type: ignore[arg-type]
        if isinstance(key, Tensor) and _masks_all_of(key, input):
            # This needs no list of positions, which could be 8 bytes for each dimension.
            input.masked_fill_(_beside(input, key), value)
            return
    else:
        raise TypeError(f"can't assign a {type(value).__name__} to a {input.type()}")
    _assign(input, key, value, accumulate=False)


def index_put_(input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Tensor:
    """`input[indices] = values`. With `accumulate` it adds them, as often as an index occurs."""
    if not isinstance(indices, list | tuple):
        raise TypeError(f"index_put_: indices must be a tuple of Tensors, not {type(indices).__name__}")
    require_same_dtype("index_put_", destination=input._spec, source=tensor_spec("index_put_", values))
    _assign(input, tuple(_EVERYTHING if index is None else index for index in indices), values, bool(accumulate))
    return input


@cuda_widest
def index_put(input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Tensor:
    return index_put_(copying.clone(input), indices, values, accumulate)


def _assign(input: Tensor, key: Any, value: Any, accumulate: bool) -> None:
    view, picks = _apply_basic(input, key)
    if picks:
        view, dim, axes, positions = _line_up(view, picks)
        if isinstance(value, Tensor):
            value = _without_leading_ones(value, view._spec.ndim - len(axes) + positions._spec.ndim - 1)
            value = value if value._spec.ndim else _as_element_of(view, value)
        apply_inplace(IndexPut(dim, axes, accumulate), view, positions, value)
    elif accumulate:
        view.add_(_without_leading_ones(value, view._spec.ndim))
    else:
        view.copy_(_without_leading_ones(value, view._spec.ndim) if isinstance(value, Tensor) else value)


def _beside(input: Tensor, index: Tensor) -> Tensor:
    """`index`, on the device of `input`. Indices on the CPU go with any device."""
    place = input._spec.device
    if index._spec.device is place:
        return index
    if index._spec.device is not devices.CPU:
        raise RuntimeError(
            f"indices should be either on cpu or on the same device as the indexed tensor ({place}), but are on "
            f"{index.device}"
        )
    return index.to(place)


def _as_element_of(input: Tensor, value: Tensor) -> Tensor:
    """A tensor of no dimensions can be assigned whatever its dtype and device."""
    return value.to(input._spec.device, input._spec.dtype)


def _masks_all_of(key: Tensor, input: Tensor) -> bool:
    return key._spec.dtype is dtypes.bool and key._spec.shape == input._spec.shape


def _without_leading_ones(value: Tensor, ndim: int) -> Tensor:
    extra = value._spec.ndim - ndim
    return value.squeeze(tuple(range(extra))) if extra > 0 else value


def _apply_basic(input: Tensor, key: Any) -> tuple[Tensor, dict[int, tuple[int, Tensor]]]:
    """The view that ints, slices and None make; and for its dimensions that tensors index, (axis, indices)."""
    items = [_read_item(item) for item in (key if isinstance(key, tuple) else _as_tuple(key))]
    unnamed = input._spec.ndim - sum(map(_dimensions_taken, items))
    if unnamed < 0:
        if not input._spec.ndim and isinstance(key, int):
            return views.select(input, 0, key), {}  # It has the advice to use `item`.
        raise IndexError(f"too many indices for tensor of dimension {input._spec.ndim}")

    view, dim, axis, picks = input, 0, 0, {}
    for item in items:
        if item is None:
            view, dim = views.unsqueeze(view, dim), dim + 1
        elif item is Ellipsis:
            dim, axis, unnamed = dim + unnamed, axis + unnamed, 0
        elif isinstance(item, slice):
            if item != _EVERYTHING:
                view = apply_view(views.Slice(dim, item.start, item.stop, 1 if item.step is None else item.step), view)
            dim, axis = dim + 1, axis + 1
        elif isinstance(item, int):
            size = view._spec.shape[dim]
            if not -size <= item < size:
                raise IndexError(f"index {item} is out of bounds for dimension {axis} with size {size}")
            view, axis = apply_view(views.Select(dim, item), view), axis + 1
        elif item._spec.dtype not in _MASKS:
            picks[dim], dim, axis = (axis, _beside(input, item)), dim + 1, axis + 1
        else:
            taken = item._spec.ndim
            if not taken:  # True and False add a dimension, of size 1 or 0.
                view, item = views.unsqueeze(view, dim), item.unsqueeze(0)
            if item._spec.shape != view._spec.shape[dim : dim + item._spec.ndim]:
                raise IndexError(
                    f"The shape of the mask {list(item.shape)} does not match the shape of the indexed tensor "
                    f"{list(input.shape)} at index {axis}"
                )
            for place, column in enumerate(_beside(input, positions_of(item)).unbind(1)):
                picks[dim], dim = (axis + place, column), dim + 1
            axis += taken
    return view, picks


def _line_up(view: Tensor, picks: dict[int, tuple[int, Tensor]]) -> tuple[Tensor, int, Shape, Tensor]:
    """Make the indexed dimensions neighbours. If they were not, they go to the front, as in NumPy."""
    dims, (axes, indices) = list(picks), zip(*picks.values(), strict=True)
    if dims[-1] - dims[0] >= len(dims):
        view, dims = views.movedim(view, dims, list(range(len(dims)))), [0]
    return view, dims[0], axes, stacked_positions(indices)


def _as_tuple(key: Any) -> tuple[Any, ...]:
    """A short list that holds more than numbers stands for a tuple, in PyTorch as in NumPy before 1.23."""
    if isinstance(key, list) and len(key) < 32:
        nested = (Tensor, list, tuple, slice, np.ndarray)
        if any(item is None or item is Ellipsis or isinstance(item, nested) for item in key):
            return tuple(key)
    return (key,)


def _read_item(item: Any) -> Any:
    """An int, a slice of ints, None, Ellipsis, or a tensor of indices or of bools."""
    if type(item) is int or item is None or item is Ellipsis:
        return item
    if isinstance(item, slice):
        bounds = item.start, item.stop, item.step
        if _PLAIN_BOUNDS.issuperset(map(type, bounds)):
            return item
        return slice(*(bound if bound is None else operator.index(bound) for bound in bounds))
    if isinstance(item, np.ndarray) and item.dtype.kind in "iu" and item.dtype != np.uint8:
        item = item.astype(np.int64, copy=False)
    if isinstance(item, bool | np.bool_ | np.ndarray | list | tuple | range):
        item = exchange.tensor(item, device=devices.CPU)
        if not item._spec.numel and item._spec.dtype.is_floating_point:
            item = item.long()
    if not isinstance(item, Tensor):
        if hasattr(item, "__index__"):
            return operator.index(item)
        raise IndexError(
            f"only integers, slices, ellipsis, None and tensors of integers or bools are valid indices, not {item!r}"
        )
    dtype = item._spec.dtype
    if dtype not in (dtypes.int64, dtypes.int32, *_MASKS):
        raise IndexError(f"tensors used as indices must be long, int, byte or bool tensors, not {dtype}")
    return item if item._spec.ndim or dtype in _MASKS else item.item()


def _dimensions_taken(item: Any) -> int:
    if isinstance(item, Tensor) and item._spec.dtype in _MASKS:
        return item._spec.ndim
    return 0 if item is None or item is Ellipsis else 1

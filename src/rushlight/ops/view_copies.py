"""Views and writes through them, for code that wants no aliasing: `*_copy` reads one, and `*_scatter` writes one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight.core.checks import tensor_spec, wrap_dim
from rushlight.core.dispatch import apply_view
from rushlight.core.formats import contiguous_format
from rushlight.core.tensor import Tensor
from rushlight.ops import joining, views
from rushlight.ops.copying import clone
from rushlight.ops.destination import deliver, deliver_each
from rushlight.ops.spellings import numpy_spellings


def _copying(view: Callable[..., Any], name: str | None = None) -> Callable[..., Any]:
    label = f"{name or view.__name__}_copy"

    def own(part: Tensor) -> Tensor:
        return clone(part, memory_format=contiguous_format)

    def copy(input: Tensor, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        tensor_spec(label, input)
        seen = view(input, *args, **kwargs)
        if isinstance(seen, Tensor):
            return deliver(label, own(seen), out)
        return deliver_each(label, tuple(map(own, seen)), out)

    copy.__name__ = copy.__qualname__ = label
    return copy


@numpy_spellings
def _slice(input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Tensor:
    ndim = tensor_spec("slice", input).ndim
    if not ndim:
        raise IndexError("slice() cannot be applied to a 0-dim tensor")
    return input[(slice(None),) * wrap_dim("slice", dim, ndim) + (slice(start, end, step),)]


alias_copy = _copying(lambda input: apply_view(views.Alias(), input), "alias")
as_strided_copy = _copying(views.as_strided)
diagonal_copy = _copying(views.diagonal)
expand_copy = _copying(views.expand)
narrow_copy = _copying(views.narrow)
permute_copy = _copying(views.permute)
select_copy = _copying(views.select)
slice_copy = _copying(_slice, "slice")
split_copy = _copying(joining.split)
split_with_sizes_copy = _copying(joining.split_with_sizes)
squeeze_copy = _copying(views.squeeze)
t_copy = _copying(views.t)
transpose_copy = _copying(views.transpose)
unbind_copy = _copying(joining.unbind)
unfold_copy = _copying(views.unfold)
unsqueeze_copy = _copying(views.unsqueeze)
view_copy = _copying(lambda input, *args, **kwargs: views.view(input.contiguous(), *args, **kwargs), "view")


def _replace(name: str, whole: Tensor, src: Tensor, view: Callable[..., Tensor], *args: Any) -> Tensor:
    result = clone(whole)
    part = view(result, *args)
    if tensor_spec(name, src).shape != part._spec.shape:
        raise RuntimeError(
            f"{name}: expected src to have a size equal to the slice of self, {part._spec.shape}, but it has "
            f"{src._spec.shape}"
        )
    part.copy_(src)
    return result


def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return _replace("diagonal_scatter", input, src, views.diagonal, offset, dim1, dim2)


@numpy_spellings
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    return _replace("select_scatter", input, src, views.select, dim, index)


@numpy_spellings
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    return _replace("slice_scatter", input, src, _slice, dim, start, end, step)


def as_strided_scatter(
    input: Tensor, src: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """The offset counts from the start of the storage, so all of that is copied."""
    spec = tensor_spec("as_strided_scatter", input)
    memory = views.as_strided(input, [input._storage.value.nbytes // spec.dtype.itemsize], [1], 0)
    offset = input._offset if storage_offset is None else storage_offset
    written = _replace("as_strided_scatter", memory, src, views.as_strided, size, stride, offset)
    return views.as_strided(written, spec.shape, spec.strides, input._offset)

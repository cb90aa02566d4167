"""Other ways of seeing the same memory."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from rushlight.backends.interface import Shape
from rushlight.core import dtypes
from rushlight.core.aliasing import check_writable, strided_gradient
from rushlight.core.checks import as_int, as_ints, tensor_spec, wrap_dim, wrap_dims
from rushlight.core.dispatch import apply_view
from rushlight.core.modes import is_grad_enabled
from rushlight.core.op import ViewOp, primitive
from rushlight.core.spec import Size, Spec, broadcast_shapes, contiguous_strides
from rushlight.core.tensor import DETACHED_VIEW, Tensor, new_tensor, read
from rushlight.memory.origin import here
from rushlight.ops.arithmetic import add_part
from rushlight.ops.copying import filled
from rushlight.ops.creation import arange
from rushlight.ops.spellings import ints_argument, numpy_spellings, unpacked

Views: TypeAlias = list[tuple[Spec, int]]


@primitive
class View(ViewOp):
    shape: Shape

    def infer(self, x: Spec) -> Views:
        shape = _complete_shape(self.shape, x.numel)
        strides = _view_strides(x, shape)
        if strides is None:
            raise _NotAView(
                f"view size is not compatible with input tensor's size and stride: shape {x.shape} with strides "
                f"{x.strides} cannot be seen as {shape}. Use .reshape(...) instead."
            )
        return [(x.viewed(shape, strides), 0)]

    def grad_x(self, grad: Tensor, x_spec: Spec) -> Tensor:
        return reshape(grad, x_spec.shape)


class _NotAView(RuntimeError):
    pass


@primitive
class Unsqueeze(ViewOp):
    dim: int
    grad_x = View.grad_x

    def infer(self, x: Spec) -> Views:
        dim = wrap_dim("unsqueeze", self.dim, x.ndim + 1)
        stride = x.shape[dim] * x.strides[dim] if dim < x.ndim else 1
        return [(x.viewed((*x.shape[:dim], 1, *x.shape[dim:]), (*x.strides[:dim], stride, *x.strides[dim:])), 0)]


@primitive
class Squeeze(ViewOp):
    dims: Shape | None
    grad_x = View.grad_x

    def infer(self, x: Spec) -> Views:
        dims = range(x.ndim) if self.dims is None else wrap_dims("squeeze", self.dims, x.ndim)
        return [(_reordered(x, [dim for dim in range(x.ndim) if x.shape[dim] != 1 or dim not in dims]), 0)]


@primitive
class SqueezeDim(Squeeze):
    node_name = "SqueezeBackward1"


@primitive
class Alias(ViewOp):
    def infer(self, x: Spec) -> Views:
        return [(x, 0)]

    def grad_x(self, grad: Tensor) -> Tensor:
        return grad


@primitive
class Permute(ViewOp):
    dims: Shape

    def infer(self, x: Spec) -> Views:
        if len(self.dims) != x.ndim:
            raise RuntimeError(f"permute: a tensor of shape {x.shape} needs {x.ndim} dims, but got {self.dims}")
        return [(_reordered(x, wrap_dims("permute", self.dims, x.ndim)), 0)]

    def grad_x(self, grad: Tensor) -> Tensor:
        count = len(self.dims)
        return permute(grad, sorted(range(count), key=lambda place: self.dims[place] % count))


@primitive
class Transpose(ViewOp):
    first: int
    second: int

    def infer(self, x: Spec) -> Views:
        first, second = wrap_dim("transpose", self.first, x.ndim), wrap_dim("transpose", self.second, x.ndim)
        return [(_reordered(x, [{first: second, second: first}.get(dim, dim) for dim in range(x.ndim)]), 0)]

    def grad_x(self, grad: Tensor) -> Tensor:
        return apply_view(self, grad)


@primitive
class T(Transpose):
    """`Tensor.t()`, which PyTorch's graphs name apart."""


@primitive
class Expand(ViewOp):
    shape: Shape
    grad_x = Alias.grad_x  # The engine sums over the expanded dimensions.

    def infer(self, x: Spec) -> Views:
        extra = len(self.shape) - x.ndim
        if extra < 0:
            raise RuntimeError(f"expand: {self.shape} has fewer dimensions than the tensor's shape {x.shape}")
        shape, strides = list(self.shape), [0] * len(self.shape)
        for dim in reversed(range(len(shape))):
            if dim >= extra:
                size, stride = x.shape[dim - extra], x.strides[dim - extra]
            else:
                size, stride = 1, shape[dim + 1] * strides[dim + 1] if x.ndim else 0
            if shape[dim] == -1 and dim >= extra:
                shape[dim] = size
            if shape[dim] < 0 or size not in (1, shape[dim]):
                raise RuntimeError(
                    f"The expanded size of the tensor ({shape[dim]}) must match the existing size ({size}) at "
                    f"non-singleton dimension {dim}. Target sizes: {list(self.shape)}. Tensor sizes: {list(x.shape)}"
                )
            strides[dim] = stride if size == shape[dim] else 0
        return [(x.viewed(shape, strides), 0)]


@primitive
class Select(ViewOp):
    dim: int
    index: int

    def infer(self, x: Spec) -> Views:
        if not x.ndim:
            raise IndexError("invalid index of a 0-dim tensor. Use `tensor.item()` to convert it to a number")
        dim = wrap_dim("select", self.dim, x.ndim)
        size = x.shape[dim]
        if not -size <= self.index < size:
            raise IndexError(f"index {self.index} is out of bounds for dimension {dim} with size {size}")
        return [(_reordered(x, [d for d in range(x.ndim) if d != dim]), self.index % size * x.strides[dim])]

    def grad_x(self, grad: Tensor, x_spec: Spec, total: Tensor | None) -> Tensor:
        if total is not None:
            return add_part(apply_view(self, total), grad)
        whole = filled(x_spec if x_spec.is_contiguous else x_spec.new(), 0.0)
        apply_view(self, whole).copy_(grad)
        return whole


@primitive
class Slice(ViewOp):
    dim: int
    start: int | None
    stop: int | None
    step: int = 1
    grad_x = Select.grad_x

    def infer(self, x: Spec) -> Views:
        if self.step <= 0:
            raise ValueError(f"slice step must be greater than zero, but got {self.step}")
        start, stop, _ = slice(self.start, self.stop).indices(x.shape[self.dim])
        shape, strides = list(x.shape), list(x.strides)
        shape[self.dim] = len(range(start, stop, self.step))
        strides[self.dim] *= self.step if self.step < 2**31 or shape[self.dim] > 1 else 1
        return [(x.viewed(shape, strides), start * x.strides[self.dim])]


@primitive
class AsStrided(ViewOp):
    shape: Shape
    strides: Shape
    offset: int

    def infer(self, x: Spec) -> Views:
        return [(x.viewed(self.shape, self.strides), self.offset)]

    def grad_x(self, grad: Tensor, x_spec: Spec, out_spec: Spec) -> Tensor:
        return strided_gradient(grad, x_spec, out_spec, self.offset)


@primitive
class Unfold(ViewOp):
    dim: int
    size: int
    step: int

    def infer(self, x: Spec) -> Views:
        shape, strides = list(x.shape or (1,)), list(x.strides or (1,))
        length, stride = shape[self.dim], strides[self.dim]
        if not 0 <= self.size <= length or self.step <= 0:
            raise RuntimeError(
                f"unfold: needs a size from 0 to {length}, that of dimension {self.dim}, and a positive step, but "
                f"got size {self.size} and step {self.step}"
            )
        shape[self.dim], strides[self.dim] = (length - self.size) // self.step + 1, stride * min(self.step, 2**31)
        return [(x.viewed((*shape[: x.ndim], self.size), (*strides[: x.ndim], stride)), 0)]

    def grad_x(self, grad: Tensor, x_spec: Spec) -> Tensor:
        if not x_spec.ndim:
            return grad.sum()
        places = unfold(arange(x_spec.shape[self.dim], device=x_spec.device), 0, self.size, self.step)
        windows = flatten(movedim(grad, -1, self.dim + 1), self.dim, self.dim + 1)
        return grad.new_zeros(x_spec.shape).index_add_(self.dim, flatten(places), windows)


def view(input: Tensor, *sizes: Any, size: Sequence[int] | None = None, dtype: dtypes.dtype | None = None) -> Tensor:
    """The same elements in another shape, or the same bytes as another dtype."""
    if dtype is not None or (sizes and type(sizes[0]) is dtypes.dtype):
        if len(sizes) + (size is not None) + (dtype is not None) > 1:
            raise TypeError("view: takes either a shape or a dtype")
        return _reinterpret(input, dtypes.parse(dtype or sizes[0]))
    try:
        return apply_view(View(ints_argument("view", sizes, size)), input)
    except _NotAView as error:
        raise RuntimeError(*error.args) from None


def _reinterpret(input: Tensor, dtype: dtypes.dtype) -> Tensor:
    """Bytes have no gradient, so the result shares a version with `input` but no history."""
    spec, offset = input._spec, input._offset
    old, new, shape, strides = spec.dtype.itemsize, dtype.itemsize, spec.shape, spec.strides
    if old != new:
        if strides[-1:] != (1,) or any(count * old % new for count in (shape[-1], offset, *strides[:-1])):
            raise RuntimeError(
                f"view: to see {spec.dtype} as {dtype}, the last dimension must have stride 1, and its size, the "
                f"other strides and the offset must be divisible into elements of {new} bytes; but the shape is "
                f"{shape}, the strides {strides} and the offset {offset}"
            )
        shape, strides = (*shape[:-1], shape[-1] * old // new), (*(step * old // new for step in strides[:-1]), 1)
    seen = new_tensor(input._storage, Spec.of(shape, dtype, spec.device, strides), offset * old // new, input._counter)
    if input._storage.value.is_exposed and not read(seen).flags.aligned:
        return _reinterpret(input.detach().clone(), dtype)  # Foreign bytes can start anywhere; kernels' cannot.
    return seen


def reshape(input: Tensor, *sizes: Any, shape: Sequence[int] | None = None) -> Tensor:
    """A view if the strides allow one, and else a copy."""
    op = View(ints_argument("reshape", sizes, shape))
    try:
        return apply_view(op, input)
    except _NotAView:
        pass
    reshaped = apply_view(op, input.contiguous())
    reshaped._base = None  # Nothing else can reach the copy, so a write need not treat this as a view of it.
    return reshaped


def view_as(input: Tensor, other: Tensor) -> Tensor:
    return view(input, other.shape)


def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    return reshape(input, other.shape)


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    shape = tensor_spec("flatten", input).shape
    start, end = wrap_dim("flatten", start_dim, len(shape)), wrap_dim("flatten", end_dim, len(shape))
    if start > end:
        raise RuntimeError(f"flatten: start_dim {start_dim} cannot come after end_dim {end_dim}")
    if start == end and shape:
        return input
    return reshape(input, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


def ravel(input: Tensor) -> Tensor:
    tensor_spec("ravel", input)
    return view(input.contiguous(), -1)


@numpy_spellings
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    shape = tensor_spec("unflatten", input).shape
    if not shape or not sizes:
        raise RuntimeError(f"unflatten: needs a dimension and sizes for it, but got shape {shape} and sizes {sizes}")
    dim = wrap_dim("unflatten", dim, len(shape))
    return view(input, (*shape[:dim], *_complete_shape(as_ints("unflatten", sizes), shape[dim]), *shape[dim + 1 :]))


@numpy_spellings
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    return apply_view(Unsqueeze(as_int("unsqueeze", dim)), input)


@numpy_spellings
def squeeze(input: Tensor, *dims: Any, dim: int | Sequence[int] | None = None) -> Tensor:
    given = [each for each in (*dims, dim) if each is not None]
    return apply_view(SqueezeDim(as_ints("squeeze", given)) if given else Squeeze(None), input)


def permute(input: Tensor, *order: Any, dims: Sequence[int] | None = None) -> Tensor:
    return apply_view(Permute(ints_argument("permute", order, dims)), input)


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    return apply_view(Transpose(as_int("transpose", dim0), as_int("transpose", dim1)), input)


def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    return transpose(input, axis0, axis1)


def swapaxes_(input: Tensor, axis0: int, axis1: int) -> Tensor:
    return input.transpose_(axis0, axis1)


def swapdims_(input: Tensor, dim0: int, dim1: int) -> Tensor:
    return input.transpose_(dim0, dim1)


def t(input: Tensor) -> Tensor:
    if tensor_spec("t", input).ndim > 2:
        raise RuntimeError(f"t() expects a tensor with <= 2 dimensions, but got shape {input._spec.shape}")
    return apply_view(T(0, -1), input)


def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    ndim = tensor_spec("movedim", input).ndim
    sources, places = (wrap_dims("movedim", as_ints("movedim", [dims]), ndim) for dims in (source, destination))
    if len(sources) != len(places):
        raise RuntimeError(f"movedim: source {source} and destination {destination} must name as many dimensions")
    others = (dim for dim in range(ndim) if dim not in sources)
    moved = dict(zip(places, sources, strict=True))
    return permute(input, [moved[place] if place in moved else next(others) for place in range(ndim)])


def expand(input: Tensor, *sizes: Any, size: Sequence[int] | None = None) -> Tensor:
    return apply_view(Expand(ints_argument("expand", sizes, size)), input)


def expand_as(input: Tensor, other: Tensor) -> Tensor:
    return expand(input, other.shape)


def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    return expand(input, size)


def broadcast_tensors(*given: Tensor) -> tuple[Tensor, ...]:
    tensors = unpacked(given)
    shape = broadcast_shapes(*(tensor_spec("broadcast_tensors", tensor).shape for tensor in tensors))
    return tuple(expand(tensor, shape) for tensor in tensors)


def broadcast_sizes(*shapes: int | Sequence[int]) -> Size:
    """The public `broadcast_shapes`, which checks its arguments, and reads an int as the shape of a vector."""
    checked = [as_ints("broadcast_shapes", [shape]) for shape in shapes]
    if any(size < 0 for shape in checked for size in shape):
        raise RuntimeError(f"broadcast_shapes: sizes cannot be negative, but got {checked}")
    return broadcast_shapes(*checked)


def sum_to_size(input: Tensor, *sizes: Any, size: Sequence[int] | None = None) -> Tensor:
    """Undo broadcasting from `size`."""
    wanted = ints_argument("sum_to_size", sizes, size)
    dims = _broadcast_dims(input._spec.shape, wanted)
    if not dims:
        return input
    return (
        input.sum(dims) if len(dims) == input._spec.ndim - len(wanted) else view(input.sum(dims, keepdim=True), wanted)
    )


@functools.lru_cache(maxsize=1024)
def _broadcast_dims(shape: Shape, wanted: Shape) -> Shape:
    extra = len(shape) - len(wanted)
    if extra < 0 or any(n not in (1, have) for n, have in zip(wanted, shape[extra:], strict=True)):
        raise RuntimeError(f"sum_to_size: size {list(wanted)} is not expandable to size {list(shape)}")
    return tuple(dim for dim in range(len(shape)) if dim < extra or wanted[dim - extra] != shape[dim])


@numpy_spellings
def select(input: Tensor, dim: int, index: int) -> Tensor:
    return apply_view(Select(as_int("select", dim), as_int("select", index)), input)


@numpy_spellings
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    shape = tensor_spec("narrow", input).shape
    if not shape:
        raise RuntimeError("narrow() cannot be applied to a 0-dim tensor")
    dim, start, length = wrap_dim("narrow", dim, len(shape)), as_int("narrow", start), as_int("narrow", length)
    if not -shape[dim] <= start <= shape[dim]:
        raise IndexError(f"narrow: start {start} is out of range for dimension {dim} with size {shape[dim]}")
    start += shape[dim] if start < 0 else 0
    if not 0 <= length <= shape[dim] - start:
        raise RuntimeError(f"narrow: start {start} and length {length} do not fit dimension {dim} of shape {shape}")
    return apply_view(Slice(dim, start, start + length), input)


def as_strided(input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Tensor:
    spec, shape, strides = tensor_spec("as_strided", input), as_ints("as_strided", size), as_ints("as_strided", stride)
    offset = input._offset if storage_offset is None else as_int("as_strided", storage_offset)
    if len(shape) != len(strides) or min((offset, *strides)) < 0:
        raise RuntimeError(
            f"as_strided: needs one stride for each size, and no negative stride or offset, but got sizes {shape}, "
            f"strides {strides} and offset {offset}"
        )
    span, room = spec.viewed(shape, strides).span, input._storage.value.nbytes // spec.dtype.itemsize
    if span and offset + span > room:
        raise RuntimeError(
            f"as_strided: sizes {shape}, strides {strides} and offset {offset} are out of bounds for a storage of "
            f"{room} elements"
        )
    return apply_view(AsStrided(shape, strides, offset - input._offset), input)


def as_strided_(input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None) -> Tensor:
    seen = as_strided(input, size, stride, storage_offset)
    become(input, seen)
    input._offset = seen._offset
    return input


def become(input: Tensor, view: Tensor) -> None:
    """Give `input` the shape, strides and history of a view of it, as `transpose_` does."""
    check_writable(input, False)
    input._spec = view._spec
    input._counter.count(here())
    if is_grad_enabled() and view._node is not None:
        input._node, input._output = view._node, view._output
    if input._view_version != DETACHED_VIEW:
        input._view_version += 1


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    spec = tensor_spec("diagonal", input)
    rows, columns = wrap_dims("diagonal", (dim1, dim2), spec.ndim)
    down, right = max(-as_int("diagonal", offset), 0), max(offset, 0)
    length = max(min(spec.shape[rows] - down, spec.shape[columns] - right), 0)
    rest = _reordered(spec, [dim for dim in range(spec.ndim) if dim not in (rows, columns)])
    start = down * spec.strides[rows] + right * spec.strides[columns] if length else 0
    strides = *rest.strides, spec.strides[rows] + spec.strides[columns]
    return apply_view(AsStrided((*rest.shape, length), strides, start), input)


def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Windows along `dimension`, whose elements make a new last dimension."""
    dim = wrap_dim("unfold", dimension, tensor_spec("unfold", input).ndim)
    return apply_view(Unfold(dim, as_int("unfold", size), as_int("unfold", step)), input)


def _reordered(x: Spec, dims: Sequence[int]) -> Spec:
    return x.viewed([x.shape[dim] for dim in dims], [x.strides[dim] for dim in dims])


def _complete_shape(shape: Shape, numel: int) -> Shape:
    """Work out the size that was given as -1."""
    if shape.count(-1) > 1 or min(shape, default=0) < -1:
        raise RuntimeError(f"invalid shape {list(shape)}: only one dimension can be inferred, by giving it as -1")
    known = math.prod(size for size in shape if size != -1)
    if -1 in shape and known and not numel % known:
        return tuple(numel // known if size == -1 else size for size in shape)
    if -1 in shape or known != numel:
        raise RuntimeError(f"shape '{list(shape)}' is invalid for input of size {numel}")
    return shape


def _view_strides(x: Spec, shape: Shape) -> Shape | None:
    """Strides with which `shape` visits the elements of `x` in order, if there are any."""
    if not x.numel:
        return x.strides if shape == x.shape else contiguous_strides(shape)
    # Runs of evenly spaced elements, innermost first, as (count, stride). No new dimension may straddle two.
    runs = [(1, x.strides[-1] if x.ndim else 1)]
    for place, (size, stride) in enumerate(zip(reversed(x.shape), reversed(x.strides), strict=True)):
        count, step = runs[-1]
        if not place or size == 1 or stride == count * step:
            runs[-1] = count * size, step
        else:
            runs.append((size, stride))
    sizes, strides = list(shape), []
    for count, step in runs:
        covered = 1
        while sizes and (covered < count or sizes[-1] == 1):
            strides.append(covered * step)
            covered *= sizes.pop()
        if covered != count:
            return None
    return tuple(reversed(strides))

"""Reading and writing at positions that tensors give."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal, overload

import numpy as np

from rushlight.backends.interface import Number, Shape
from rushlight.core import dtypes
from rushlight.core.checks import as_ints, require_same_dtype, tensor_spec, wrap_dim
from rushlight.core.dispatch import apply, apply_inplace, consume
from rushlight.core.formats import contiguous_format
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec, broadcast_shapes
from rushlight.core.tensor import Tensor, read
from rushlight.ops.arithmetic import add_part
from rushlight.ops.copying import clone
from rushlight.ops.destination import deliver
from rushlight.ops.joining import stack
from rushlight.ops.spellings import numpy_spellings


def _require_indices(name: str, index: Spec) -> None:
    if index.dtype not in (dtypes.int64, dtypes.int32):
        raise RuntimeError(f"{name}: expected indices of dtype int64 or int32, but got {index.dtype}")


def _scattered(op: Op, total: Tensor | None, x: Spec, index: Tensor, grad: Tensor) -> Tensor:
    """Add `grad` at `index` to `total`, or to zeros. In 16 bits, a total would swallow terms that come one by one."""
    if total is not None and x.dtype.itemsize >= 4:
        return apply_inplace(op, total, index, grad)
    return add_part(total, apply_inplace(op, grad.new_zeros(x.shape), index, grad))


@primitive
class IndexSelect(Op):
    """Slices of `x` along `dim`, which the dimensions of `index` replace."""

    dim: int

    def infer(self, x: Spec, index: Spec) -> Spec:
        _require_indices(self.kernel, index)
        if index.numel and not x.shape[self.dim]:
            raise IndexError(f"{self.kernel}: cannot index dimension {self.dim} of shape {x.shape}, which is empty")
        return x.new((*x.shape[: self.dim], *index.shape, *x.shape[self.dim + 1 :]))

    def grad_x(self, grad: Tensor, x_spec: Spec, index: Tensor, total: Tensor | None) -> Tensor:
        slices = grad.reshape(x_spec.with_size(self.dim, index.numel()).shape)
        return _scattered(IndexAdd(self.dim), total, x_spec, index.reshape(-1), slices)


@primitive
class IndexAdd(Op):
    dim: int

    def infer(self, x: Spec, index: Spec, source: Spec) -> Spec:
        _require_indices("index_add", index)
        require_same_dtype("index_add", self=x, source=source)
        if source.shape != x.with_size(self.dim, index.numel).shape:
            raise RuntimeError(
                f"index_add: {index.numel} indices into dimension {self.dim} of shape {x.shape} do not fit a source "
                f"of shape {source.shape}"
            )
        if index.numel and not x.shape[self.dim]:
            raise IndexError(f"index_add: cannot index dimension {self.dim} of shape {x.shape}, which is empty")
        return x.new()

    def grad_x(self, grad: Tensor) -> Tensor:
        return grad

    def grad_source(self, grad: Tensor, index: Tensor) -> Tensor:
        return apply(IndexSelect(self.dim), grad, index)


def _check_along(name: str, x: Spec, dim: int, index: Spec) -> None:
    _require_indices(name, index)
    if index.ndim != x.ndim:
        raise RuntimeError(f"{name}: index of shape {index.shape} must have as many dimensions as shape {x.shape}")
    if any(index.shape[d] > x.shape[d] for d in range(x.ndim) if d != dim) or (index.numel and not x.numel):
        raise RuntimeError(f"{name}: index of shape {index.shape} exceeds shape {x.shape} apart from dimension {dim}")


@primitive
class Gather(Op):
    dim: int

    def infer(self, x: Spec, index: Spec) -> Spec:
        _check_along("gather", x, self.dim, index)
        return x.new(index.shape)

    def grad_x(self, grad: Tensor, x_spec: Spec, index: Tensor, total: Tensor | None) -> Tensor:
        return _scattered(ScatterAdd(self.dim), total, x_spec, index, grad)


@dataclasses.dataclass
class Scattering(Op):
    """`source` is a number, or a tensor of the shape of `index`."""

    dim: int

    def infer(self, x: Spec, index: Spec, source: Spec | type) -> Spec:
        _check_along(self.kernel, x, self.dim, index)
        if isinstance(source, Spec):
            require_same_dtype(self.kernel, self=x, src=source)
        return x.like()


@primitive
class Scatter(Scattering):
    def grad_x(self, grad: Tensor, index: Tensor) -> Tensor:
        return consume(self, grad, index, 0)

    def grad_source(self, grad: Tensor, index: Tensor) -> Tensor:
        return apply(Gather(self.dim), grad, index)


@primitive
class ScatterAdd(Scatter):
    def grad_x(self, grad: Tensor) -> Tensor:  # type: ignore[override]
        return grad


def _picked_shape(x: Spec, dim: int, positions: Spec) -> Shape:
    """The shape of `x[..., *positions]`, where `positions[0]` indexes dimension `dim`."""
    count, *shape = positions.shape
    if positions.numel and 0 in x.shape[dim : dim + count]:
        raise IndexError(f"index is out of bounds for a dimension with size 0, in shape {x.shape}")
    return (*x.shape[:dim], *shape, *x.shape[dim + count :])


@primitive
class Index(Op):
    """NumPy's indexing by arrays, on neighbouring dimensions from `dim` on. `positions` stacks their indices."""

    dim: int
    axes: Shape  # The numbers of those dimensions as the user counts them, for errors.

    def infer(self, x: Spec, positions: Spec) -> Spec:
        return x.new(_picked_shape(x, self.dim, positions))

    def grad_x(self, grad: Tensor, x_spec: Spec, positions: Tensor, total: Tensor | None) -> Tensor:
        return _scattered(IndexPut(self.dim, self.axes, True), total, x_spec, positions, grad)


@primitive
class IndexPut(Op):
    dim: int
    axes: Shape
    accumulate: bool

    def infer(self, x: Spec, positions: Spec, values: Spec | type) -> Spec:
        shape = _picked_shape(x, self.dim, positions)
        if isinstance(values, Spec):
            require_same_dtype("index_put", destination=x, source=values)
            sizes = zip(reversed(values.shape), reversed(shape), strict=False)
            if values.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in sizes):
                raise RuntimeError(
                    f"shape mismatch: value tensor of shape {list(values.shape)} cannot be broadcast to indexing "
                    f"result of shape {list(shape)}"
                )
        return x.like()

    def grad_x(self, grad: Tensor, positions: Tensor) -> Tensor:
        return grad if self.accumulate else consume(self, grad, positions, 0)

    def grad_values(self, grad: Tensor, positions: Tensor) -> Tensor:
        return apply(Index(self.dim, self.axes), grad, positions)


@primitive
class Nonzero(Op):
    count: int

    def infer(self, x: Spec) -> Spec:
        return Spec.of((self.count, x.ndim), dtypes.int64, x.device, (1, max(self.count, 1)))


def at_least_1d(tensor: Tensor) -> Tensor:
    return tensor if tensor._spec.ndim else tensor.unsqueeze(0)


def require_long(name: str, index: Tensor, error: type[Exception] = RuntimeError) -> None:
    if tensor_spec(name, index).dtype is not dtypes.int64:
        raise error(f"{name}: Expected a long tensor for index, but got {index.dtype}")


def as_vector(name: str, index: Tensor) -> Tensor:
    if tensor_spec(name, index).ndim > 1:
        raise IndexError(f"{name}: Index is supposed to be a vector, but has shape {index._spec.shape}")
    return at_least_1d(index)


@numpy_spellings
def index_select(input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    ndim = tensor_spec("index_select", input).ndim
    op = IndexSelect(wrap_dim("index_select", dim, ndim))
    result = apply(op, at_least_1d(input), as_vector("index_select", index))
    return deliver("index_select", result if ndim else result.view(()), out)


@numpy_spellings
def index_add_(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1) -> Tensor:
    op = IndexAdd(wrap_dim("index_add", dim, input._spec.ndim))
    tensor_spec("index_add", source)
    slices = at_least_1d(source * alpha if alpha != 1 or source._storage is input._storage else source)
    apply_inplace(op, at_least_1d(input), as_vector("index_add", index), slices)
    return input


@numpy_spellings
def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1, out: Tensor | None = None
) -> Tensor:
    result = index_add_(clone(input, memory_format=contiguous_format), dim, index, source, alpha=alpha)
    return deliver("index_add", result, out)


@numpy_spellings
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False, out: Tensor | None = None) -> Tensor:
    if sparse_grad:
        raise NotImplementedError("gather: Rushlight does not have sparse_grad")
    op, ndim = Gather(wrap_dim("gather", dim, tensor_spec("gather", input).ndim)), tensor_spec("gather", index).ndim
    if not index._spec.numel:  # Then PyTorch checks neither its dtype nor its shape.
        return deliver("gather", input.reshape(-1)[:0].reshape(index.shape).clone(), out)
    result = apply(op, at_least_1d(input), at_least_1d(index))
    return deliver("gather", result if ndim else result.view(()), out)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    spec = tensor_spec("one_hot", tensor)
    if spec.dtype is not dtypes.int64:
        raise RuntimeError(f"one_hot is only applicable to index tensor of type LongTensor, not {spec.dtype}")
    if num_classes == -1:
        if not spec.numel:
            raise RuntimeError("one_hot: Can not infer total number of classes from empty tensor")
        num_classes = max(tensor.amax().item() + 1, 0)
    return apply_inplace(Scatter(spec.ndim), tensor.new_zeros(*spec.shape, num_classes), tensor.unsqueeze(-1), 1)


def take(input: Tensor, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Read as if `input` were flat."""
    tensor_spec("take", input)
    require_long("take", index)
    return deliver("take", apply(Index(0, (0,)), input.reshape(-1), index.unsqueeze(0)), out)


@numpy_spellings
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None, *, out: Tensor | None = None) -> Tensor:
    """`gather`, with broadcasting and negative indices."""
    spec = tensor_spec("take_along_dim", input)
    require_long("take_along_dim", indices)
    if dim is None:
        return gather(input.reshape(-1), 0, indices.reshape(-1), out=out)
    if indices.ndim != spec.ndim:
        raise RuntimeError(
            f"take_along_dim: input and indices should have the same number of dimensions, but have shapes "
            f"{spec.shape} and {indices._spec.shape}"
        )
    dim, size = wrap_dim("take_along_dim", dim, spec.ndim), input.size(dim)
    shape = list(broadcast_shapes(spec.with_size(dim, 1).shape, indices._spec.with_size(dim, 1).shape))
    shape[dim] = -1
    return gather(input.expand(shape), dim, indices.where(indices >= 0, indices + size).expand(shape), out=out)


def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    if tensor_spec("unravel_index", indices).dtype.kind is not dtypes.Kind.INTEGER:
        raise TypeError(f"unravel_index: expected 'indices' to be integer dtype, but got {indices.dtype}")
    sizes, flat = as_ints("unravel_index", [shape]), indices.long()
    if min(sizes, default=0) < 0:
        raise ValueError(f"unravel_index: 'shape' cannot have negative values, but got {sizes}")
    return tuple(flat // math.prod(sizes[dim + 1 :]) % size for dim, size in enumerate(sizes))


@overload
def nonzero(input: Tensor, *, out: Tensor | None = None, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
def nonzero(input: Tensor, *, out: Tensor | None = None, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    tensor_spec("nonzero", input)
    if as_tuple and out is not None:
        raise TypeError("nonzero: does not support `out` when as_tuple is True")
    return positions_of(at_least_1d(input)).unbind(1) if as_tuple else deliver("nonzero", positions_of(input), out)


def argwhere(input: Tensor) -> Tensor:
    return nonzero(input)


def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """`nonzero`, cut or padded to `size` rows."""
    found = nonzero(input)
    result = found.new_full((size, input.ndim), fill_value)
    result[: len(found)] = found[:size]
    return result


def positions_of(mask: Tensor) -> Tensor:
    """A row of indices for each element that is not zero."""
    return apply(Nonzero(count_selected(mask)), mask)


def count_selected(mask: Tensor) -> int:
    """Here a mask's data decides a shape. An estimate, which may have no data, puts its own function in its place."""
    if mask.is_cuda:
        return int(read(mask.count_nonzero()))
    return int(np.count_nonzero(read(mask)))


def masked_select(input: Tensor, mask: Tensor, *, out: Tensor | None = None) -> Tensor:
    if tensor_spec("masked_select", mask).dtype is not dtypes.bool:
        raise RuntimeError(f"masked_select: expected BoolTensor for mask, but got {mask.dtype}")
    shape = broadcast_shapes(tensor_spec("masked_select", input).shape, mask.shape)
    return deliver("masked_select", input.expand(shape)[mask.expand(shape)], out)


def stacked_positions(indices: Sequence[Tensor]) -> Tensor:
    """Broadcast one tensor of indices for each dimension, into the operand that `Index` takes."""
    try:
        shape = broadcast_shapes(*(index._spec.shape for index in indices))
    except RuntimeError:
        shapes = ", ".join(str(list(index.shape)) for index in indices)
        raise IndexError(f"shape mismatch: indexing tensors could not be broadcast together: {shapes}") from None
    if len(indices) == 1:
        return indices[0].unsqueeze(0)
    return stack([index.expand(shape) for index in indices])

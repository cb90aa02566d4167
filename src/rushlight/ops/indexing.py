"""Reading and writing at positions that tensors give."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rushlight.backends.interface import Number, Shape
from rushlight.core import dtypes
from rushlight.core.checks import as_int, require_same_dtype, tensor_spec, wrap_dim
from rushlight.core.dispatch import apply, apply_inplace, consume
from rushlight.core.formats import contiguous_format
from rushlight.core.numbers import fit_number
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec, broadcast_shapes
from rushlight.core.tensor import Tensor, read
from rushlight.ops.copying import clone
from rushlight.ops.joining import stack


def _require_indices(name: str, index: Spec) -> None:
    if index.dtype not in (dtypes.int64, dtypes.int32):
        raise RuntimeError(f"{name}: expected indices of dtype int64 or int32, but got {index.dtype}")


@primitive
class IndexSelect(Op):
    """Slices of `x` along `dim`, which the dimensions of `index` replace."""

    dim: int

    def infer(self, x: Spec, index: Spec) -> Spec:
        _require_indices(self.kernel, index)
        if index.numel and not x.shape[self.dim]:
            raise IndexError(f"{self.kernel}: cannot index dimension {self.dim} of shape {x.shape}, which is empty")
        return x.new((*x.shape[: self.dim], *index.shape, *x.shape[self.dim + 1 :]))

    def grad_x(self, grad: Tensor, x_spec: Spec, index: Tensor) -> Tensor:
        slices = grad.reshape(x_spec.with_size(self.dim, index.numel()).shape)
        return apply_inplace(IndexAdd(self.dim), grad.new_zeros(x_spec.shape), index.reshape(-1), slices)


@primitive
class Embedding(IndexSelect):
    padding: int | None = None
    kernel = "index_select"

    def parameters(self) -> dict[str, int]:
        return {"dim": 0}

    def grad_x(self, grad: Tensor, x_spec: Spec, index: Tensor) -> Tensor:
        rows = IndexSelect.grad_x(self, grad, x_spec, index)
        if self.padding is not None:
            rows[self.padding].zero_()
        return rows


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

    def grad_x(self, grad: Tensor, x_spec: Spec, index: Tensor) -> Tensor:
        return apply_inplace(ScatterAdd(self.dim), grad.new_zeros(x_spec.shape), index, grad)


@primitive
class Scatter(Op):
    """`source` is a number, or a tensor of the shape of `index`."""

    dim: int

    def infer(self, x: Spec, index: Spec, source: Spec | type) -> Spec:
        _check_along(self.kernel, x, self.dim, index)
        if isinstance(source, Spec):
            require_same_dtype(self.kernel, self=x, src=source)
        return x.like()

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

    def grad_x(self, grad: Tensor, x_spec: Spec, positions: Tensor) -> Tensor:
        return apply_inplace(IndexPut(self.dim, self.axes, True), grad.new_zeros(x_spec.shape), positions, grad)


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


def _at_least_1d(tensor: Tensor) -> Tensor:
    return tensor if tensor._spec.ndim else tensor.unsqueeze(0)


def _vector(name: str, index: Tensor) -> Tensor:
    if tensor_spec(name, index).ndim > 1:
        raise IndexError(f"{name}: Index is supposed to be a vector, but has shape {index._spec.shape}")
    return _at_least_1d(index)


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    ndim = tensor_spec("index_select", input).ndim
    op = IndexSelect(wrap_dim("index_select", dim, ndim))
    result = apply(op, _at_least_1d(input), _vector("index_select", index))
    return result if ndim else result.view(())


def index_add_(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1) -> Tensor:
    op = IndexAdd(wrap_dim("index_add", dim, input._spec.ndim))
    tensor_spec("index_add", source)
    slices = _at_least_1d(source * alpha if alpha != 1 or source._storage is input._storage else source)
    apply_inplace(op, _at_least_1d(input), _vector("index_add", index), slices)
    return input


def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1) -> Tensor:
    return index_add_(clone(input, memory_format=contiguous_format), dim, index, source, alpha=alpha)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    if max_norm is not None or scale_grad_by_freq or sparse:
        raise NotImplementedError("embedding: Rushlight does not have max_norm, scale_grad_by_freq or sparse")
    shape = tensor_spec("embedding", weight).shape
    if len(shape) != 2:
        raise RuntimeError(f"embedding: 'weight' must be 2-D, but has shape {shape}")
    if padding_idx is not None and not -shape[0] <= as_int("embedding", padding_idx) < shape[0]:
        raise AssertionError(f"embedding: padding_idx {padding_idx} must be within num_embeddings, {shape[0]}")
    return apply(Embedding(0, padding_idx), weight, input)


def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    if sparse_grad:
        raise NotImplementedError("gather: Rushlight does not have sparse_grad")
    op, ndim = Gather(wrap_dim("gather", dim, tensor_spec("gather", input).ndim)), tensor_spec("gather", index).ndim
    result = apply(op, _at_least_1d(input), _at_least_1d(index))
    return result if ndim else result.view(())


def _scatter_into(kind: type[Scatter], input: Tensor, dim: int, index: Tensor, src: Tensor | Number) -> Tensor:
    op = kind(wrap_dim(kind.kernel, dim, input._spec.ndim))
    if not tensor_spec(kind.kernel, index).numel:
        return input
    index = _at_least_1d(index)
    if isinstance(src, Tensor):
        src = _at_least_1d(src)
        if src.ndim != index.ndim or any(have < need for have, need in zip(src.shape, index.shape, strict=True)):
            raise RuntimeError(f"{kind.kernel}: index of shape {index._spec.shape} exceeds src, {src._spec.shape}")
        if src.shape != index.shape:
            src = src[tuple(map(slice, index.shape))]
    else:
        src = fit_number(kind.kernel, src, input._spec.dtype)
    apply_inplace(op, _at_least_1d(input), index, src)
    return input


def scatter_(
    input: Tensor, dim: int, index: Tensor, src: Tensor | Number | None = None, *, value: Number | None = None
) -> Tensor:
    source = value if src is None else src
    if source is None:
        raise TypeError("scatter: needs `src` or `value`")
    return _scatter_into(Scatter, input, dim, index, source)


def scatter(
    input: Tensor, dim: int, index: Tensor, src: Tensor | Number | None = None, *, value: Number | None = None
) -> Tensor:
    return scatter_(clone(input, memory_format=contiguous_format), dim, index, src, value=value)


def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    tensor_spec("scatter_add", src)
    return _scatter_into(ScatterAdd, input, dim, index, src)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return scatter_add_(clone(input, memory_format=contiguous_format), dim, index, src)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    spec = tensor_spec("one_hot", tensor)
    if spec.dtype is not dtypes.int64:
        raise RuntimeError(f"one_hot is only applicable to index tensor of type LongTensor, not {spec.dtype}")
    if num_classes == -1:
        if not spec.numel:
            raise RuntimeError("one_hot: Can not infer total number of classes from empty tensor")
        num_classes = max(tensor.amax().item() + 1, 0)
    return scatter_(tensor.new_zeros(*spec.shape, num_classes), -1, tensor.unsqueeze(-1), 1)


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    tensor_spec("nonzero", input)
    return positions_of(_at_least_1d(input)).unbind(1) if as_tuple else positions_of(input)


def positions_of(mask: Tensor) -> Tensor:
    """A row of indices for each element that is not zero."""
    return apply(Nonzero(int(np.count_nonzero(read(mask)))), mask)


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    if tensor_spec("masked_select", mask).dtype is not dtypes.bool:
        raise RuntimeError(f"masked_select: expected BoolTensor for mask, but got {mask.dtype}")
    shape = broadcast_shapes(tensor_spec("masked_select", input).shape, mask.shape)
    return input.expand(shape)[mask.expand(shape)]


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

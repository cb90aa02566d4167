"""Products and powers of vectors, and the trace."""

from __future__ import annotations

from rushlight.core import dtypes
from rushlight.core.checks import require_same_dtype, tensor_spec, wrap_dim
from rushlight.core.tensor import Tensor
from rushlight.ops.complex import conj
from rushlight.ops.destination import deliver
from rushlight.ops.joining import stack
from rushlight.ops.precision import cpu_wide_cuda_widest, cuda_narrow, cuda_widest
from rushlight.ops.product import dot
from rushlight.ops.spellings import numpy_spellings


@cuda_widest
def vdot(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    return dot(conj(input), other, out=out)


@numpy_spellings
@cuda_narrow
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1, out: Tensor | None = None) -> Tensor:
    require_same_dtype("linalg.vecdot", x=tensor_spec("linalg.vecdot", x), y=tensor_spec("linalg.vecdot", y))
    if not x.dtype.is_differentiable:
        raise RuntimeError(f"linalg.vecdot: expected a floating point or complex tensor, but got {x.dtype}")
    return deliver("linalg.vecdot", (conj(x) * y).sum(dim), out)


@numpy_spellings
def linalg_cross(input: Tensor, other: Tensor, *, dim: int = -1, out: Tensor | None = None) -> Tensor:
    left, right = tensor_spec("cross", input), tensor_spec("cross", other)
    require_same_dtype("cross", input=left, other=right)
    dim = wrap_dim("cross", dim, left.ndim)
    if left.ndim != right.ndim or not left.ndim or left.shape[dim] != 3 or right.shape[dim] != 3:
        raise RuntimeError(
            f"cross: the inputs need the same number of dimensions, and dimension {dim} must have length 3, "
            f"but got shapes {left.shape} and {right.shape}"
        )
    a, b = input.unbind(dim), other.unbind(dim)
    return deliver("cross", stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))], dim), out)


@numpy_spellings
@cuda_widest
def cross(input: Tensor, other: Tensor, dim: int | None = None, *, out: Tensor | None = None) -> Tensor:
    """Without `dim`, this takes the first dimension of size 3."""
    shape = tensor_spec("cross", input).shape
    if dim is None and 3 not in shape:
        raise RuntimeError(f"cross: no dimension of size 3 in input of shape {shape}")
    return linalg_cross(input, other, dim=shape.index(3) if dim is None else dim, out=out)


def kron(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    shapes = tensor_spec("kron", input).shape, tensor_spec("kron", other).shape
    rank = max(map(len, shapes))
    left, right = ((1,) * (rank - len(shape)) + shape for shape in shapes)
    a = input.reshape([each for size in left for each in (size, 1)])
    b = other.reshape([each for size in right for each in (1, size)])
    return deliver("kron", (a * b).reshape([m * n for m, n in zip(left, right, strict=True)]), out)


@cpu_wide_cuda_widest
def trace(input: Tensor) -> Tensor:
    if tensor_spec("trace", input).ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, but got shape {input._spec.shape}")
    return input.diagonal().sum()


def linalg_vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """The first `N` powers of each element, in increasing order."""
    x = x if tensor_spec("linalg.vander", x).ndim else x.unsqueeze(0)
    count = x.shape[-1] if N is None else N
    if count <= 1:
        raise RuntimeError(f"linalg.vander: N must be greater than 1, but is {count}")
    return _powers(x, count)


def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    if tensor_spec("vander", x).ndim != 1 or (N is not None and N < 0):
        raise RuntimeError(f"vander: x must be one-dimensional and N non-negative, but got {x._spec.shape} and {N}")
    powers = _powers(x, len(x) if N is None else N)
    return powers if increasing else powers.flip(1)


def _powers(x: Tensor, count: int) -> Tensor:
    x = x.to(dtypes.promote_types(x.dtype, dtypes.int64))
    columns = [x.new_ones(x.shape)]
    while len(columns) < count:
        columns.append(columns[-1] * x)
    return stack(columns, -1)[..., :count]

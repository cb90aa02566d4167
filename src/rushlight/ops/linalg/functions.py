"""Norms of vectors and matrices, and powers of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rushlight.core import dtypes
from rushlight.core.checks import as_int, as_ints, as_number, tensor_spec, wrap_dims
from rushlight.core.dispatch import apply
from rushlight.core.op import primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.destination import deliver
from rushlight.ops.joining import cat
from rushlight.ops.linalg.matrices import identity, matrices, require_inexact
from rushlight.ops.linalg.solving import Cubic, inv, inv_ex
from rushlight.ops.linalg.spectral import svdvals
from rushlight.ops.precision import autocast_wide, cuda_wide
from rushlight.ops.reduction import Dims
from rushlight.ops.spellings import numpy_spellings

_MATRIX_ORDERS = "fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf


@primitive
class MatrixExp(Cubic):
    node_name = "LinalgMatrixExpBackward0"

    def infer(self, a: Spec) -> Spec:
        return a.new()

    def grad_a(self, grad: Tensor, a: Tensor) -> Tensor:
        # The exponential of [[A, G], [0, A]] has, in its corner, the derivative at A in the direction G.
        size = a.shape[-1]
        blocks = cat([cat([a.mT, grad], -1), cat([a.new_zeros(a.shape), a.mT], -1)], -2)
        return apply(self, blocks)[..., :size, size:]


def _require_square(name: str, a: Tensor) -> Spec:
    spec = tensor_spec(name, a)
    if spec.ndim < 2 or spec.shape[-1] != spec.shape[-2]:
        raise RuntimeError(f"{name}: expected a batch of square matrices, but got shape {spec.shape}")
    return spec


def matrix_exp(input: Tensor) -> Tensor:
    require_inexact("linalg.matrix_exp", _require_square("linalg.matrix_exp", input))
    return apply(MatrixExp(), input)


def matrix_power(input: Tensor, n: int, *, out: Tensor | None = None) -> Tensor:
    name = "linalg.matrix_power"
    size, n = _require_square(name, input).shape[-1], as_int(name, n)
    if n in (0, 1):
        return deliver(name, input.clone() if n else input.clone().copy_(identity(input, size)), out)
    result = base = inv(input) if n < 0 else input
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result if bit == "0" else result @ result @ base
    return deliver(name, result, out)


def _widened(name: str, x: Tensor, dtype: dtypes.dtype | None) -> Tensor:
    require_inexact(name, tensor_spec(name, x))
    if dtype is None:
        return x
    if dtype.kind != x.dtype.kind or dtypes.promote_types(x.dtype, dtype) is not dtype:
        raise RuntimeError(f"{name}: dtype must be of the kind of {x.dtype} and no narrower, but is {dtype}")
    return x.to(dtype)


@numpy_spellings
@cuda_wide
def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    x = _widened("linalg.vector_norm", x, dtype)
    sizes = x.abs() if x.is_complex() else x
    return deliver("linalg.vector_norm", sizes.norm(as_number("linalg.vector_norm", ord), dim, keepdim), out)


def _extreme(values: Tensor, order: float) -> Tensor:
    """The largest along the last dimension, or for a negative order the smallest. The values are not negative."""
    return values.amin(-1) if order < 0 else values.amax(-1) if values.shape[-1] else values.sum(-1)


@numpy_spellings
@cuda_wide
def matrix_norm(
    input: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    name = "linalg.matrix_norm"
    a, dims = _widened(name, input, dtype), as_ints(name, [dim])
    if a.ndim < 2 or len(dims) != 2:
        raise RuntimeError(f"{name}: needs two dimensions, but got dim={dim} for shape {a._spec.shape}")
    if ord not in _MATRIX_ORDERS:
        raise RuntimeError(f"{name}: order {ord!r} is not supported; use one of {_MATRIX_ORDERS}")
    dims = wrap_dims(name, dims, a.ndim)
    if ord == "fro":
        return vector_norm(a, 2, dims, keepdim, out=out)
    last = a.movedim(dims, (-2, -1))
    if isinstance(ord, str):
        result = svdvals(last).sum(-1)
    else:
        result = _extreme(svdvals(last) if abs(ord) == 2 else vector_norm(last, 1, -2 if abs(ord) == 1 else -1), ord)
    return deliver(name, result.unsqueeze(min(dims)).unsqueeze(max(dims)) if keepdim else result, out)


@numpy_spellings
def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The vector norm over one dimension, or the matrix norm over two. With no `ord`, the 2-norm of the elements."""
    shape = tensor_spec("linalg.norm", input).shape
    dims = tuple(range(len(shape))) if dim is None else as_ints("linalg.norm", [dim])
    if len(dims) not in (1, 2) and (dim is not None or ord is not None):
        raise RuntimeError(f"linalg.norm: needs 1 or 2 dimensions, but got dim={dim} and ord={ord!r} for shape {shape}")
    if isinstance(ord, str) or (ord is not None and len(dims) == 2):
        return matrix_norm(input, ord, dims, keepdim, dtype=dtype, out=out)
    return vector_norm(input, 2 if ord is None else ord, dims or None, keepdim, dtype=dtype, out=out)


@autocast_wide
def cond(input: Tensor, p: float | str | None = None, *, out: Tensor | None = None) -> Tensor:
    by_svd = p in (None, 2, -2)
    spec = matrices("linalg.cond", input, square=not by_svd)
    if not spec.numel:
        result = input.new_zeros(spec.shape[:-2], dtype=spec.dtype.to_real())
    elif by_svd or p is None:
        s = svdvals(input)
        result = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        inverse, info = inv_ex(input)
        singular = info != 0
        result = matrix_norm(input, p) * matrix_norm(inverse.masked_fill(singular[..., None, None], 1), p)
        result = result.masked_fill(singular, math.inf)
    return deliver("linalg.cond", result, out)

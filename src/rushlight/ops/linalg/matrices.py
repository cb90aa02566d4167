"""What the operations of linear algebra share: checks and layouts."""

from __future__ import annotations

from typing import TypeAlias

from rushlight.backends.interface import Shape
from rushlight.core import dtypes
from rushlight.core.checks import tensor_spec
from rushlight.core.spec import Spec, strides_in_order
from rushlight.core.tensor import Tensor
from rushlight.ops import views
from rushlight.ops.creation import eye

Grads: TypeAlias = tuple[Tensor | None, ...]


def require_inexact(name: str, spec: Spec) -> None:
    if not spec.dtype.is_differentiable:
        raise RuntimeError(f"{name}: expected a floating point or complex tensor, but got {spec.dtype}")


def matrices(name: str, a: Tensor, square: bool = False) -> Spec:
    """The spec of `a`, which must be a batch of matrices in a dtype that LAPACK has."""
    spec = tensor_spec(name, a)
    if spec.ndim < 2 or (square and spec.shape[-1] != spec.shape[-2]):
        kind = "square matrices" if square else "matrices"
        raise RuntimeError(f"{name}: expected a batch of {kind}, of at least 2 dimensions, but got shape {spec.shape}")
    require_inexact(name, spec)
    if spec.dtype.itemsize < 4:
        raise NotImplementedError(f"{name}: low precision dtypes are not supported, but got {spec.dtype}")
    return spec


def column_major(like: Spec, shape: Shape, dtype: dtypes.dtype | None = None) -> Spec:
    """The layout in which LAPACK leaves its results, and PyTorch returns them."""
    rank = len(shape)
    order = rank - 2, rank - 1, *range(rank - 3, -1, -1)
    return Spec.of(shape, dtype or like.dtype, like.device, strides_in_order(shape, order))


def info_for(a: Spec) -> Spec:
    """LAPACK's status for each matrix: 0, or the place, counted from 1, at which it failed."""
    return a.new(a.shape[:-2], dtypes.int32)


def identity(like: Tensor, rows: int, columns: int | None = None) -> Tensor:
    return eye(rows, rows if columns is None else columns, dtype=like.dtype, device=like.device)


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return views.diagonal(A, offset, dim1, dim2)

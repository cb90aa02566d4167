"""From strided batches of matrices to calls of cuBLAS."""

from __future__ import annotations

import ctypes
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from rushlight.backends.cuda import cublas
from rushlight.backends.cuda.settings import settings
from rushlight.backends.cuda.tuned._staging import dense
from rushlight.backends.interface import Layout, Shape

_LARGEST_INT = 2**31 - 1


class _Dim(NamedTuple):
    """A dimension of the batch, with each operand's stride in it."""

    size: int
    left: int
    right: int
    out: int


class _Matrix(NamedTuple):
    rows: int
    cols: int
    row_stride: int
    col_stride: int

    @staticmethod
    def of(layout: Layout) -> _Matrix:
        return _Matrix(*layout.shape[-2:], *layout.strides[-2:])

    @property
    def transposed(self) -> _Matrix:
        return _Matrix(self.cols, self.rows, self.col_stride, self.row_stride)

    @property
    def pitch(self) -> int | None:
        """The distance between its rows, if they are contiguous and do not overlap."""
        pitch = self.row_stride if self.rows > 1 else self.cols
        return pitch if (self.cols == 1 or self.col_stride == 1) and self.cols <= pitch <= _LARGEST_INT else None

    def stacked(self, count: int, stride: int) -> _Matrix | None:
        """`count` of these, `stride` apart, as one taller matrix that cuBLAS can address."""
        if self.rows > 1 and stride != self.rows * self.row_stride:
            return None
        taller = self._replace(rows=count * self.rows, row_stride=self.row_stride if self.rows > 1 else stride)
        return taller if taller.rows <= _LARGEST_INT and (taller.pitch or taller.transposed.pitch) else None


class Gemm(NamedTuple):
    run: Callable[[int, int, int], None]  # Takes the addresses of left, right and out. Prepare the handle first.
    calls: int


def transposed(layout: Layout) -> Layout:
    def swap(values: Shape) -> Shape:
        return (*values[:-2], values[-1], values[-2])

    return Layout(swap(layout.shape), swap(layout.strides), layout.dtype)


def is_addressable(layout: Layout) -> bool:
    matrix = _Matrix.of(layout)
    return bool(matrix.pitch or matrix.transposed.pitch)


def addressable(layout: Layout) -> Layout:
    """`layout`, or that of the copy which cuBLAS would need."""
    return layout if is_addressable(layout) else dense(layout)


def _batch_dims(left: Layout, right: Layout, out: Layout) -> list[_Dim]:
    """As few as the strides allow, the innermost of the result first."""
    dims = [_Dim(*each) for each in zip(out.shape[:-2], left.strides, right.strides, out.strides, strict=False)]
    merged: list[_Dim] = []
    for dim in sorted((dim for dim in dims if dim.size > 1), key=lambda dim: dim.out):
        if merged and dim[1:] == tuple(stride * merged[-1].size for stride in merged[-1][1:]):
            merged[-1] = merged[-1]._replace(size=merged[-1].size * dim.size)
        else:
            merged.append(dim)
    return merged


def plan_gemm(
    handle: cublas.Handle, left: Layout, right: Layout, out: Layout, alpha: float = 1, beta: float = 0
) -> Gemm | None:
    """`out = alpha * left @ right + beta * out`. With a `beta` of 0, `out` is not read.

    All three have the same batch shape. `out` may be float32 where the others are narrower.
    """
    a, b, c = map(_Matrix.of, (left, right, out))
    dims = _batch_dims(left, right, out)
    for dim in list(dims):  # Matrices that share their right factor make one larger product, which is faster.
        if not dim.right and (tall := a.stacked(dim.size, dim.left)) and (result := c.stacked(dim.size, dim.out)):
            a, c = tall, result
            dims.remove(dim)
    dims.sort()
    count, step_a, step_b, step_c = dims.pop() if dims else (1, 0, 0, 0)

    # cuBLAS writes columns. A result in rows is, to it, the transpose: the product of the transposes, in reverse.
    is_swapped = c.pitch is not None
    if is_swapped:
        a, b, c, step_a, step_b = b.transposed, a.transposed, c.transposed, step_b, step_a
    pitch_a, pitch_b, pitch_c = a.transposed.pitch or a.pitch, b.transposed.pitch or b.pitch, c.transposed.pitch
    if not (pitch_a and pitch_b and pitch_c) or max(c.rows, c.cols, a.cols, count) > _LARGEST_INT:
        return None
    operations = (cublas.CUBLAS_OP_N if each.transposed.pitch else cublas.CUBLAS_OP_T for each in (a, b))
    head = (handle.pointer, *operations, c.rows, c.cols, a.cols)

    kind, kind_c = cublas.DATA_TYPES[left.dtype.name], cublas.DATA_TYPES[out.dtype.name]
    scalar = ctypes.c_double if kind == cublas.CUDA_R_64F else ctypes.c_float
    alpha_at, beta_at = ctypes.pointer(scalar(alpha)), ctypes.pointer(scalar(beta))
    tail: tuple[int, ...] = (_compute_type(kind), cublas.CUBLAS_GEMM_DEFAULT)
    of_a: tuple[int, ...] = (kind, pitch_a)
    of_b: tuple[int, ...] = (kind, pitch_b)
    of_c: tuple[int, ...] = (kind_c, pitch_c)
    function = cublas.library().cublasGemmEx
    if count > 1:
        function = cublas.library().cublasGemmStridedBatchedEx
        of_a, of_b, of_c, tail = (*of_a, step_a), (*of_b, step_b), (*of_c, step_c), (count, *tail)

    def multiply(at_left: int, at_right: int, at_out: int) -> None:
        at_a, at_b = (at_right, at_left) if is_swapped else (at_left, at_right)
        function(*head, alpha_at, at_a, *of_a, at_b, *of_b, beta_at, at_out, *of_c, *tail)

    def multiply_each(at_left: int, at_right: int, at_out: int) -> None:
        """cuBLAS steps through one dimension of the batch, and this through the others."""
        for place in itertools.product(*(range(dim.size) for dim in dims)):
            to_left = to_right = to_out = 0
            for index, dim in zip(place, dims, strict=True):
                to_left += index * dim.left * left.dtype.itemsize
                to_right += index * dim.right * right.dtype.itemsize
                to_out += index * dim.out * out.dtype.itemsize
            multiply(at_left + to_left, at_right + to_right, at_out + to_out)

    return Gemm(multiply_each if dims else multiply, math.prod(dim.size for dim in dims))


def _compute_type(kind: int) -> int:
    if kind == cublas.CUDA_R_64F:
        return cublas.CUBLAS_COMPUTE_64F
    if kind == cublas.CUDA_R_32F and settings.matmul_tf32:
        return cublas.CUBLAS_COMPUTE_32F_FAST_TF32
    return cublas.CUBLAS_COMPUTE_32F

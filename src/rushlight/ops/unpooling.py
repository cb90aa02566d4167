"""Putting the winners of a max pooling back in their places."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rushlight.core import dtypes
from rushlight.core.checks import tensor_spec
from rushlight.core.tensor import Tensor
from rushlight.ops.pooling import spatial_size, window_of
from rushlight.ops.windows import Sizes


def max_unpool(
    dims: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    output_size: Sequence[int] | None,
) -> Tensor:
    name = f"max_unpool{dims}d"
    own, (window, steps, margins) = spatial_size(name, input, dims), window_of(name, dims, kernel_size, stride, padding)
    if tensor_spec(name, indices).shape != input.shape or indices.dtype is not dtypes.int64:
        raise RuntimeError(
            f"{name}: indices must be int64 and have the input's shape {input._spec.shape}, "
            f"but are {indices.dtype} and have shape {indices._spec.shape}"
        )
    axes = zip(own, window[-dims:], steps[-dims:], margins[-dims:], strict=True)
    size = usual = tuple((count - 1) * step + reach - 2 * margin for count, reach, step, margin in axes)
    if output_size is not None:
        size = tuple(output_size[2:] if len(output_size) == dims + 2 else output_size)
        if len(size) != dims or any(abs(a - b) >= step for a, b, step in zip(size, usual, steps[-dims:], strict=True)):
            raise ValueError(f"{name}: output_size must be within a stride of {usual}, but got {tuple(output_size)}")
    planes = input.new_zeros(*input.shape[:-dims], math.prod(size))
    return planes.scatter_(-1, indices.flatten(-dims), input.flatten(-dims)).unflatten(-1, size)


def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    return max_unpool(1, input, indices, kernel_size, stride, padding, output_size)


def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    return max_unpool(2, input, indices, kernel_size, stride, padding, output_size)


def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    return max_unpool(3, input, indices, kernel_size, stride, padding, output_size)

"""Pooling to a given size: by even windows, or by random ones."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

from rushlight.backends.interface import Shape
from rushlight.core.checks import require_floating
from rushlight.core.dispatch import apply
from rushlight.core.tensor import Tensor
from rushlight.ops.creation import arange
from rushlight.ops.pooling import AdaptiveAvgPool2d, max_pool, pool_volumes, spatial_size
from rushlight.ops.windows import Sizes, per_dim

OutputSize: TypeAlias = int | Sequence[int | None]  # None keeps a dimension as it is.


def _output_size(name: str, dims: int, input: Tensor, given: OutputSize) -> Shape:
    own = spatial_size(name, input, dims)
    require_floating(name, input._spec)
    if 0 in own:
        raise RuntimeError(f"{name}: the pooled dimensions must not be empty, but got shape {input._spec.shape}")
    if isinstance(given, tuple | list):
        if len(given) != dims:
            raise RuntimeError(f"{name}: output_size must be one int or {dims} of them, but got {given}")
        given = [kept if size is None else size for size, kept in zip(given, own, strict=True)]
    return per_dim(name, "output_size", given, dims, 0)


def _average_images(images: Tensor, size: Shape) -> Tensor:
    whole = images._spec.shape[-2:]
    return apply(AdaptiveAvgPool2d(whole, whole, (0, 0), scale=size, size=size), images)


def adaptive_average(name: str, dims: int, input: Tensor, output_size: OutputSize) -> Tensor:
    size = _output_size(name, dims, input, output_size)
    if size == (1,) * dims:
        return input.mean(tuple(range(-dims, 0)), keepdim=True)  # Its gradient is a broadcast view.
    if dims == 1:
        return _average_images(input.unsqueeze(-2), (1, *size)).squeeze(-2)
    if dims == 2:
        return _average_images(input, size)
    return pool_volumes(
        input,
        lambda planes: _average_images(planes, size[1:]),
        lambda stacks: _average_images(stacks, (size[0], stacks.shape[-1])) if stacks.shape[-1] else stacks,
    )


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    return adaptive_average("adaptive_avg_pool1d", 1, input, output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    return adaptive_average("adaptive_avg_pool2d", 2, input, output_size)


def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    return adaptive_average("adaptive_avg_pool3d", 3, input, output_size)


def _window_maxima(input: Tensor, windows: Sequence[Tensor], return_indices: bool) -> Any:
    """For each spatial dimension, `windows` holds places as (window, tap), after the planes' dimensions if any."""
    dims = len(windows)
    best, own = input.detach(), input.shape[-dims:]
    indices = arange(math.prod(own), device=input.device).view(own).expand(input.shape)
    for dim in range(-1, -dims - 1, -1):  # Innermost first, so that the first of equals wins.
        *planes, count, taps = windows[dim].shape
        best, indices = best.movedim(dim, -1), indices.movedim(dim, -1)
        places = windows[dim].reshape(*planes, *[1] * (dims - 1), count * taps).expand(*best.shape[:-1], -1)
        best, winners = best.gather(-1, places).unflatten(-1, (count, taps)).max(-1)
        places = places.unflatten(-1, (count, taps)).gather(-1, winners.unsqueeze(-1)).squeeze(-1)
        best, indices = best.movedim(-1, dim), indices.gather(-1, places).movedim(-1, dim)
    indices = indices.contiguous()
    values = input.flatten(-dims).gather(-1, indices.flatten(-dims)).view(indices.shape)
    return (values, indices) if return_indices else values


def _adaptive_windows(old: int, new: int, like: Tensor) -> Tensor:
    """A short window repeats its last place."""
    ends = arange(new + 1, device=like.device).unsqueeze(1) * old
    first, last = ends[:-1] // max(new, 1), (ends[1:] - 1) // max(new, 1)
    return (first + arange(old // max(new, 1) + 2, device=like.device)).minimum(last)


def _adaptive_max(dims: int, input: Tensor, output_size: OutputSize, return_indices: bool) -> Any:
    size = _output_size(f"adaptive_max_pool{dims}d", dims, input, output_size)
    own = input.shape[-dims:]
    if all(size) and not any(map(operator.mod, own, size)):
        return max_pool(dims, input, tuple(map(operator.floordiv, own, size)), None, 0, 1, False, return_indices)
    windows = [_adaptive_windows(old, new, input) for old, new in zip(own, size, strict=True)]
    return _window_maxima(input, windows, return_indices)


def adaptive_max_pool1d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    return _adaptive_max(1, input, output_size, return_indices)


def adaptive_max_pool2d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    return _adaptive_max(2, input, output_size, return_indices)


def adaptive_max_pool3d(input: Tensor, output_size: OutputSize, return_indices: bool = False) -> Any:
    return _adaptive_max(3, input, output_size, return_indices)


def _fractional_windows(old: int, new: int, taps: int, samples: Tensor) -> Tensor:
    step = (old - taps) / max(new - 1, 1)
    shifts = samples.unsqueeze(-1)
    starts = ((arange(new, device=samples.device) + shifts) * step).long() - (shifts * step).long()
    starts[..., -1] = old - taps
    return starts.unsqueeze(-1) + arange(taps, device=samples.device)


def _fractional_max(
    dims: int, input: Tensor, kernel_size: Sizes, size: Any, ratio: Any, return_indices: bool, samples: Tensor | None
) -> Any:
    name = f"fractional_max_pool{dims}d"
    own, taps = spatial_size(name, input, dims), per_dim(name, "kernel_size", kernel_size, dims, 1)
    if size is None and ratio is None:
        raise ValueError(f"{name}: needs either output_size or output_ratio")
    if size is None:
        ratios = ratio if isinstance(ratio, tuple | list) else [ratio] * dims
        size = [int(old * each) for old, each in zip(own, ratios, strict=True)]
    size = per_dim(name, "output_size", size, dims, 1)
    if any(new + reach - 1 > old for old, new, reach in zip(own, size, taps, strict=True)):
        raise RuntimeError(f"{name}: {size} windows of {taps} do not fit shape {input._spec.shape}")
    planes = input.shape[:-dims]
    samples = input.new_empty(*planes, dims).uniform_() if samples is None else samples.detach().reshape(*planes, dims)
    # PyTorch gives an image's first sample to its width, and a volume's to its depth.
    shifts = samples.unbind(-1)[:: -1 if dims == 2 else 1]
    return _window_maxima(input, list(map(_fractional_windows, own, size, taps, shifts)), return_indices)


def fractional_max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    return _fractional_max(2, input, kernel_size, output_size, output_ratio, return_indices, _random_samples)


def fractional_max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    return _fractional_max(3, input, kernel_size, output_size, output_ratio, return_indices, _random_samples)

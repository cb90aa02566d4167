"""Memory formats: the order in which a tensor's dimensions lie in memory."""

from __future__ import annotations

import enum

from rushlight.core import dtypes
from rushlight.core.spec import Spec, strides_in_order


class memory_format(enum.Enum):
    contiguous_format = enum.auto()
    preserve_format = enum.auto()
    channels_last = enum.auto()
    channels_last_3d = enum.auto()

    def __repr__(self) -> str:
        return f"torch.{self.name}"

    __str__ = __repr__


class layout(enum.Enum):
    strided = enum.auto()

    def __repr__(self) -> str:
        return f"torch.{self.name}"

    __str__ = __repr__


contiguous_format, preserve_format, channels_last, channels_last_3d = memory_format
strided = layout.strided

_RANKS = {channels_last: 4, channels_last_3d: 5}


def formatted(spec: Spec, format: memory_format, dtype: dtypes.dtype | None = None) -> Spec:
    """A dense spec of the same shape."""
    if format is preserve_format:
        return spec.like(dtype)
    if format is contiguous_format:
        return spec.new(dtype=dtype)
    if not isinstance(format, memory_format):
        raise TypeError(f"memory_format must be a torch.memory_format, not {type(format).__name__}")
    if spec.ndim != _RANKS[format]:
        raise RuntimeError(f"required rank {_RANKS[format]} tensor to use {format.name} format, not shape {spec.shape}")
    strides = strides_in_order(spec.shape, _channels_last_order(spec.ndim))
    return Spec.of(spec.shape, dtype or spec.dtype, spec.device, strides)


def has_format(spec: Spec, format: memory_format) -> bool:
    if format in (contiguous_format, preserve_format):
        return spec.is_contiguous
    return spec.ndim == _RANKS.get(format, spec.ndim) and spec.lies_like(formatted(spec, format))


def suggested_format(spec: Spec) -> memory_format:
    """Channels last, if the strides grow from channels to columns, rows and images. A doubtful case is not."""
    if spec.ndim not in (4, 5) or not spec.numel or not spec.strides[1]:
        return contiguous_format
    reach = 0
    for dim in _channels_last_order(spec.ndim):
        if spec.strides[dim] < reach or (dim == 0 and reach == spec.strides[1]):
            return contiguous_format
        reach = spec.strides[dim] * spec.shape[dim]
    return channels_last if spec.ndim == 4 else channels_last_3d


def suggests_channels_last(spec: Spec) -> bool:
    return suggested_format(spec) is channels_last


def _channels_last_order(ndim: int) -> tuple[int, ...]:
    """The dimensions, innermost first."""
    return 1, *range(ndim - 1, 1, -1), 0

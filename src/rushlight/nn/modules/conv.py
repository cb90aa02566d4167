"""Convolution layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from rushlight.backends.interface import Shape
from rushlight.core import devices, dtypes
from rushlight.nn import functional as F, init
from rushlight.nn.modules.module import Module
from rushlight.nn.modules.utils import _reverse_repeat_tuple, as_tuple
from rushlight.nn.parameter import Parameter
from rushlight.ops.creation import empty
from rushlight.ops.windows import Sizes, extent
from rushlight.tensor import Tensor


class _ConvNd(Module):
    _dims: ClassVar[int]
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes | str,
        dilation: Sizes,
        transposed: bool,
        output_padding: Sizes,
        groups: int,
        bias: bool,
        padding_mode: str,
        device: devices.device | str | None = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        dims = getattr(self, "_dims", None) or len(as_tuple(kernel_size, 1))  # Other libraries' subclasses give tuples.
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride = as_tuple(kernel_size, dims), as_tuple(stride, dims)
        self.padding: Any = padding if isinstance(padding, str) else as_tuple(padding, dims)
        self.dilation, self.output_padding = as_tuple(dilation, dims), as_tuple(output_padding, dims)
        self.transposed, self.groups, self.padding_mode = transposed, groups, padding_mode
        self._check_settings()
        self._reversed_padding_repeated_twice = self._margins()

        self.weight = Parameter(empty(self._weight_shape(), device=device, dtype=dtype))
        self.register_parameter("bias", Parameter(empty(out_channels, device=device, dtype=dtype)) if bias else None)
        self.reset_parameters()

    def _weight_shape(self) -> Shape:
        whole, split = (
            (self.in_channels, self.out_channels) if self.transposed else (self.out_channels, self.in_channels)
        )
        return whole, split // self.groups, *self.kernel_size

    def _check_settings(self) -> None:
        name = type(self).__name__
        if self.groups <= 0:
            raise ValueError(f"{name}: groups must be a positive integer, but got {self.groups}")
        for role, channels in (("in_channels", self.in_channels), ("out_channels", self.out_channels)):
            if channels % self.groups:
                raise ValueError(f"{name}: {role} must be divisible by groups, but got {channels} and {self.groups}")
        if isinstance(self.padding, str) and self.padding not in ("same", "valid"):
            raise ValueError(f"{name}: padding must be 'same', 'valid' or ints, but got {self.padding!r}")
        if self.padding == "same" and max(self.stride) > 1:
            raise ValueError(f"{name}: padding='same' needs a stride of 1, but got {self.stride}")
        modes = ("zeros",) if self.transposed else ("zeros", "reflect", "replicate", "circular")
        if self.padding_mode not in modes:
            raise ValueError(f"{name}: padding_mode must be one of {modes}, but got {self.padding_mode!r}")

    def _margins(self) -> Sequence[int]:
        """The padding as `functional.pad` takes it."""
        if not isinstance(self.padding, str):
            return _reverse_repeat_tuple(self.padding, 2)
        window = map(extent, self.kernel_size[::-1], self.dilation[::-1])
        totals = [reach - 1 if self.padding == "same" else 0 for reach in window]
        return [margin for total in totals for margin in (total // 2, total - total // 2)]

    def reset_parameters(self) -> None:
        init._reset_affine(self.weight, self.bias)

    def extra_repr(self) -> str:
        usual = {"padding": 0, "dilation": 1, "output_padding": 0}
        unusual = [name for name, value in usual.items() if set(getattr(self, name)) != {value}]
        shown = ["kernel_size", "stride", *unusual, *["groups"] * (self.groups != 1)]
        settings = [f"{name}={getattr(self, name)}" for name in shown] + ["bias=False"] * (self.bias is None)
        settings += [self._settings("padding_mode")] * (self.padding_mode != "zeros")
        return ", ".join([str(self.in_channels), str(self.out_channels), *settings])


class _Conv(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: devices.device | str | None = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(in_channels, out_channels, *window, False, 0, groups, bias, padding_mode, device, dtype)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Subclasses that transform the weight call this, as they do in PyTorch."""
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode), 0
        convolve = (F.conv1d, F.conv2d, F.conv3d)[self._dims - 1]
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv1d(_Conv):
    """Slides filters along sequences of shape (batch, channels, length)."""

    _dims = 1


class Conv2d(_Conv):
    """Slides filters over images of shape (batch, channels, height, width)."""

    _dims = 2


class Conv3d(_Conv):
    """Slides filters through volumes of shape (batch, channels, depth, height, width)."""

    _dims = 3


class _ConvTransposeNd(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: devices.device | str | None = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation, True, output_padding
        super().__init__(in_channels, out_channels, *window, groups, bias, padding_mode, device, dtype)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size` picks one of the sizes that a strided convolution maps to the size of `input`."""
        extra = self.output_padding if output_size is None else self._padding_for(input, tuple(output_size))
        convolve = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[self._dims - 1]
        return convolve(input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation)

    def _padding_for(self, input: Tensor, output_size: Shape) -> Shape:
        name, dims = type(self).__name__, self._dims
        if len(output_size) not in (dims, input.ndim):
            raise ValueError(f"{name}: output_size must have {dims} or {input.ndim} elements, but got {output_size}")
        window = map(extent, self.kernel_size, self.dilation)
        axes = zip(input.shape[-dims:], self.stride, window, self.padding, strict=True)
        least = tuple((size - 1) * stride + reach - 2 * padding for size, stride, reach, padding in axes)
        extra = tuple(wanted - size for wanted, size in zip(output_size[-dims:], least, strict=True))
        if not all(0 <= more < stride for more, stride in zip(extra, self.stride, strict=True)):
            most = tuple(size + stride - 1 for size, stride in zip(least, self.stride, strict=True))
            raise ValueError(
                f"{name}: requested an output size of {output_size}, but for an input of shape {tuple(input.shape)} "
                f"valid sizes range from {least} to {most}"
            )
        return extra


class ConvTranspose1d(_ConvTransposeNd):
    """The gradient of `Conv1d` with respect to its input, as a layer."""

    _dims = 1


class ConvTranspose2d(_ConvTransposeNd):
    """The gradient of `Conv2d` with respect to its input, as a layer."""

    _dims = 2


class ConvTranspose3d(_ConvTransposeNd):
    """The gradient of `Conv3d` with respect to its input, as a layer."""

    _dims = 3

"""Moving pixels between an image's plane and its channels."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rushlight.backends.interface import Shape
from rushlight.core import formats
from rushlight.core.checks import as_int, tensor_spec
from rushlight.core.dispatch import apply
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.windows import Sizes, extent, per_dim


@primitive
class Im2Col(Op):
    """From (..., channel, row, column) to (..., channel and tap, window). `size` is that of the image."""

    size: Shape
    kernel_size: Shape
    dilation: Shape
    padding: Shape
    stride: Shape
    kernel = "im2col"

    def windows(self) -> Shape:
        axes = zip(self.size, map(extent, self.kernel_size, self.dilation), self.padding, self.stride, strict=True)
        counts = tuple((size + 2 * padding - reach) // stride + 1 for size, reach, padding, stride in axes)
        if min(counts) < 1:
            raise RuntimeError(
                f"{self.kernel}: no window of kernel_size={self.kernel_size} and dilation={self.dilation} fits an "
                f"image of size {self.size} with padding={self.padding}"
            )
        return counts

    def parameters(self) -> dict[str, Shape]:
        return {name: value for name, value in vars(self).items() if name != "size"} | {"windows": self.windows()}

    def infer(self, x: Spec) -> Spec:
        return x.new((*x.shape[:-3], x.shape[-3] * math.prod(self.kernel_size), math.prod(self.windows())))

    def grad_x(self, grad: Tensor) -> Tensor:
        return apply(Col2Im(**vars(self)), grad.contiguous())


@primitive
class Col2Im(Im2Col):
    kernel = "col2im"

    def infer(self, x: Spec) -> Spec:
        taps, windows = math.prod(self.kernel_size), self.windows()
        if x.ndim not in (2, 3) or not x.shape[-2] or x.shape[-2] % taps or x.shape[-1] != math.prod(windows):
            raise RuntimeError(
                f"fold: expected a 2D or 3D input with a multiple of {taps} rows and a column for each of "
                f"{windows[0]} x {windows[1]} windows, but got shape {x.shape}"
            )
        return x.new((*x.shape[:-2], x.shape[-2] // taps, *self.size))

    def grad_x(self, grad: Tensor) -> Tensor:
        return apply(Im2Col(**vars(self)), grad)


def _window(name: str, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> list[Shape]:
    given = {"kernel_size": kernel_size, "dilation": dilation, "padding": padding, "stride": stride}
    return [per_dim(name, role, value, 2, int(role != "padding")) for role, value in given.items()]


def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    shape = tensor_spec("unfold", input).shape
    if len(shape) not in (3, 4) or 0 in shape[-3:]:
        raise RuntimeError(f"unfold: expected a 3D or 4D input of which only the batch may be empty, but got {shape}")
    return apply(Im2Col(shape[-2:], *_window("unfold", kernel_size, dilation, padding, stride)), input)


def fold(
    input: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    tensor_spec("fold", input)
    size = per_dim("fold", "output_size", output_size, 2, 0)
    return apply(Col2Im(size, *_window("fold", kernel_size, dilation, padding, stride)), input.contiguous())


def _shuffle(input: Tensor, split: Sequence[int], order: Sequence[int], joined: Sequence[int]) -> Tensor:
    """Split the last dimensions, put the parts in another order, and join them again in a copy."""
    batch = input.shape[: -len(joined)]
    parts = input.reshape(math.prod(batch), *split).permute(0, *(dim + 1 for dim in order))
    result = parts.clone(memory_format=formats.contiguous_format).view(*batch, *joined)
    return result.contiguous(formats.suggested_format(input._spec))


def _image_and_factor(name: str, input: Tensor, factor: int) -> Shape:
    shape, factor = tensor_spec(name, input).shape, as_int(name, factor)
    if len(shape) < 3 or factor < 1:
        raise RuntimeError(f"{name}: needs 3 or more dimensions and a positive factor, but got {shape} and {factor}")
    return *shape[-3:], factor


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    channels, height, width, factor = _image_and_factor("pixel_shuffle", input, upscale_factor)
    if channels % factor**2:
        raise RuntimeError(f"pixel_shuffle: the {channels} channels must be divisible by the square of {factor}")
    channels //= factor**2
    joined = channels, height * factor, width * factor
    return _shuffle(input, (channels, factor, factor, height, width), (0, 3, 1, 4, 2), joined)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    channels, height, width, factor = _image_and_factor("pixel_unshuffle", input, downscale_factor)
    if height % factor or width % factor:
        raise RuntimeError(f"pixel_unshuffle: the height {height} and the width {width} must be divisible by {factor}")
    height, width = height // factor, width // factor
    joined = channels * factor**2, height, width
    return _shuffle(input, (channels, height, factor, width, factor), (0, 2, 4, 1, 3), joined)


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    shape, groups = tensor_spec("channel_shuffle", input).shape, as_int("channel_shuffle", groups)
    if len(shape) < 3 or groups < 1 or shape[1] % groups:
        raise RuntimeError(
            f"channel_shuffle: needs 3 or more dimensions, and channels that divide into {groups} groups, "
            f"but got shape {shape}"
        )
    return _shuffle(input, (groups, shape[1] // groups, math.prod(shape[2:])), (1, 0, 2), shape[1:])

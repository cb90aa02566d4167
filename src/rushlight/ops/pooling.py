"""Max pooling and average pooling. A sequence is an image of one row, and a volume is pooled as images twice."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from rushlight.backends.interface import Shape
from rushlight.core import dtypes
from rushlight.core.checks import as_int, require_floating, tensor_spec
from rushlight.core.dispatch import apply, apply_many
from rushlight.core.formats import suggested_format
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.windows import Sizes, extent, images_like, per_dim, require_numbers


@dataclasses.dataclass
class _Pooling(Op):
    kernel_size: Shape
    stride: Shape
    padding: Shape

    def pooled(self, name: str, x: Spec, dilation: Shape, ceil_mode: bool) -> Spec:
        if 0 in x.shape[-3:]:
            raise RuntimeError(f"{name}: only the batch may be empty, but got shape {x.shape}")
        if any(padding > size // 2 for padding, size in zip(self.padding, self.kernel_size, strict=True)):
            raise RuntimeError(
                f"{name}: padding must be at most half of kernel_size, but got {self.padding} and {self.kernel_size}"
            )
        window, counts = tuple(map(extent, self.kernel_size, dilation)), []
        for size, reach, stride, padding in zip(x.shape[-2:], window, self.stride, self.padding, strict=True):
            last = (size + 2 * padding - reach + (stride - 1 if ceil_mode else 0)) // stride
            # No window may start in the padding at the far end.
            counts.append(last if last * stride >= size + padding else last + 1)
        if min(counts) < 1:
            raise RuntimeError(f"{name}: a window of {window} does not fit shape {x.shape} with padding {self.padding}")
        return images_like(x, (*x.shape[:-2], *counts))


@dataclasses.dataclass
class _MaxPooling(_Pooling):
    dilation: Shape

    def parameters(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(_MaxPooling)}

    def to_winners(self, grad: Tensor, places: Tensor, x_spec: Spec) -> Tensor:
        return apply(MaxPool2dBackward(**self.parameters(), gradient_of=x_spec), grad, places)


@primitive
class MaxPool2d(_MaxPooling):
    """The largest element of each window, and its place there, counted in taps.

    The places are all that the gradient needs. They usually take one byte, where an index into the image takes eight.
    """

    ceil_mode: bool
    node_name = "MaxPool2DWithIndicesBackward0"
    results = ("out", "places")

    def infer(self, x: Spec) -> tuple[Spec, Spec]:
        require_numbers("max_pool", x)
        out = self.pooled("max_pool", x, self.dilation, self.ceil_mode)
        taps = math.prod(self.kernel_size)
        return out, out.like(dtypes.uint8 if taps <= 2**8 else dtypes.int16 if taps <= 2**15 else dtypes.int64)

    def grad_x(self, grad: Tensor, places: Tensor, x_spec: Spec) -> Tensor:
        return self.to_winners(grad, places, x_spec)


@primitive
class MaxPool2dBackward(_MaxPooling):
    gradient_of: Spec
    node_name = "MaxPool2DWithIndicesBackwardBackward0"

    def infer(self, pooled: Spec, places: Spec) -> Spec:
        return images_like(self.gradient_of, self.gradient_of.shape)

    def grad_pooled(self, grad: Tensor, places: Tensor) -> Tensor:
        return apply(MaxPool2dSelect(**self.parameters()), grad, places)


@primitive
class MaxPool2dSelect(_MaxPooling):
    """The element of each window at a given place."""

    def infer(self, x: Spec, places: Spec) -> Spec:
        return places.like(x.dtype)

    def grad_x(self, grad: Tensor, places: Tensor, x_spec: Spec) -> Tensor:
        return self.to_winners(grad, places, x_spec)


@primitive
class MaxPool2dIndices(_MaxPooling):
    """Turns places in windows into indices into a flattened plane."""

    width: int

    def parameters(self) -> dict[str, Any]:
        return vars(self)

    def infer(self, places: Spec) -> Spec:
        return places.like(dtypes.int64)


@dataclasses.dataclass
class _AveragePooling(_Pooling):
    """`kernel_size` and `stride` count steps of 1 / `scale`, and a window takes in each element that it touches."""

    scale: Shape = (1, 1)
    count_include_pad: bool = True
    divisor: int | None = None

    def parameters(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(_AveragePooling)}

    def spread(self, grad: Tensor, x_spec: Spec) -> Tensor:
        return apply(AvgPool2dBackward(**self.parameters(), gradient_of=x_spec), grad)


@primitive
class AvgPool2d(_AveragePooling):
    ceil_mode: bool = False
    node_name = "AvgPool2DBackward0"

    def infer(self, x: Spec) -> Spec:
        if x.dtype is not dtypes.int64:
            require_floating("avg_pool", x)
        if self.divisor is not None and not 0 < abs(self.divisor) < 2**63:
            raise RuntimeError(f"avg_pool: divisor_override must fit 64 bits and not be zero, but got {self.divisor}")
        return self.pooled("avg_pool", x, (1, 1), self.ceil_mode)

    def grad_x(self, grad: Tensor, x_spec: Spec) -> Tensor:
        return self.spread(grad, x_spec)


@primitive
class AdaptiveAvgPool2d(_AveragePooling):
    """An average pooling with a result of a given size."""

    size: Shape = ()
    kernel = "avg_pool2d"
    node_name = "AdaptiveAvgPool2DBackward0"

    def infer(self, x: Spec) -> Spec:
        return images_like(x, (*x.shape[:-2], *self.size))

    def grad_x(self, grad: Tensor, x_spec: Spec) -> Tensor:
        return self.spread(grad, x_spec)


@primitive
class AvgPool2dBackward(_AveragePooling):
    gradient_of: Spec = dataclasses.field(kw_only=True)
    node_name = "AvgPool2DBackwardBackward0"

    def infer(self, pooled: Spec) -> Spec:
        return images_like(self.gradient_of, self.gradient_of.shape)

    def grad_pooled(self, grad: Tensor, pooled_spec: Spec) -> Tensor:
        return apply(AdaptiveAvgPool2d(**self.parameters(), size=pooled_spec.shape[-2:]), grad)


def spatial_size(name: str, input: Tensor, dims: int) -> Shape:
    shape = tensor_spec(name, input).shape
    if len(shape) not in (dims + 1, dims + 2):
        raise RuntimeError(f"{name}: expected a {dims + 1}D (unbatched) or {dims + 2}D input, but got shape {shape}")
    return shape[-dims:]


def _as_images(name: str, input: Tensor, dims: int) -> Tensor:
    spatial_size(name, input, dims)
    return input.unsqueeze(-2) if dims == 1 else input


def _from_images(images: Tensor, dims: int) -> Tensor:
    return images.squeeze(-2) if dims == 1 else images


def _pair(name: str, role: str, given: Sizes | None, dims: int, least: int) -> Shape:
    # The least size, stride, padding and dilation leave the one row of a sequence as it is.
    return (least,) * (2 - dims) + per_dim(name, role, given, dims, least)


def window_of(
    name: str, dims: int, kernel_size: Sizes, stride: Sizes | None, padding: Sizes
) -> tuple[Shape, Shape, Shape]:
    size = _pair(name, "kernel_size", kernel_size, dims, 1)
    omitted = stride is None or (isinstance(stride, tuple | list) and not stride)
    step = size if omitted else _pair(name, "stride", stride, dims, 1)
    return size, step, _pair(name, "padding", padding, dims, 0)


def _split_window(window: tuple[Shape, ...]) -> tuple[list[Any], list[Any]]:
    """A volume's size, stride, padding and any dilation, as those for its planes and those for its depth."""
    return [each[1:] for each in window], [(each[0], least) for each, least in zip(window, (1, 1, 0, 1), strict=False)]


def pool_volumes(input: Tensor, in_planes: Callable[[Tensor], Tensor], in_depth: Callable[[Tensor], Tensor]) -> Tensor:
    """Pool each plane, and then images that have a pooled plane in each row."""
    planes = in_planes(input.flatten(0, -4))
    stacks = in_depth(planes.flatten(-2).unsqueeze(1))
    volumes = stacks.reshape(*input.shape[:-3], stacks.shape[-2], *planes.shape[-2:])
    return volumes.contiguous(suggested_format(input._spec))


def _max_pool_images(images: Tensor, window: Any, ceil_mode: bool, found: list[Tensor] | None) -> Tensor:
    """Appends the winners' indices to `found`, if they are wanted."""
    size, stride, padding, dilation = window
    out, places = apply_many(MaxPool2d(size, stride, padding, dilation, bool(ceil_mode)), images)
    if found is not None:
        found.append(apply(MaxPool2dIndices(size, stride, padding, dilation, images.shape[-1]), places))
    return out


def max_pool(
    dims: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
    return_indices: bool,
) -> Any:
    name = f"max_pool{dims}d"
    window = *window_of(name, dims, kernel_size, stride, padding), _pair(name, "dilation", dilation, dims, 1)
    found: list[Tensor] | None = [] if return_indices else None
    if dims < 3:
        out = _from_images(_max_pool_images(_as_images(name, input, dims), window, ceil_mode, found), dims)
        return (out, _from_images(found[0], dims)) if found else out
    (_, height, width), (across, down) = spatial_size(name, input, 3), _split_window(window)
    out = pool_volumes(
        input,
        lambda planes: _max_pool_images(planes, across, ceil_mode, found),
        lambda stacks: _max_pool_images(stacks, down, ceil_mode, found),
    )
    if not found:
        return out
    in_plane, in_stack = (indices.flatten(1) for indices in found)
    depths = in_stack // math.prod(out.shape[-2:])
    return out, (depths * (height * width) + in_plane.gather(1, in_stack)).view(out.shape)


def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return a tensor, or with `return_indices` a pair of tensors."""
    return max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return a tensor, or with `return_indices` a pair of tensors."""
    return max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def max_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return a tensor, or with `return_indices` a pair of tensors."""
    return max_pool(3, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    window = window_of("avg_pool1d", 1, kernel_size, stride, padding)
    op = AvgPool2d(*window, count_include_pad=bool(count_include_pad), ceil_mode=bool(ceil_mode))
    return apply(op, _as_images("avg_pool1d", input, 1)).squeeze(-2)


def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    window = window_of("avg_pool2d", 2, kernel_size, stride, padding)
    divisor = None if divisor_override is None else as_int("avg_pool2d", divisor_override)
    op = AvgPool2d(*window, count_include_pad=bool(count_include_pad), divisor=divisor, ceil_mode=bool(ceil_mode))
    return apply(op, _as_images("avg_pool2d", input, 2))


def avg_pool3d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    name = "avg_pool3d"
    size, window = spatial_size(name, input, 3), window_of(name, 3, kernel_size, stride, padding)
    if any(map(operator.lt, size, window[0])):
        raise RuntimeError(f"{name}: the input's size {size} is smaller than kernel_size {window[0]}")
    across, down = _split_window(window)
    average = functools.partial(avg_pool2d, ceil_mode=ceil_mode, count_include_pad=count_include_pad)
    return pool_volumes(
        input,
        lambda planes: average(planes, *across, divisor_override=None if divisor_override is None else 1),
        lambda stacks: average(stacks, *down, divisor_override=divisor_override),
    )


def lp_pool(
    dims: int, input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None, ceil_mode: bool
) -> Tensor:
    name = f"lp_pool{dims}d"
    spatial_size(name, input, dims)
    if not norm_type:
        raise ValueError(f"{name}: norm_type must not be zero")
    if math.isinf(norm_type):
        sign = math.copysign(1, norm_type)
        largest: Tensor = max_pool(dims, input.abs() * sign, kernel_size, stride, 0, 1, ceil_mode, False)
        return largest * sign
    average: Callable[..., Tensor] = (avg_pool1d, avg_pool2d, avg_pool3d)[dims - 1]
    means = average(input.pow(norm_type), kernel_size, stride, 0, ceil_mode)
    # The root is infinitely steep at zero, where the rectifier gives a gradient of zero instead.
    means = means.sign() * means.abs().relu()
    return (means * math.prod(per_dim(name, "kernel_size", kernel_size, dims, 1))).pow(1 / norm_type)


def lp_pool1d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    return lp_pool(1, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool2d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    return lp_pool(2, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool3d(
    input: Tensor, norm_type: float, kernel_size: Sizes, stride: Sizes | None = None, ceil_mode: bool = False
) -> Tensor:
    return lp_pool(3, input, norm_type, kernel_size, stride, ceil_mode)

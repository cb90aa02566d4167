"""Convolutions over one, two or three dimensions.

A convolution, its transpose and the gradient of its weight are the three derivatives of one form, linear in the image,
the weight and the result. So the gradients of each are the other two, to any order.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from rushlight.backends.interface import Shape
from rushlight.core.checks import as_int, require_same_dtype
from rushlight.core.dispatch import apply
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.windows import Sizes, extent, has_channels_last, images_like, per_dim, require_numbers


@dataclasses.dataclass
class _Sliding(Op):
    """`padding` comes before each dimension. Whatever else a window reads outside the image is zero too."""

    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int

    def parameters(self) -> dict[str, Any]:
        return {"stride": self.stride, "padding": self.padding, "dilation": self.dilation, "groups": self.groups}

    def convolve(self, image: Tensor, weight: Tensor, like: Spec) -> Tensor:
        return apply(Convolution(**self.parameters(), gradient_of=like), image, weight, None)

    def transpose(self, result: Tensor, weight: Tensor, like: Spec) -> Tensor:
        return apply(TransposedConvolution(**self.parameters(), gradient_of=like), result, weight, None)

    def correlate(self, image: Tensor, result: Tensor, like: Spec) -> Tensor:
        return apply(ConvolutionWeightGradient(**self.parameters(), gradient_of=like), image, result)


@dataclasses.dataclass
class _Layer(_Sliding):
    """What a convolution and its transpose share."""

    gradient_of: Spec | None = None  # If given, it decides the result, and the operands are known to fit.

    lists = ("x", "weight", "bias")

    def grad_bias(self, grad: Tensor) -> Tensor:
        return grad.sum((0, *range(2, grad.ndim)))

    def check_ranks(self, name: str, x: Spec, weight: Spec) -> None:
        ndim = len(self.stride) + 2
        if x.ndim != ndim:
            raise RuntimeError(f"{name}: expected a {ndim - 1}D (unbatched) or {ndim}D input, but got shape {x.shape}")
        if weight.ndim != ndim or 0 in (weight.shape[0], *weight.shape[2:]):
            raise RuntimeError(f"{name}: expected a {ndim}D weight that is not empty, but got shape {weight.shape}")
        if self.groups < 1 or weight.shape[0] % self.groups:
            raise RuntimeError(
                f"{name}: groups must be positive and divide the first dimension of the weight, "
                f"but got groups={self.groups} for a weight of shape {weight.shape}"
            )
        if x.shape[0] and 0 in x.shape[2:]:
            raise RuntimeError(f"{name}: only the batch or the channels may be empty, but got shape {x.shape}")

    def result(self, name: str, x: Spec, weight: Spec, bias: Spec | None, channels: Shape, size: Shape) -> Spec:
        """`channels` holds those that the weight takes and those that it gives."""
        takes, gives = channels
        if x.shape[1] != takes:
            raise RuntimeError(
                f"{name}: with groups={self.groups} and a weight of shape {weight.shape}, expected an input with "
                f"{takes} channels, but got {x.shape[1]} channels in shape {x.shape}"
            )
        if bias is not None and bias.shape != (gives,):
            raise RuntimeError(f"{name}: expected a bias of shape {(gives,)}, but got {bias.shape}")
        require_same_dtype(name, input=x, weight=weight, bias=bias)
        require_numbers(name, x)
        if x.ndim == 3:  # Only the weight has a say then, as one with a single row.
            (filters, depth, length), (first, second, last) = weight.shape, weight.strides
            weight = weight.viewed((filters, depth, 1, length), (first, second, length * last, last))
        return images_like(x, (x.shape[0], gives, *size), has_channels_last(x) or has_channels_last(weight))


@primitive
class Convolution(_Layer):
    same_size: bool = False  # Pads the far end as much as it takes.

    def infer(self, x: Spec, weight: Spec, bias: Spec | None) -> Spec:
        if self.gradient_of:
            return images_like(self.gradient_of, self.gradient_of.shape)
        name = f"conv{len(self.stride)}d"
        self.check_ranks(name, x, weight)
        size = x.shape[2:] if self.same_size else self._count_windows(name, x, weight)
        return self.result(name, x, weight, bias, (weight.shape[1] * self.groups, weight.shape[0]), size)

    def _count_windows(self, name: str, x: Spec, weight: Spec) -> Shape:
        padded = tuple(size + 2 * padding for size, padding in zip(x.shape[2:], self.padding, strict=True))
        window = tuple(map(extent, weight.shape[2:], self.dilation))
        counts = tuple((room - size) // step + 1 for room, size, step in zip(padded, window, self.stride, strict=True))
        if min(counts) < 1:
            raise RuntimeError(f"{name}: the kernel covers {window}, which is more than the padded input, {padded}")
        return counts

    def flops(self, x: Spec, weight: Spec, bias: Spec | None) -> int:
        return 2 * self.infer(x, weight, bias).numel * math.prod(weight.shape[1:])

    def grad_x(self, grad: Tensor, weight: Tensor, x_spec: Spec) -> Tensor:
        return self.transpose(grad, weight, x_spec)

    def grad_weight(self, grad: Tensor, x: Tensor, weight_spec: Spec) -> Tensor:
        return self.correlate(x, grad, weight_spec)


@primitive
class TransposedConvolution(_Layer):
    output_padding: Shape = ()
    node_name = "ConvolutionBackward0"

    def infer(self, x: Spec, weight: Spec, bias: Spec | None) -> Spec:
        if self.gradient_of:
            return images_like(self.gradient_of, self.gradient_of.shape)
        name = f"conv_transpose{len(self.stride)}d"
        self.check_ranks(name, x, weight)
        if any(
            extra >= max(steps) for extra, *steps in zip(self.output_padding, self.stride, self.dilation, strict=True)
        ):
            raise RuntimeError(
                f"{name}: output_padding must be smaller than either stride or dilation, but got "
                f"output_padding={self.output_padding}, stride={self.stride} and dilation={self.dilation}"
            )
        window = map(extent, weight.shape[2:], self.dilation)
        axes = zip(x.shape[2:], self.stride, window, self.padding, self.output_padding, strict=True)
        size = tuple((count - 1) * step + reach - 2 * padding + extra for count, step, reach, padding, extra in axes)
        if min(size) < 0:
            raise RuntimeError(f"{name}: padding {self.padding} leaves a result of size {size} from shape {x.shape}")
        return self.result(name, x, weight, bias, (weight.shape[0], weight.shape[1] * self.groups), size)

    def flops(self, x: Spec, weight: Spec, bias: Spec | None) -> int:
        return 2 * x.numel * math.prod(weight.shape[1:])

    def grad_x(self, grad: Tensor, weight: Tensor, x_spec: Spec) -> Tensor:
        return self.convolve(grad, weight, x_spec)

    def grad_weight(self, grad: Tensor, x: Tensor, weight_spec: Spec) -> Tensor:
        return self.correlate(grad, x, weight_spec)


@primitive
class ConvolutionWeightGradient(_Sliding):
    """The gradient of a convolution's weight, from its input and the gradient of its result."""

    gradient_of: Spec
    node_name = "ConvolutionBackwardBackward0"

    def infer(self, x: Spec, result: Spec) -> Spec:
        return self.gradient_of.like()

    def flops(self, x: Spec, result: Spec) -> int:
        return 2 * result.numel * math.prod(self.gradient_of.shape[1:])

    def grad_x(self, grad: Tensor, result: Tensor, x_spec: Spec) -> Tensor:
        return self.transpose(result, grad, x_spec)

    def grad_result(self, grad: Tensor, x: Tensor, result_spec: Spec) -> Tensor:
        return self.convolve(x, grad, result_spec)


def _require_tensors(name: str, input: object, weight: object, bias: object) -> None:
    if not (isinstance(input, Tensor) and isinstance(weight, Tensor) and (bias is None or isinstance(bias, Tensor))):
        found = ", ".join(type(each).__name__ for each in (input, weight, bias))
        raise TypeError(f"{name}: input, weight and any bias must be tensors, but got {found}")


def _apply_batched(op: _Layer, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if input.ndim == len(op.stride) + 1:
        return apply(op, input.unsqueeze(0), weight, bias).squeeze(0)
    return apply(op, input, weight, bias)


def _conv(
    dims: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Tensor:
    name = f"conv{dims}d"
    _require_tensors(name, input, weight, bias)
    stride, dilation = per_dim(name, "stride", stride, dims, 1), per_dim(name, "dilation", dilation, dims, 1)
    if not isinstance(padding, str):
        before = per_dim(name, "padding", padding, dims, 0)
    elif padding == "valid":
        before = (0,) * dims
    elif padding != "same":
        raise RuntimeError(f"{name}: padding must be 'same', 'valid' or ints, but got {padding!r}")
    elif max(stride) > 1:
        raise RuntimeError(f"{name}: padding='same' is not supported for strided convolutions, but stride is {stride}")
    else:
        before = tuple((reach - 1) // 2 for reach in map(extent, weight.shape[2:], dilation))
    op = Convolution(stride, before, dilation, as_int(name, groups), same_size=padding == "same")
    return _apply_batched(op, input, weight, bias)


def _conv_transpose(
    dims: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    groups: int,
    dilation: Sizes,
) -> Tensor:
    name = f"conv_transpose{dims}d"
    _require_tensors(name, input, weight, bias)
    op = TransposedConvolution(
        per_dim(name, "stride", stride, dims, 1),
        per_dim(name, "padding", padding, dims, 0),
        per_dim(name, "dilation", dilation, dims, 1),
        as_int(name, groups),
        output_padding=per_dim(name, "output_padding", output_padding, dims, 0),
    )
    return _apply_batched(op, input, weight, bias)


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    return _conv(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    return _conv(2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    return _conv(3, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    return _conv_transpose(1, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    return _conv_transpose(2, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    return _conv_transpose(3, input, weight, bias, stride, padding, output_padding, groups, dilation)


def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Tensor:
    _require_tensors("convolution", input, weight, bias)
    dims = weight.ndim - 2
    if dims not in (1, 2, 3):
        raise RuntimeError(f"convolution: expected a 3D, 4D or 5D weight, but got shape {weight._spec.shape}")
    if transposed:
        return _conv_transpose(dims, input, weight, bias, stride, padding, output_padding, groups, dilation)
    return _conv(dims, input, weight, bias, stride, padding, dilation, groups)

"""Activation functions, each with a fused primitive for its gradient.

In those primitives, `upstream` is the gradient of the activation's result.
"""

from __future__ import annotations

import math

from rushlight.core import dtypes
from rushlight.core.checks import as_number
from rushlight.core.dispatch import apply, apply_inplace, consume
from rushlight.core.modes import is_grad_enabled
from rushlight.core.op import primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops import relu_masks
from rushlight.ops.arithmetic import scale_gradient
from rushlight.ops.destination import evaluate
from rushlight.ops.pointwise import FLOATING, REAL, Pointwise, Unary, zero_gradient
from rushlight.ops.precision import cuda_wide
from rushlight.ops.promotion import as_floating, as_tensor_operand
from rushlight.ops.selection import where


class FromResult(Pointwise):
    """A gradient that needs only the activation's result `y`. It is linear in `upstream`."""

    def infer(self, upstream: Spec, y: Spec) -> Spec:
        return self.broadcast(upstream, y)

    def grad_upstream(self, grad: Tensor, y: Tensor) -> Tensor:
        return consume(self, grad, y)


class FromOperand(Pointwise):
    """A gradient that needs the activation's operand. It serves only when no graph is being built."""

    def infer(self, upstream: Spec, x: Spec, *settings: type) -> Spec:
        return self.broadcast(upstream, x)


@primitive
class Tanh(Unary):
    def grad_x(self, grad: Tensor, out: Tensor) -> Tensor:
        return consume(TanhBackward(), grad, out)


@primitive
class TanhBackward(FromResult):
    """upstream * (1 - y^2)"""

    def grad_y(self, grad: Tensor, upstream: Tensor, y: Tensor) -> Tensor:
        return scale_gradient(grad, upstream, y, by=-2.0)


@primitive
class Sigmoid(Unary):
    def grad_x(self, grad: Tensor, out: Tensor) -> Tensor:
        return consume(SigmoidBackward(), grad, out)


@primitive
class SigmoidBackward(FromResult):
    """upstream * (1 - y) * y"""

    def grad_y(self, grad: Tensor, upstream: Tensor, y: Tensor) -> Tensor:
        return scale_gradient(grad, upstream, y - 0.5, by=-2.0)


@primitive
class Relu(Unary):
    accepts = REAL

    def infer(self, x: Spec) -> Spec:
        if x.dtype is dtypes.bool:
            raise RuntimeError("relu: Boolean inputs are not supported")
        return self.broadcast(x)

    def grad_x(self, grad: Tensor, out: Tensor | relu_masks.PackedResult) -> Tensor:
        if isinstance(out, relu_masks.PackedResult):
            if not is_grad_enabled():
                return out.gate(grad)
            out = out.stand_in()
        return consume(ReluBackward(), grad, out)


@primitive
class ReluBackward(FromResult):
    node_name = "ThresholdBackwardBackward0"

    def infer(self, upstream: Spec, y: Spec) -> Spec:
        return self.broadcast(y, upstream)  # Here the result's memory order decides first, as in PyTorch.

    def grad_y(self, grad: Tensor) -> Tensor:
        return zero_gradient(grad)


@primitive
class LeakyRelu(Pointwise):
    accepts = FLOATING

    def infer(self, x: Spec, slope: type) -> Spec:
        return self.broadcast(x)

    def grad_x(self, grad: Tensor, x: Tensor, slope: float) -> Tensor:
        return consume(LeakyReluBackward(), grad, x, slope)


@primitive
class LeakyReluInPlace(LeakyRelu):
    """Saves the result, which has the sign of the lost operand unless the slope is negative."""

    kernel, node_name = "leaky_relu", "LeakyReluBackward1"

    def grad_x(self, grad: Tensor, out: Tensor, slope: float) -> Tensor:
        if slope < 0:
            raise RuntimeError(f"leaky_relu: the in-place form has no gradient for the negative slope {slope}")
        return super().grad_x(grad, out, slope)


@primitive
class LeakyReluBackward(Pointwise):
    def infer(self, upstream: Spec, x: Spec, slope: type) -> Spec:
        return self.broadcast(upstream, x)

    def grad_upstream(self, grad: Tensor, x: Tensor, slope: float) -> Tensor:
        return consume(self, grad, x, slope)

    def grad_x(self, grad: Tensor) -> Tensor:
        return zero_gradient(grad)


@primitive
class Gelu(Unary):
    accepts = FLOATING

    def grad_x(self, grad: Tensor, x: Tensor) -> Tensor:
        if not is_grad_enabled():
            return consume(GeluBackward(), grad, x)
        mass, density = ((x * math.sqrt(0.5)).erf() + 1) * 0.5, (x**2 * -0.5).exp() / math.sqrt(math.tau)
        return grad * (mass + x * density)


@primitive
class GeluBackward(FromOperand):
    pass


@primitive
class GeluTanh(Unary):
    """The approximation x * (1 + tanh(u)) / 2, which is x * sigmoid(2u), with u a cubic in x."""

    accepts, node_name = FLOATING, "GeluBackward0"

    def grad_x(self, grad: Tensor, x: Tensor) -> Tensor:
        if not is_grad_enabled():
            return consume(GeluTanhBackward(), grad, x)
        scale, bend = math.sqrt(8 / math.pi), 0.044715 * x**2
        gate = (scale * x * (1 + bend)).sigmoid()
        return grad * gate * (1 + (1 - gate) * scale * x * (1 + 3 * bend))


@primitive
class GeluTanhBackward(FromOperand):
    pass


@primitive
class Silu(Unary):
    accepts = FLOATING

    def grad_x(self, grad: Tensor, x: Tensor) -> Tensor:
        if not is_grad_enabled():
            return consume(SiluBackward(), grad, x)
        gate = x.sigmoid()
        return grad * gate * (1 + x * (1 - gate))


@primitive
class SiluBackward(FromOperand):
    pass


@primitive
class Softplus(Pointwise):
    accepts = FLOATING

    def infer(self, x: Spec, beta: type, threshold: type) -> Spec:
        return self.broadcast(x)

    def grad_x(self, grad: Tensor, x: Tensor, beta: float, threshold: float) -> Tensor:
        if not is_grad_enabled():
            return consume(SoftplusBackward(), grad, x, beta, threshold)
        scaled = x * beta
        return where(scaled > threshold, grad, grad * scaled.sigmoid())


@primitive
class SoftplusBackward(FromOperand):
    pass


def tanh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Tanh(), out, as_floating("tanh", input))


def sigmoid(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Sigmoid(), out, as_floating("sigmoid", input))


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    if relu_masks.watched:
        relu_masks.pack_lonely_results()
    result = (apply_inplace if inplace else apply)(Relu(), as_tensor_operand("relu", input))
    if result._spec.numel >= relu_masks.LEAST_ELEMENTS:
        relu_masks.watch(result)
    return result


def relu_(input: Tensor) -> Tensor:
    return relu(input, inplace=True)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    x, slope = as_tensor_operand("leaky_relu", input), float(as_number("leaky_relu", negative_slope))
    return apply_inplace(LeakyReluInPlace(), x, slope) if inplace else apply(LeakyRelu(), x, slope)


def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    return leaky_relu(input, negative_slope, inplace=True)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise RuntimeError(f"gelu: approximate must be either 'none' or 'tanh', but is {approximate!r}")
    return apply(Gelu() if approximate == "none" else GeluTanh(), as_tensor_operand("gelu", input))


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return (apply_inplace if inplace else apply)(Silu(), as_tensor_operand("silu", input))


@cuda_wide
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    settings = (float(as_number("softplus", setting)) for setting in (beta, threshold))
    return apply(Softplus(), as_tensor_operand("softplus", input), *settings)

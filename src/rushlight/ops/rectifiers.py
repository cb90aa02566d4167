"""The rectifier's many relatives, and gates.

Those that sit after most layers of a network are primitives, so that they save one tensor. The rest are compositions.
"""

from __future__ import annotations

from rushlight.backends.interface import Number
from rushlight.backends.portable.rectifiers import SIXTH
from rushlight.core import dtypes
from rushlight.core.checks import as_number, require_floating, require_same_dtype, tensor_spec, wrap_dim
from rushlight.core.dispatch import apply, apply_inplace, consume
from rushlight.core.modes import is_grad_enabled
from rushlight.core.numbers import fit_number
from rushlight.core.op import Op, primitive
from rushlight.core.random import Generator
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.activation import FromOperand, leaky_relu, softplus
from rushlight.ops.arithmetic import Mul
from rushlight.ops.pointwise import FLOATING, NUMERIC, Pointwise, Unary
from rushlight.ops.precision import autocast_narrow, cuda_as_given
from rushlight.ops.selection import where

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_LINEAR_FROM = 40  # From here on softplus is the identity, even in float64.


@primitive
class Hardtanh(Pointwise):
    """A clamp whose gradient is zero at the bounds."""

    accepts, kernel = NUMERIC, "clamp"

    def infer(self, x: Spec, low: type, high: type) -> Spec:
        return self.broadcast(x)

    def grad_x(self, grad: Tensor, x: Tensor, low: Number, high: Number) -> Tensor:
        if not is_grad_enabled():
            return consume(HardtanhBackward(), grad, x, low, high)
        return where((x <= low) | (x >= high), 0, grad)


@primitive
class HardtanhBackward(FromOperand):
    pass


@primitive
class HardtanhInPlace(Hardtanh):
    """Saves the result, which is at a bound wherever the lost operand was beyond it."""

    kernel, node_name = "clamp", "HardtanhBackward0"

    def grad_x(self, grad: Tensor, out: Tensor, low: Number, high: Number) -> Tensor:
        return super().grad_x(grad, out, low, high)


@primitive
class Elu(Pointwise):
    """scale * x above zero, and depth * (exp(rate * x) - 1) elsewhere."""

    accepts = FLOATING

    def infer(self, x: Spec, scale: type, depth: type, rate: type) -> Spec:
        return self.broadcast(x)

    def grad_x(self, grad: Tensor, x: Tensor, scale: float, depth: float, rate: float) -> Tensor:
        if not is_grad_enabled():
            scaled = grad if scale == 1 else consume(Mul(), grad, scale)
            return consume(EluBackward(), scaled, x, depth * rate / scale, rate)
        return grad * where(x > 0, scale, (x.masked_fill(x >= 0, 0) * rate).exp() * (depth * rate))


@primitive
class EluBackward(FromOperand):
    """upstream above zero, and upstream * slope * exp(rate * x) elsewhere."""


@primitive
class Hardsigmoid(Unary):
    accepts = FLOATING

    def grad_x(self, grad: Tensor, x: Tensor) -> Tensor:
        if not is_grad_enabled():
            return consume(HardsigmoidBackward(), grad, x)
        return where(x.abs() < 3, grad * SIXTH, 0)


@primitive
class HardsigmoidBackward(FromOperand):
    pass


@primitive
class Hardswish(Unary):
    accepts = FLOATING

    def grad_x(self, grad: Tensor, x: Tensor) -> Tensor:
        if not is_grad_enabled():
            return consume(HardswishBackward(), grad, x)
        return where(x <= -3, 0, where(x < 3, grad * (x / 3 + 0.5), grad))


@primitive
class HardswishBackward(FromOperand):
    pass


@primitive
class Mish(Unary):
    accepts = FLOATING

    def grad_x(self, grad: Tensor, x: Tensor) -> Tensor:
        if not is_grad_enabled():
            return consume(MishBackward(), grad, x)
        gate = softplus(x, threshold=_LINEAR_FROM).tanh()
        return grad * (gate + x * x.sigmoid() * (1 - gate * gate))


@primitive
class MishBackward(FromOperand):
    pass


def _run(name: str, op: Op, inplace: bool, input: Tensor, *settings: Number) -> Tensor:
    tensor_spec(name, input)
    return (apply_inplace if inplace else apply)(op, input, *settings)


def _require_floats(name: str, input: Tensor) -> None:
    require_floating(name, tensor_spec(name, input))


def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    dtype = tensor_spec("hardtanh", input).dtype
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val ({min_val}) cannot be greater than max_val ({max_val})")
    if dtype is dtypes.uint8 and min_val < 0:
        raise RuntimeError(f"hardtanh: an unsigned tensor cannot have the negative limit {min_val}")
    bounds = (fit_number("hardtanh", bound, dtype) for bound in (min_val, max_val))
    return _run("hardtanh", HardtanhInPlace() if inplace else Hardtanh(), inplace, input, *bounds)


def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    return hardtanh(input, min_val, max_val, inplace=True)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return hardtanh(input, 0.0, 6.0, inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    _require_floats("hardsigmoid", input)
    return _run("hardsigmoid", Hardsigmoid(), inplace, input)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    return _run("hardswish", Hardswish(), inplace, input)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    return _run("mish", Mish(), inplace, input)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return _run("elu", Elu(), inplace, input, 1.0, float(as_number("elu", alpha)), 1.0)


def elu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    return elu(input, alpha, inplace=True)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    return _run("selu", Elu(), inplace, input, SELU_SCALE, SELU_SCALE * SELU_ALPHA, 1.0)


def selu_(input: Tensor) -> Tensor:
    return selu(input, inplace=True)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    alpha = float(as_number("celu", alpha))
    if not alpha:
        raise RuntimeError("celu: alpha cannot be 0")
    return _run("celu", Elu(), inplace, input, 1.0, alpha, 1 / alpha)


def celu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    return celu(input, alpha, inplace=True)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    dtype = tensor_spec("threshold", input).dtype
    below, value = input <= fit_number("threshold", threshold, dtype), fit_number("threshold", value, dtype)
    return input.masked_fill_(below, value) if inplace else where(below, value, input)


def threshold_(input: Tensor, threshold: float, value: float) -> Tensor:
    return _threshold(input, threshold, value, inplace=True)


_threshold = threshold  # The parameter above hides the function.


@autocast_narrow
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    x, slopes = tensor_spec("prelu", input), tensor_spec("prelu", weight)
    require_floating("prelu", x)
    require_same_dtype("prelu", input=x, weight=slopes)
    if slopes.ndim > 1 or slopes.numel not in (1, *x.shape[1:2]):
        raise RuntimeError(
            f"prelu: needs one weight, or one for each channel of shape {x.shape}, but got shape {slopes.shape}"
        )
    return where(input > 0, input, input * weight.reshape(() if slopes.numel == 1 else (-1,) + (1,) * (x.ndim - 2)))


def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    _require_floats("rrelu", input)
    if lower > upper:
        raise RuntimeError(f"rrelu: the lower bound {lower} must not exceed the upper bound {upper}")
    if not training:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    slopes = input.new_empty(input.shape).uniform_(lower, upper, generator=generator).masked_fill_(input > 0, 1)
    return input.mul_(slopes) if inplace else input * slopes


def rrelu_(input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False) -> Tensor:
    return rrelu(input, lower, upper, training, inplace=True)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    _require_floats("glu", input)
    if not input.ndim or input.shape[wrap_dim("glu", dim, input.ndim)] % 2:
        raise RuntimeError(
            f"glu: dim {dim} must have an even size to split into values and gates, but the shape is {input.shape}"
        )
    values, gates = input.chunk(2, dim)
    return values * gates.sigmoid()


@cuda_as_given
def logsigmoid(input: Tensor) -> Tensor:
    _require_floats("logsigmoid", input)
    return softplus(input, beta=-1.0, threshold=_LINEAR_FROM)


def softsign(input: Tensor) -> Tensor:
    tensor_spec("softsign", input)
    return input / (input.abs() + 1)


def tanhshrink(input: Tensor) -> Tensor:
    tensor_spec("tanhshrink", input)
    return input - input.tanh()


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    _require_floats("hardshrink", input)
    return where(input.abs() <= lambd, 0, input)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    _require_floats("softshrink", input)
    if not lambd >= 0:
        raise RuntimeError(f"softshrink: lambd must not be negative, but got {lambd}")
    return input - input.clamp(-lambd, lambd)

"""Functions of one variable: roots, exponentials, logarithms, trigonometry and rounding."""

from __future__ import annotations

import math

from rushlight.core.checks import as_int
from rushlight.core.dispatch import consume
from rushlight.core.op import primitive
from rushlight.core.tensor import Tensor
from rushlight.ops.arithmetic import Div, Mul, scale_gradient
from rushlight.ops.destination import evaluate
from rushlight.ops.pointwise import FLOATING, NUMERIC, Unary, zero_gradient
from rushlight.ops.promotion import as_floating, as_tensor_operand


@primitive
class Abs(Unary):
    accepts = NUMERIC

    def grad_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return consume(Mul(), grad, x.sign())


@primitive
class Reciprocal(Unary):
    def grad_x(self, grad: Tensor, out: Tensor) -> Tensor:
        return scale_gradient(grad, out, out, by=-1.0)


@primitive
class Sqrt(Unary):
    def grad_x(self, grad: Tensor, out: Tensor) -> Tensor:
        return consume(Div(), grad, 2 * out)


@primitive
class Rsqrt(Unary):
    def grad_x(self, grad: Tensor, out: Tensor) -> Tensor:
        return scale_gradient(grad, out**3, by=-0.5)


@primitive
class Exp(Unary):
    def grad_x(self, grad: Tensor, out: Tensor) -> Tensor:
        return consume(Mul(), grad, out)


@primitive
class Expm1(Unary):
    def grad_x(self, grad: Tensor, out: Tensor) -> Tensor:
        return consume(Mul(), grad, out + 1)


@primitive
class Log(Unary):
    def grad_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return consume(Div(), grad, x)


@primitive
class Log1p(Unary):
    node_name = "Log1PBackward0"

    def grad_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return consume(Div(), grad, x + 1)


@primitive
class Log2(Unary):
    def grad_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return consume(Div(), grad, x * math.log(2))


@primitive
class Log10(Unary):
    def grad_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return consume(Div(), grad, x * math.log(10))


@primitive
class Sin(Unary):
    def grad_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return consume(Mul(), grad, x.cos())


@primitive
class Cos(Unary):
    def grad_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return scale_gradient(grad, x.sin(), by=-1.0)


@primitive
class Tan(Unary):
    def grad_x(self, grad: Tensor, out: Tensor) -> Tensor:
        return consume(Mul(), grad, out**2 + 1)


@primitive
class Erf(Unary):
    def grad_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return scale_gradient(grad, (-(x**2)).exp(), by=2 / math.sqrt(math.pi))


class Step(Unary):
    """A function that is flat wherever it is continuous."""

    accepts = NUMERIC

    def grad_x(self, grad: Tensor) -> Tensor:
        return zero_gradient(grad)


@primitive
class Sign(Step):
    accepts = Unary.accepts


@primitive
class Floor(Step):
    pass


@primitive
class Ceil(Step):
    pass


@primitive
class Trunc(Step):
    pass


@primitive
class Round(Step):
    pass


@primitive
class RoundDecimals(Step):
    decimals: int
    accepts, node_name = FLOATING, "RoundBackward1"


def abs(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Abs(), out, as_tensor_operand("abs", input))


def reciprocal(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Reciprocal(), out, as_floating("reciprocal", input))


def sqrt(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Sqrt(), out, as_floating("sqrt", input))


def rsqrt(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Rsqrt(), out, as_floating("rsqrt", input))


def exp(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Exp(), out, as_floating("exp", input))


def expm1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Expm1(), out, as_floating("expm1", input))


def log(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Log(), out, as_floating("log", input))


def log1p(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Log1p(), out, as_floating("log1p", input))


def log2(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Log2(), out, as_floating("log2", input))


def log10(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Log10(), out, as_floating("log10", input))


def sin(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Sin(), out, as_floating("sin", input))


def cos(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Cos(), out, as_floating("cos", input))


def tan(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Tan(), out, as_floating("tan", input))


def erf(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Erf(), out, as_floating("erf", input))


def sign(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Sign(), out, as_tensor_operand("sign", input))


def floor(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Floor(), out, as_tensor_operand("floor", input))


def ceil(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Ceil(), out, as_tensor_operand("ceil", input))


def trunc(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Trunc(), out, as_tensor_operand("trunc", input))


def round(input: Tensor, *, decimals: int = 0, out: Tensor | None = None) -> Tensor:
    op = RoundDecimals(decimals) if (decimals := as_int("round", decimals)) else Round()
    return evaluate(op, out, as_tensor_operand("round", input))

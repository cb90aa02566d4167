"""Special functions: the families of the gamma and error functions, Bessel functions, and guarded logarithms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NoReturn

from rushlight.core import dtypes
from rushlight.core.checks import as_int, as_number
from rushlight.core.dispatch import apply, consume
from rushlight.core.op import primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.arithmetic import Mul, add, mul, scale_gradient
from rushlight.ops.destination import evaluate
from rushlight.ops.pointwise import FLOATING, Binary, Pointwise, Unary
from rushlight.ops.precision import cuda_as_given, cuda_wide
from rushlight.ops.promotion import Operand, as_floating, promote_tensors, promote_to_tensors

_ROOT_PI = math.sqrt(math.pi)


class Special(Unary):
    accepts = FLOATING


@primitive
class Erfc(Special):
    def grad_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return scale_gradient(grad, (-(x**2)).exp(), by=-2 / _ROOT_PI)


@primitive
class Erfcx(Special):
    def grad_x(self, grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
        return scale_gradient(grad, x * out - 1 / _ROOT_PI, by=2.0)


@primitive
class Erfinv(Special):
    def grad_x(self, grad: Tensor, out: Tensor) -> Tensor:
        return scale_gradient(grad, (out**2).exp(), by=_ROOT_PI / 2)


@primitive
class Ndtri(Special):
    def grad_x(self, grad: Tensor, out: Tensor) -> Tensor:
        return scale_gradient(grad, (out**2 / 2).exp(), by=math.sqrt(math.tau))


@primitive
class LogNdtr(Special):
    def grad_x(self, grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
        return scale_gradient(grad, (x**2 / -2 - out).exp(), by=1 / math.sqrt(math.tau))


@primitive
class Lgamma(Special):
    def grad_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return consume(Mul(), grad, digamma(x))


@primitive
class Digamma(Special):
    def grad_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return consume(Mul(), grad, polygamma(1, x))


@primitive
class Polygamma(Special):
    n: int

    def grad_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return consume(Mul(), grad, polygamma(self.n + 1, x))


class SecondOperandOnly(Binary):
    """Its derivative in the first operand has no closed form, and PyTorch has none either."""

    accepts = FLOATING

    def grad_a(self, grad: Tensor) -> NoReturn:
        raise NotImplementedError(f"{self.kernel}: the derivative for the first argument is not implemented")


@primitive
class Zeta(SecondOperandOnly):
    def grad_b(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return scale_gradient(grad, a, zeta(a + 1, b), by=-1.0)


@primitive
class IncompleteGamma(SecondOperandOnly):
    upper: bool

    def grad_b(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return scale_gradient(grad, ((a - 1) * b.log() - b - lgamma(a)).exp(), by=-1.0 if self.upper else 1.0)


@primitive
class ModifiedBessel(Special):
    """Of the first kind, and of order 0 or 1. If `scaled`, times exp(-|x|)."""

    order: int
    scaled: bool

    def grad_x(self, grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
        slope = apply(ModifiedBessel(1 - self.order, self.scaled), x)
        if self.order:
            zero = x == 0
            slope = slope - (out / x.masked_fill(zero, 1)).masked_fill(zero, 0.5)
        return grad * (slope - x.sign() * out if self.scaled else slope)


@primitive
class Sinc(Unary):
    def grad_x(self, grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
        zero = x == 0
        slope = ((math.pi * x).cos() - out) / x.masked_fill(zero, 1)
        return grad * slope.where(~zero, x * (math.pi**2 / -3))  # The tangent, for the second derivative's sake.


@primitive
class Logit(Pointwise):
    accepts = FLOATING

    def infer(self, x: Spec, eps: type | None) -> Spec:
        return self.broadcast(x)

    def grad_x(self, grad: Tensor, x: Tensor, eps: float | None) -> Tensor:
        margin, outside = (0.0, math.nan) if eps is None else (eps, 0.0)
        return (grad / (x * (1 - x))).where((x >= margin) & (x <= 1 - margin), outside)


@primitive
class Entr(Special):
    def grad_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return scale_gradient(grad, x.log() + 1, by=-1.0)


@primitive
class Xlogy(Binary):
    accepts = FLOATING

    def grad_a(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return xlogy(grad, b).masked_fill((a == 0) & (b <= 0), 0)

    def grad_b(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return grad * a / b


@primitive
class Xlog1py(Binary):
    accepts, kernel = FLOATING, "xlog1py"

    def grad_a(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return xlog1py(grad, b).masked_fill((a == 0) & (b <= -1), 0)

    def grad_b(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return grad * a / (b + 1)


@primitive
class OrthogonalPolynomial(Binary):
    """Of degree `b`, at `a`. It has no gradient, as in PyTorch."""

    family: str
    accepts = FLOATING


def orthogonal_polynomial(family: str) -> Callable[..., Tensor]:
    def polynomial(x: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
        return evaluate(OrthogonalPolynomial(family), out, *promote_to_tensors(family, x, n))

    return polynomial


def erfc(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Erfc(), out, as_floating("erfc", input))


def erfcx(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Erfcx(), out, as_floating("erfcx", input))


@cuda_wide
def erfinv(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Erfinv(), out, as_floating("erfinv", input))


def ndtri(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Ndtri(), out, as_floating("ndtri", input))


def log_ndtr(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(LogNdtr(), out, as_floating("log_ndtr", input))


def lgamma(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Lgamma(), out, as_floating("lgamma", input))


def digamma(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Digamma(), out, as_floating("digamma", input))


def sinc(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Sinc(), out, as_floating("sinc", input))


def entr(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Entr(), out, as_floating("entr", input))


def i0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(ModifiedBessel(order=0, scaled=False), out, as_floating("i0", input))


def i0e(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(ModifiedBessel(order=0, scaled=True), out, as_floating("i0e", input))


def i1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(ModifiedBessel(order=1, scaled=False), out, as_floating("i1", input))


def i1e(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(ModifiedBessel(order=1, scaled=True), out, as_floating("i1e", input))


def igamma(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(IncompleteGamma(upper=False), out, *promote_tensors("igamma", input, other))


def igammac(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(IncompleteGamma(upper=True), out, *promote_tensors("igammac", input, other))


def xlogy(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Xlogy(), out, *promote_to_tensors("xlogy", input, other))


def xlog1py(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Xlog1py(), out, *promote_to_tensors("xlog1py", input, other))


def zeta(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Zeta(), out, *promote_to_tensors("zeta", input, other))


def ndtr(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return mul(erfc(as_floating("ndtr", input) * -math.sqrt(0.5)), 0.5, out=out)


def polygamma(n: int, input: Tensor, *, out: Tensor | None = None) -> Tensor:
    if (n := as_int("polygamma", n)) < 0:
        raise RuntimeError(f"polygamma: does not support negative n, but n is {n}")
    return evaluate(Polygamma(n) if n else Digamma(), out, as_floating("polygamma", input))


@cuda_as_given
def mvlgamma(input: Tensor, p: int, *, out: Tensor | None = None) -> Tensor:
    x = as_floating("mvlgamma", input)
    if input.dtype is dtypes.bool:
        raise RuntimeError("mvlgamma: the input may not be a boolean tensor")
    if (p := as_int("mvlgamma", p)) < 1:
        raise RuntimeError(f"mvlgamma: p has to be greater than or equal to 1, but is {p}")
    terms = lgamma(x.unsqueeze(-1) - x.new_tensor([step / 2 for step in range(p)]))
    return add(terms.sum(-1), p * (p - 1) / 4 * math.log(math.pi), out=out)


def logit(input: Tensor, eps: float | None = None, *, out: Tensor | None = None) -> Tensor:
    margin = None if eps is None or as_number("logit", eps) < 0 else float(eps)
    return evaluate(Logit(), out, as_floating("logit", input), margin)

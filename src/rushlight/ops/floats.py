"""Operations on the parts of a floating-point number: its sign, exponent and neighbours, and the special values."""

from __future__ import annotations

from typing import NamedTuple

from rushlight.core import dtypes
from rushlight.core.checks import as_number
from rushlight.core.dispatch import apply, consume
from rushlight.core.op import primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.arithmetic import mul
from rushlight.ops.comparison import eq, logical_and
from rushlight.ops.creation import ones_like
from rushlight.ops.destination import Outs, deliver_each, evaluate
from rushlight.ops.pointwise import FLOATING, REAL, Binary, Pointwise, Unary, zero_gradient
from rushlight.ops.precision import cuda_as_given
from rushlight.ops.promotion import Operand, as_tensor_operand, promote_tensors, promote_to_tensors


class MantissaAndExponent(NamedTuple):
    mantissa: Tensor
    exponent: Tensor


@primitive
class Signbit(Unary):
    accepts, result_dtype = REAL, dtypes.bool


@primitive
class Copysign(Binary):
    accepts = FLOATING

    def grad_a(self, grad: Tensor, a: Tensor, out: Tensor) -> Tensor:
        return grad * (a.sign() * out.sign())

    def grad_b(self, grad: Tensor) -> Tensor:
        return zero_gradient(grad)


@primitive
class Nextafter(Binary):
    accepts = FLOATING

    def grad_a(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return grad.masked_fill(a == b, 0)

    def grad_b(self, grad: Tensor) -> Tensor:
        return zero_gradient(grad)


@primitive
class Exponent(Unary):
    accepts, result_dtype = FLOATING, dtypes.int32


@primitive
class Ldexp(Binary):
    """For integer exponents, whose power of two may overflow although the result does not."""

    def grad_a(self, grad: Tensor, b: Tensor) -> Tensor:
        return consume(self, grad, b)


@primitive
class NanToNum(Pointwise):
    def infer(self, x: Spec, nan: type, posinf: type, neginf: type) -> Spec:
        return self.broadcast(x)

    def grad_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad * x.isfinite()


def signbit(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Signbit(), out, as_tensor_operand("signbit", input))


def nextafter(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Nextafter(), out, *promote_tensors("nextafter", input, other))


def copysign(input: Tensor, other: Operand, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Copysign(), out, *promote_to_tensors("copysign", as_tensor_operand("copysign", input), other))


@cuda_as_given
def ldexp(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    x, exponent = as_tensor_operand("ldexp", input), as_tensor_operand("ldexp", other)
    if x.dtype.is_floating_point and exponent.dtype.kind is dtypes.Kind.INTEGER:
        return evaluate(Ldexp(), out, x, exponent)
    return mul(x, 2.0**exponent, out=out)


def frexp(input: Tensor, *, out: Outs = None) -> MantissaAndExponent:
    if not as_tensor_operand("frexp", input).dtype.is_floating_point:
        raise RuntimeError(f"frexp: only supports floating-point dtypes, but got {input.dtype}")
    exponent = apply(Exponent(), input)
    return deliver_each("frexp", MantissaAndExponent(ldexp(input, -exponent), exponent), out)


def nan_to_num(
    input: Tensor,
    nan: float | None = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    dtype = as_tensor_operand("nan_to_num", input).dtype
    largest = dtypes.finfo(dtype).max if dtype.is_differentiable else 0.0
    choices = (nan, 0.0), (posinf, largest), (neginf, -largest)
    values = (usual if given is None else float(as_number("nan_to_num", given)) for given, usual in choices)
    return evaluate(NanToNum(), out, input, *values)


def isposinf(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return logical_and(as_tensor_operand("isposinf", input).isinf(), input > 0, out=out)


def isneginf(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return logical_and(as_tensor_operand("isneginf", input).isinf(), input < 0, out=out)


def isreal(input: Tensor) -> Tensor:
    if as_tensor_operand("isreal", input).dtype.is_complex:
        return eq(input.imag, 0)
    return ones_like(input, dtype=dtypes.bool)

"""Sums, products, quotients and powers."""

from __future__ import annotations

import math

from rushlight.backends.interface import Number
from rushlight.core import dtypes
from rushlight.core.checks import as_number, require_same_dtype
from rushlight.core.dispatch import apply, consume
from rushlight.core.numbers import fit_number
from rushlight.core.op import primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.destination import evaluate
from rushlight.ops.pointwise import FLOATING, NUMERIC, Binary, Pointwise, Unary, zero_gradient
from rushlight.ops.promotion import Operand, as_tensor_operand, common_dtype, convert, promote, promote_pair


@primitive
class Add(Binary):
    def backward(self, grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad, grad


@primitive
class Sub(Binary):
    def grad_a(self, grad: Tensor) -> Tensor:
        return grad

    def grad_b(self, grad: Tensor) -> Tensor:
        return -grad


@primitive
class Rsub(Sub):
    """A number minus a tensor."""

    kernel, node_name = "sub", "RsubBackward1"


@primitive
class AddScaled(Pointwise):
    """a + alpha * b"""

    node_name = "AddBackward0"

    def infer(self, a: Spec | type, b: Spec | type, alpha: type) -> Spec:
        return self.broadcast(a, b)

    def grad_a(self, grad: Tensor) -> Tensor:
        return grad

    def grad_b(self, grad: Tensor, alpha: Number) -> Tensor:
        return grad * alpha


@primitive
class Mul(Binary):
    def grad_a(self, grad: Tensor, b: Operand) -> Tensor:
        return consume(self, grad, b)

    def grad_b(self, grad: Tensor, a: Operand) -> Tensor:
        return consume(self, grad, a)


@primitive
class ScaledProduct(Pointwise):
    """scale * a * b * c. Its gradients are of the same form, so no order of derivative holds an intermediate."""

    node_name = "MulBackward0"

    def infer(self, a: Spec, b: Spec, c: Spec | type, scale: type) -> Spec:
        return self.broadcast(a, b, c)

    def grad_a(self, grad: Tensor, b: Tensor, c: Operand, scale: float) -> Tensor:
        return consume(self, grad, b, c, scale)

    def grad_b(self, grad: Tensor, a: Tensor, c: Operand, scale: float) -> Tensor:
        return consume(self, grad, a, c, scale)

    def grad_c(self, grad: Tensor, a: Tensor, b: Tensor, scale: float) -> Tensor:
        return consume(self, grad, a, b, scale)


def scale_gradient(grad: Tensor, a: Tensor, b: Operand = 1.0, *, by: float = 1.0) -> Tensor:
    """grad * a * b * by in one pass, for a rule's only use of `grad`."""
    return consume(ScaledProduct(), grad, a, b, by)


@primitive
class Div(Binary):
    def grad_a(self, grad: Tensor, b: Operand) -> Tensor:
        return consume(self, grad, b)

    def grad_b(self, grad: Tensor, a: Operand, b: Tensor) -> Tensor:
        # Two divisions, because the square of b could overflow.
        return scale_gradient(grad, div(a, b) / b, by=-1.0)


@primitive
class FloorDivide(Binary):
    accepts, node_name = NUMERIC, "DivBackward2"

    def grad_a(self, grad: Tensor) -> Tensor:
        return zero_gradient(grad)

    grad_b = grad_a


@primitive
class TruncDivide(FloorDivide):
    node_name = "DivBackward2"


@primitive
class Remainder(Binary):
    accepts = NUMERIC

    def grad_a(self, grad: Tensor) -> Tensor:
        return grad

    def grad_b(self, grad: Tensor, a: Operand, b: Tensor) -> Tensor:
        return -grad * div(a, b, rounding_mode="floor")


@primitive
class Fmod(Remainder):
    def grad_b(self, grad: Tensor, a: Operand, b: Tensor) -> Tensor:
        return -grad * div(a, b, rounding_mode="trunc")


@primitive
class PowNumber(Binary):
    """A tensor to the power of a number."""

    node_name = "PowBackward0"

    def grad_a(self, grad: Tensor, a: Tensor, b: float) -> Tensor:
        if b == 0:
            return zero_gradient(grad)
        return scale_gradient(grad, a if b == 2 else a ** (b - 1), by=b)


@primitive
class Pow(Binary):
    accepts, node_name = NUMERIC, "PowBackward1"

    def grad_a(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return grad * (b * a ** (b - 1)).masked_fill(b == 0, 0)

    def grad_b(self, grad: Tensor, a: Operand, b: Tensor, out: Tensor) -> Tensor:
        # 0^b is flat for positive b, where the formula gives 0 * -inf. PyTorch extends that to b = 0.
        if isinstance(a, Tensor):
            return grad * (out * a.log()).masked_fill((a == 0) & (b >= 0), 0)
        if a == 0:
            return grad * (out * -math.inf).masked_fill(b >= 0, 0)
        return scale_gradient(grad, out, by=math.log(a) if a > 0 else math.nan)


@primitive
class NumberPow(Pow):
    """A number to the power of a tensor."""

    kernel, node_name = "pow", "PowBackward2"

    def infer(self, a: Spec | type, b: Spec | type) -> Spec:
        return self.broadcast(a, b).new()


@primitive
class Neg(Unary):
    accepts = NUMERIC

    def grad_x(self, grad: Tensor) -> Tensor:
        return consume(self, grad)


@primitive
class Lerp(Pointwise):
    accepts = FLOATING

    def infer(self, start: Spec, end: Spec, weight: Spec | type) -> Spec:
        require_same_dtype("lerp", input=start, end=end, weight=weight if isinstance(weight, Spec) else None)
        return self.broadcast(start, end, weight)

    def grad_start(self, grad: Tensor, weight: Operand) -> Tensor:
        return grad * (1 - weight)

    def grad_end(self, grad: Tensor, weight: Operand) -> Tensor:
        return grad * weight

    def grad_weight(self, grad: Tensor, start: Tensor, end: Tensor) -> Tensor:
        return grad * (end - start)


@primitive
class Addcmul(Pointwise):
    accepts = NUMERIC

    def infer(self, x: Spec, a: Spec, b: Spec, value: type) -> Spec:
        return self.broadcast(x, a, b)

    def grad_x(self, grad: Tensor) -> Tensor:
        return grad

    def grad_a(self, grad: Tensor, b: Tensor, value: float) -> Tensor:
        return apply(ScaledProduct(), grad, b, 1.0, value)

    def grad_b(self, grad: Tensor, a: Tensor, value: float) -> Tensor:
        return apply(ScaledProduct(), grad, a, 1.0, value)


@primitive
class Addcdiv(Addcmul):
    def grad_a(self, grad: Tensor, b: Tensor, value: float) -> Tensor:
        return grad * value / b

    def grad_b(self, grad: Tensor, a: Tensor, b: Tensor, value: float) -> Tensor:  # type: ignore[override]
        return apply(ScaledProduct(), grad, a / b / b, 1.0, -value)


_ADD, _SUB, _MUL, _DIV = Add(), Sub(), Mul(), Div()
_ROUNDED_DIVISIONS = {"floor": FloorDivide(), "trunc": TruncDivide()}


def add(input: Operand, other: Operand, *, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    if type(alpha) is int and alpha == 1:
        return evaluate(_ADD, out, *promote_pair("add", input, other))
    return _add_scaled("add", input, other, alpha, 1, out)


def sub(input: Operand, other: Operand, *, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    _reject_bool("sub", input)
    _reject_bool("sub", other)
    if type(alpha) is int and alpha == 1:
        return evaluate(_SUB if isinstance(input, Tensor) else Rsub(), out, *promote_pair("sub", input, other))
    return _add_scaled("sub", input, other, alpha, -1, out)


def rsub(input: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
    return sub(other, input, alpha=alpha)


def _add_scaled(name: str, input: Operand, other: Operand, alpha: Number, sign: int, out: Tensor | None) -> Tensor:
    a, b = promote_pair(name, input, other)
    dtype, alpha = (a if isinstance(a, Tensor) else as_tensor_operand(name, b)).dtype, as_number(name, alpha)
    if isinstance(alpha, float) and not dtype.is_floating_point:
        raise RuntimeError(f"{name}: for tensors of {dtype}, alpha must not be a floating point number, but is {alpha}")
    if isinstance(alpha, bool) and dtype is not dtypes.bool:
        raise RuntimeError(f"{name}: Boolean alpha is only supported for Boolean results, not for {dtype}")
    return evaluate(AddScaled(), out, a, b, fit_number(name, sign * alpha, dtype))


def _reject_bool(name: str, operand: Operand) -> None:
    if operand._spec.dtype is dtypes.bool if isinstance(operand, Tensor) else isinstance(operand, bool):
        raise RuntimeError(f"{name}: the `-` operator does not take bools. Use `~` to invert a mask, or `^` for two")


def mul(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    return evaluate(_MUL, out, *promote_pair("mul", input, other))


def div(input: Operand, other: Operand, *, rounding_mode: str | None = None, out: Tensor | None = None) -> Tensor:
    if rounding_mode is None:
        return evaluate(_DIV, out, *promote_pair("div", input, other, True))
    if rounding_mode not in _ROUNDED_DIVISIONS:
        raise RuntimeError(f"div: expected rounding_mode to be None, 'trunc' or 'floor', but found {rounding_mode!r}")
    return evaluate(_ROUNDED_DIVISIONS[rounding_mode], out, *promote_pair("div", input, other))


def true_divide(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    return div(input, other, out=out)


def floor_divide(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    return div(input, other, rounding_mode="floor", out=out)


def remainder(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Remainder(), out, *promote_pair("remainder", input, other))


def fmod(input: Tensor, other: Operand, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Fmod(), out, *promote_pair("fmod", as_tensor_operand("fmod", input), other))


def pow(input: Operand, exponent: Operand, *, out: Tensor | None = None) -> Tensor:
    if isinstance(exponent, Tensor):
        op = Pow() if isinstance(input, Tensor) else NumberPow()
        return evaluate(op, out, *promote_pair("pow", input, exponent))
    base = as_tensor_operand("pow", input)
    if not base.dtype.is_floating_point and isinstance(power := as_number("pow", exponent), int) and power < 0:
        raise RuntimeError(f"pow: Integers to negative integer powers are not allowed, but the exponent is {power}")
    return evaluate(PowNumber(), out, *promote_pair("pow", base, exponent))


def square(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return pow(input, 2, out=out)


def neg(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    _reject_bool("neg", as_tensor_operand("neg", input))
    return evaluate(Neg(), out, input)


def positive(input: Tensor) -> Tensor:
    if as_tensor_operand("positive", input).dtype is dtypes.bool:
        raise RuntimeError("positive: the `+` operator does not take a bool tensor")
    return input


def lerp(input: Tensor, end: Tensor, weight: Operand, *, out: Tensor | None = None) -> Tensor:
    start, end = as_tensor_operand("lerp", input), as_tensor_operand("lerp", end)
    if not isinstance(weight, Tensor) or weight.ndim == 0:
        weight = convert("lerp", weight, start.dtype)
    return evaluate(Lerp(), out, start, end, weight)


def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1, out: Tensor | None = None) -> Tensor:
    return _add_term(Addcmul(), value, out, input, tensor1, tensor2)


def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1, out: Tensor | None = None) -> Tensor:
    if not (dtype := common_dtype("addcdiv", tensor1, tensor2)).is_floating_point:
        raise RuntimeError(f"addcdiv: Integer division is not supported, but tensor1 and tensor2 are of {dtype}")
    return _add_term(Addcdiv(), value, out, input, tensor1, tensor2)


def _add_term(op: Addcmul, value: Number, out: Tensor | None, *tensors: Tensor) -> Tensor:
    operands = promote(op.kernel, *(as_tensor_operand(op.kernel, tensor) for tensor in tensors))
    return evaluate(op, out, *operands, fit_number(op.kernel, value, as_tensor_operand(op.kernel, operands[0]).dtype))

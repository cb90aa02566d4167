"""Sums, products, quotients and powers."""

from __future__ import annotations

import cmath
import math
from typing import Any

from rushlight.backends.interface import Number
from rushlight.core import dtypes
from rushlight.core.checks import as_number, require_same_dtype
from rushlight.core.dispatch import apply, consume, update
from rushlight.core.numbers import fit_number
from rushlight.core.old import warn_once
from rushlight.core.op import primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.destination import evaluate
from rushlight.ops.pointwise import ARITHMETIC, INEXACT, INTEGER, NUMERIC, Binary, Pointwise, Unary, zero_gradient
from rushlight.ops.precision import cuda_wide, cuda_widest
from rushlight.ops.promotion import (
    Operand,
    as_tensor_operand,
    common_dtype,
    convert,
    promote,
    promote_pair,
    promote_tensors,
)


@primitive
class Add(Binary):
    lists = ("a", "b")

    def backward(self, grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad, grad


@primitive
class Sub(Binary):
    lists = ("a", "b")

    def grad_a(self, grad: Tensor) -> Tensor:
        return grad

    def grad_b(self, grad: Tensor) -> Tensor:
        return -grad


@primitive
class Rsub(Sub):
    """A number minus a tensor."""

    kernel, node_name = "sub", "RsubBackward1"
    lists = ("b",)  # type: ignore[assignment]


@primitive
class AddScaled(Pointwise):
    """a + alpha * b"""

    node_name = "AddBackward0"
    lists = ("a", "b")

    def infer(self, a: Spec | type, b: Spec | type, alpha: type) -> Spec:
        return self.broadcast(a, b)

    def grad_a(self, grad: Tensor) -> Tensor:
        return grad

    def grad_b(self, grad: Tensor, alpha: Number) -> Tensor:
        return grad * alpha


@primitive
class Mul(Binary):
    lists = ("a", "b")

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
    lists = ("a", "b")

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
    lists = ("a", "b")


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
    accepts, node_name = ARITHMETIC, "PowBackward1"

    def grad_a(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return grad * (b * a ** (b - 1)).masked_fill(b == 0, 0)

    def grad_b(self, grad: Tensor, a: Operand, b: Tensor, out: Tensor) -> Tensor:
        # 0^b is flat for positive b, where the formula gives 0 * -inf. PyTorch extends that to b = 0.
        is_complex = b.dtype.is_complex
        if not isinstance(a, Tensor) and a != 0:
            logarithm: Any = cmath.log(a) if is_complex else math.log(a) if a > 0 else math.nan
            return scale_gradient(grad, out, by=logarithm)
        flat = (b.real >= 0) & (b.imag == 0) if is_complex else b >= 0
        if isinstance(a, Tensor):
            return grad * (out * a.log()).masked_fill((a == 0) & flat, 0)
        return grad * (out * -math.inf).masked_fill(flat, 0)


@primitive
class NumberPow(Pow):
    """A number to the power of a tensor."""

    kernel, node_name = "pow", "PowBackward2"

    def infer(self, a: Spec | type, b: Spec | type) -> Spec:
        return self.broadcast(a, b).new()


@primitive
class Neg(Unary):
    accepts = ARITHMETIC

    def grad_x(self, grad: Tensor) -> Tensor:
        return consume(self, grad)


@primitive
class Lerp(Pointwise):
    accepts = INEXACT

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
    accepts = ARITHMETIC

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


@primitive
class Gcd(Binary):
    accepts = INTEGER


@primitive
class Lcm(Binary):
    accepts = INTEGER


_ADD, _SUB, _MUL, _DIV = Add(), Sub(), Mul(), Div()
_ROUNDED_DIVISIONS = {"floor": FloorDivide(), "trunc": TruncDivide()}


def add(input: Operand, other: Operand, *old: Tensor, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    if old:
        alpha, other = _factor_first("add", "alpha", alpha, (other, *old), 1)
    if type(alpha) is int and alpha == 1:
        return evaluate(_ADD, out, *promote_pair("add", input, other))
    return _add_scaled("add", input, other, alpha, 1, out)


def add_into(total: Tensor, term: Tensor) -> Tensor:
    """`add_`, without its handling of arguments."""
    return update(_ADD, total, term) if total._spec is term._spec else total.add_(term)


def add_part(total: Tensor | None, part: Tensor) -> Tensor:
    """For a rule that takes a `total`, but has had to compute its `part` of the gradient separately."""
    if total is None:
        return part
    shape = total._spec.shape
    return update(_ADD, total, part if part._spec.shape == shape else part.sum_to_size(shape))


def sub(input: Operand, other: Operand, *old: Tensor, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    if old:
        alpha, other = _factor_first("sub", "alpha", alpha, (other, *old), 1)
    _reject_bool("sub", input)
    _reject_bool("sub", other)
    if type(alpha) is int and alpha == 1:
        return evaluate(_SUB if isinstance(input, Tensor) else Rsub(), out, *promote_pair("sub", input, other))
    return _add_scaled("sub", input, other, alpha, -1, out)


def rsub(input: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
    return sub(other, input, alpha=alpha)


def _factor_first(name: str, keyword: str, factor: Number, arguments: tuple[Any, ...], tensors: int) -> tuple[Any, ...]:
    """Check a call in the old form, such as `p.add_(-lr, grad)`, in which the factor comes before the tensors."""
    if len(arguments) != tensors + 1 or factor != 1 or getattr(arguments[0], "ndim", 0) > 0:
        raise TypeError(f"{name}: takes {tensors + 1} positional arguments, but got {len(arguments) + 1}")
    warn_once(f"{name}({keyword}, tensor)", f"{name}(tensor, {keyword}=...)")
    return arguments


def _add_scaled(name: str, input: Operand, other: Operand, alpha: Number, sign: int, out: Tensor | None) -> Tensor:
    a, b = promote_pair(name, input, other)
    dtype, alpha = (a if isinstance(a, Tensor) else as_tensor_operand(name, b)).dtype, _as_factor(name, alpha)
    if isinstance(alpha, float) and not dtype.is_differentiable:
        raise RuntimeError(f"{name}: for tensors of {dtype}, alpha must not be a floating point number, but is {alpha}")
    if isinstance(alpha, bool) and dtype is not dtypes.bool:
        raise RuntimeError(f"{name}: Boolean alpha is only supported for Boolean results, not for {dtype}")
    return evaluate(AddScaled(), out, a, b, fit_number(name, sign * alpha, dtype))


def _as_factor(name: str, factor: Operand) -> Number:
    """A tensor of no dimensions may stand for the number, unless that would lose its gradient."""
    if not isinstance(factor, Tensor):
        return as_number(name, factor)
    if factor.ndim or factor.requires_grad:
        raise TypeError(f"{name}: the factor must be a number, or a tensor with no dimensions and no gradient")
    return as_number(name, factor.item())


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


@cuda_wide
def pow(input: Operand, exponent: Operand, *, out: Tensor | None = None) -> Tensor:
    if isinstance(exponent, Tensor):
        op = Pow() if isinstance(input, Tensor) else NumberPow()
        return evaluate(op, out, *promote_pair("pow", input, exponent))
    base = as_tensor_operand("pow", input)
    if not base.dtype.is_differentiable and isinstance(power := as_number("pow", exponent), int) and power < 0:
        raise RuntimeError(f"pow: Integers to negative integer powers are not allowed, but the exponent is {power}")
    return evaluate(PowNumber(), out, *promote_pair("pow", base, exponent))


def float_power(input: Operand, exponent: Operand, *, out: Tensor | None = None) -> Tensor:
    dtype = dtypes.complex128 if common_dtype("float_power", input, exponent).is_complex else dtypes.float64
    if isinstance(out, Tensor) and out.dtype is not dtype:
        raise RuntimeError(f"float_power: the result has dtype {dtype}, but its destination has {out.dtype}")
    return pow(convert("float_power", input, dtype), convert("float_power", exponent, dtype), out=out)


def float_power_(input: Tensor, exponent: Operand) -> Tensor:
    if as_tensor_operand("float_power_", input).dtype not in (dtypes.float64, dtypes.complex128):
        raise RuntimeError(f"float_power_: the result has double precision, but the base has dtype {input.dtype}")
    return input.pow_(exponent)


def gcd(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Gcd(), out, *promote_tensors("gcd", input, other))


def lcm(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Lcm(), out, *promote_tensors("lcm", input, other))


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


@cuda_widest
def addcmul(
    input: Tensor, tensor1: Any, tensor2: Tensor, *old: Tensor, value: Number = 1, out: Tensor | None = None
) -> Tensor:
    if old:
        value, tensor1, tensor2 = _factor_first("addcmul", "value", value, (tensor1, tensor2, *old), 2)
    return _add_term(Addcmul(), value, out, input, tensor1, tensor2)


@cuda_widest
def addcdiv(
    input: Tensor, tensor1: Any, tensor2: Tensor, *old: Tensor, value: Number = 1, out: Tensor | None = None
) -> Tensor:
    if old:
        value, tensor1, tensor2 = _factor_first("addcdiv", "value", value, (tensor1, tensor2, *old), 2)
    if not (dtype := common_dtype("addcdiv", tensor1, tensor2)).is_differentiable:
        raise RuntimeError(f"addcdiv: Integer division is not supported, but tensor1 and tensor2 are of {dtype}")
    return _add_term(Addcdiv(), value, out, input, tensor1, tensor2)


def _add_term(op: Addcmul, value: Number, out: Tensor | None, *tensors: Tensor) -> Tensor:
    operands = promote(op.kernel, *(as_tensor_operand(op.kernel, tensor) for tensor in tensors))
    dtype = as_tensor_operand(op.kernel, operands[0]).dtype
    return evaluate(op, out, *operands, fit_number(op.kernel, _as_factor(op.kernel, value), dtype))

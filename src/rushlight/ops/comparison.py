"""Operations that give truth values, and operations on truth values and bits. None has a gradient."""

from __future__ import annotations

from rushlight.core import dtypes
from rushlight.core.checks import require_same_dtype
from rushlight.core.dispatch import apply
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.destination import evaluate
from rushlight.ops.pointwise import INTEGER, INTEGRAL, REAL, Binary, Unary
from rushlight.ops.promotion import Operand, as_floating, as_tensor_operand, promote_pair, promote_to_tensors


class Comparison(Binary):
    result_dtype = dtypes.bool


@primitive
class Eq(Comparison):
    pass


@primitive
class Ne(Comparison):
    pass


@primitive
class Lt(Comparison):
    accepts = REAL


@primitive
class Le(Comparison):
    accepts = REAL


@primitive
class Gt(Comparison):
    accepts = REAL


@primitive
class Ge(Comparison):
    accepts = REAL


@primitive
class LogicalAnd(Comparison):
    pass


@primitive
class LogicalOr(Comparison):
    pass


@primitive
class LogicalXor(Comparison):
    pass


@primitive
class LogicalNot(Unary):
    result_dtype = dtypes.bool


@primitive
class Isnan(Unary):
    result_dtype = dtypes.bool


@primitive
class Isinf(Unary):
    result_dtype = dtypes.bool


@primitive
class Isfinite(Unary):
    result_dtype = dtypes.bool


@primitive
class BitwiseAnd(Binary):
    accepts = INTEGRAL


@primitive
class BitwiseOr(Binary):
    accepts = INTEGRAL


@primitive
class BitwiseXor(Binary):
    accepts = INTEGRAL


@primitive
class BitwiseLeftShift(Binary):
    accepts = INTEGER


@primitive
class BitwiseRightShift(Binary):
    accepts = INTEGER


@primitive
class BitwiseNot(Unary):
    accepts = INTEGRAL


@primitive
class Isin(Op):
    invert: bool

    def infer(self, x: Spec, members: Spec) -> Spec:
        if x.dtype is dtypes.bool or x.dtype.is_complex:
            raise RuntimeError(f"isin: Unsupported input type {x.dtype}")
        return x.new(dtype=dtypes.bool)


def _compare(op: Comparison, input: Tensor, other: Operand, out: Tensor | None) -> Tensor:
    a, b = promote_pair(op.kernel, as_tensor_operand(op.kernel, input), other)
    if type(b) is float and isinstance(a, Tensor) and a._spec.dtype is dtypes.bfloat16:
        b = float(dtypes.bfloat16.numpy.type(b))  # The kernel sees float32, and so would not round it.
    return evaluate(op, out, a, b)


def _connect(op: Comparison, input: Tensor, other: Tensor, out: Tensor | None) -> Tensor:
    # No promotion: it could round a small operand to zero.
    return evaluate(op, out, as_tensor_operand(op.kernel, input), as_tensor_operand(op.kernel, other))


def eq(input: Tensor, other: Operand, *, out: Tensor | None = None) -> Tensor:
    return _compare(Eq(), input, other, out)


def ne(input: Tensor, other: Operand, *, out: Tensor | None = None) -> Tensor:
    return _compare(Ne(), input, other, out)


def lt(input: Tensor, other: Operand, *, out: Tensor | None = None) -> Tensor:
    return _compare(Lt(), input, other, out)


def le(input: Tensor, other: Operand, *, out: Tensor | None = None) -> Tensor:
    return _compare(Le(), input, other, out)


def gt(input: Tensor, other: Operand, *, out: Tensor | None = None) -> Tensor:
    return _compare(Gt(), input, other, out)


def ge(input: Tensor, other: Operand, *, out: Tensor | None = None) -> Tensor:
    return _compare(Ge(), input, other, out)


def logical_and(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    return _connect(LogicalAnd(), input, other, out)


def logical_or(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    return _connect(LogicalOr(), input, other, out)


def logical_xor(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    return _connect(LogicalXor(), input, other, out)


def logical_not(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(LogicalNot(), out, as_tensor_operand("logical_not", input))


def bitwise_not(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(BitwiseNot(), out, as_tensor_operand("bitwise_not", input))


def bitwise_and(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    return evaluate(BitwiseAnd(), out, *promote_pair("bitwise_and", input, other))


def bitwise_or(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    return evaluate(BitwiseOr(), out, *promote_pair("bitwise_or", input, other))


def bitwise_xor(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    return evaluate(BitwiseXor(), out, *promote_pair("bitwise_xor", input, other))


def bitwise_left_shift(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    return evaluate(BitwiseLeftShift(), out, *promote_pair("bitwise_left_shift", input, other))


def bitwise_right_shift(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    return evaluate(BitwiseRightShift(), out, *promote_pair("bitwise_right_shift", input, other))


def isnan(input: Tensor) -> Tensor:
    return apply(Isnan(), as_tensor_operand("isnan", input))


def isinf(input: Tensor) -> Tensor:
    return apply(Isinf(), as_tensor_operand("isinf", input))


def isfinite(input: Tensor) -> Tensor:
    return apply(Isfinite(), as_tensor_operand("isfinite", input))


def isin(
    elements: Operand,
    test_elements: Operand,
    *,
    assume_unique: bool = False,
    invert: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """`assume_unique` is only a promise, of which this algorithm has no need."""
    return evaluate(Isin(bool(invert)), out, *promote_to_tensors("isin", elements, test_elements, floating=False))


def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    a, b = as_tensor_operand("isclose", input).detach(), as_tensor_operand("isclose", other).detach()
    require_same_dtype("isclose", input=a._spec, other=b._spec)
    if not (rtol >= 0 and atol >= 0):
        raise RuntimeError(f"isclose: rtol and atol must be greater than or equal to zero, but are {rtol} and {atol}")
    reference = as_floating("isclose", b)
    error = (as_floating("isclose", a) - reference).abs()
    close = (a == b) | (isfinite(error) & (error <= (reference * rtol).abs() + atol))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


def equal(input: Tensor, other: Tensor) -> bool:
    same_shape = as_tensor_operand("equal", input).shape == as_tensor_operand("equal", other).shape
    return same_shape and bool(eq(input, other).all())

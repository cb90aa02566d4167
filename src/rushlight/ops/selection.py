"""Pointwise operations that pick one of their operands."""

from __future__ import annotations

from typing import overload

from rushlight.core import dtypes
from rushlight.core.dispatch import apply, consume
from rushlight.core.numbers import fit_number
from rushlight.core.op import primitive
from rushlight.core.spec import Spec, broadcast_spec
from rushlight.core.tensor import Tensor
from rushlight.ops.destination import evaluate
from rushlight.ops.pointwise import REAL, Binary, Pointwise
from rushlight.ops.promotion import Operand, as_tensor_operand, common_dtype, convert, promote_tensors


@primitive
class Where(Pointwise):
    lists = ("a", "b")

    def infer(self, condition: Spec, a: Spec | type, b: Spec | type) -> Spec:
        if condition.dtype not in (dtypes.bool, dtypes.uint8):
            raise RuntimeError(f"where: expected condition to be a boolean tensor, but got {condition.dtype}")
        return broadcast_spec(condition, a, b, dtype=self.broadcast(a, b).dtype)

    def grad_a(self, grad: Tensor, condition: Tensor) -> Tensor:
        return apply(self, condition, grad, 0.0)

    def grad_b(self, grad: Tensor, condition: Tensor) -> Tensor:
        return apply(self, condition, 0.0, grad)


@primitive
class MaskedFill(Pointwise):
    def infer(self, x: Spec, mask: Spec, value: Spec | type) -> Spec:
        if mask.dtype is not dtypes.bool:
            raise RuntimeError(f"masked_fill: only supports boolean masks, but got a mask of {mask.dtype}")
        if isinstance(value, Spec) and value.ndim:
            raise RuntimeError(f"masked_fill: only supports a 0-dimensional value tensor, but got shape {value.shape}")
        return self.broadcast(x, mask).new()

    def grad_x(self, grad: Tensor, mask: Tensor) -> Tensor:
        return consume(self, grad, mask, 0.0)

    def grad_value(self, grad: Tensor, mask: Tensor) -> Tensor:
        return where(mask, grad, 0)


@primitive
class Maximum(Binary):
    accepts = REAL

    def grad_a(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return _share(grad, tied=a == b, beaten=a < b)

    def grad_b(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return self.grad_a(grad, b, a)


@primitive
class Minimum(Maximum):
    def grad_a(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return _share(grad, tied=a == b, beaten=a > b)


@primitive
class Fmax(Binary):
    """A number beats NaN. A tie sends the whole gradient to `a`."""

    accepts = REAL

    def grad_a(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return where(self.first_wins(a, b), grad, 0)

    def grad_b(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return where(self.first_wins(a, b), 0, grad)

    def first_wins(self, a: Tensor, b: Tensor) -> Tensor:
        return (a >= b) | b.isnan()


@primitive
class Fmin(Fmax):
    def first_wins(self, a: Tensor, b: Tensor) -> Tensor:
        return (a <= b) | b.isnan()


def _share(grad: Tensor, *, tied: Tensor, beaten: Tensor) -> Tensor:
    return where(tied, grad / 2, grad).masked_fill(beaten, 0)


@primitive
class Clamp(Pointwise):
    """min(max(x, low), high), where a bound may be None. At a bound, the whole gradient goes to `x`."""

    accepts, node_name = REAL, "ClampBackward1"

    def infer(self, x: Spec, low: Spec | type | None, high: Spec | type | None) -> Spec:
        return self.broadcast(x, *(bound for bound in (low, high) if isinstance(bound, Spec)))

    def grad_x(self, grad: Tensor, x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
        if low is not None:
            grad = where(x >= low, grad, 0)
        return grad if high is None else where(x <= high, grad, 0)

    def grad_low(self, grad: Tensor, x: Tensor, low: Tensor, high: Tensor | None) -> Tensor:
        return where(x < low if high is None else (x < low) & (low < high), grad, 0)

    def grad_high(self, grad: Tensor, x: Tensor, low: Tensor | None, high: Tensor) -> Tensor:
        return where(x > high if low is None else (x > high) | (high < low), grad, 0)


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor: ...
def where(
    condition: Tensor, input: Operand | None = None, other: Operand | None = None, *, out: Tensor | None = None
) -> Tensor | tuple[Tensor, ...]:
    condition = as_tensor_operand("where", condition)
    if input is None and other is None and out is None:
        return condition.nonzero(as_tuple=True)
    if input is None or other is None:
        raise TypeError("where: expected both `input` and `other`, or neither")
    dtype = common_dtype("where", input, other)
    if not isinstance(input, Tensor) and not isinstance(other, Tensor):
        input = condition.new_full((), input, dtype=dtype)
    read = convert if dtype.is_differentiable else _as_setting  # A float may overflow to infinity here.
    return evaluate(Where(), out, condition, read("where", input, dtype), read("where", other, dtype))


def masked_fill(input: Tensor, mask: Tensor, value: Operand, *, out: Tensor | None = None) -> Tensor:
    dtype = as_tensor_operand("masked_fill", input).dtype
    return evaluate(
        MaskedFill(), out, input, as_tensor_operand("masked_fill", mask), _as_setting("masked_fill", value, dtype)
    )


def maximum(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Maximum(), out, *promote_tensors("maximum", input, other))


def minimum(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Minimum(), out, *promote_tensors("minimum", input, other))


def fmax(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Fmax(), out, *promote_tensors("fmax", input, other))


def fmin(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    return evaluate(Fmin(), out, *promote_tensors("fmin", input, other))


def clamp(
    input: Tensor, min: Operand | None = None, max: Operand | None = None, *, out: Tensor | None = None
) -> Tensor:
    given = [bound for bound in (min, max) if bound is not None]
    if not given:
        raise RuntimeError("clamp: At least one of 'min' or 'max' must not be None")
    if isinstance(given[0], Tensor) != isinstance(given[-1], Tensor):
        raise TypeError("clamp: 'min' and 'max' must both be tensors or both be numbers")
    dtype = common_dtype("clamp", as_tensor_operand("clamp", input), *given)
    bounds = (None if bound is None else _as_setting("clamp", bound, dtype) for bound in (min, max))
    return evaluate(Clamp(), out, convert("clamp", input, dtype), *bounds)


def clamp_min(input: Tensor, min: Operand, *, out: Tensor | None = None) -> Tensor:
    return clamp(input, min=min, out=out)


def clamp_max(input: Tensor, max: Operand, *, out: Tensor | None = None) -> Tensor:
    return clamp(input, max=max, out=out)


def _as_setting(name: str, value: Operand, dtype: dtypes.dtype) -> Operand:
    return convert(name, value, dtype) if isinstance(value, Tensor) else fit_number(name, value, dtype)

"""`Tensor`'s operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from rushlight.core.dispatch import apply
from rushlight.core.op import Op
from rushlight.core.tensor import Tensor
from rushlight.ops import arithmetic, comparison, elementary, product
from rushlight.ops.exchange import tensor
from rushlight.ops.promotion import Operand
from rushlight.tensor.arithmetic import ArithmeticMethods

_OPERANDS = (Tensor, float, int, np.floating, np.integer, np.bool_, complex, np.complexfloating)


def _operator(function: Callable[[Any, Any], Tensor]) -> Callable[[Any, Operand | complex], Tensor]:
    """Let Python try the other operand's method when that is of a foreign type."""

    def operator(self: Tensor, other: Operand | complex) -> Any:
        if isinstance(other, _OPERANDS):
            return function(self, other)
        return function(self, tensor(other)) if isinstance(other, np.ndarray) else NotImplemented

    operator.__name__ = function.__name__
    return operator


def _arithmetic(function: Callable[[Any, Any], Tensor], op: Op) -> Callable[[Any, Operand | complex], Tensor]:
    """`_operator`, going straight to the primitive where there is nothing to promote."""
    general = _operator(function)

    def operator(self: Tensor, other: Operand | complex) -> Tensor:
        dtype = self._spec.dtype
        if dtype.is_floating_point:
            if type(other) is float or (isinstance(other, Tensor) and other._spec.dtype is dtype):
                return apply(op, self, other)
            if type(other) is int:
                return apply(op, self, float(other))
        return general(self, other)

    operator.__name__ = function.__name__
    return operator


def _reflected(function: Callable[[Any, Any], Tensor]) -> Callable[[Any, Operand | complex], Tensor]:
    def swapped(self: Tensor, other: Operand) -> Tensor:
        return function(other, self)

    swapped.__name__ = function.__name__
    return _operator(swapped)


def _divide_into(self: Tensor, dividend: Operand) -> Tensor:
    return arithmetic.mul(elementary.reciprocal(self), dividend)  # PyTorch's two steps, and so its rounding.


class Operators:
    __slots__ = ()

    __add__ = _arithmetic(ArithmeticMethods.add, arithmetic.Add())
    __radd__ = _arithmetic(ArithmeticMethods.add, arithmetic.Add())
    __iadd__ = _operator(ArithmeticMethods.add_)
    __sub__ = _arithmetic(ArithmeticMethods.sub, arithmetic.Sub())
    __rsub__ = _reflected(ArithmeticMethods.sub)
    __isub__ = _operator(ArithmeticMethods.sub_)
    __mul__ = _arithmetic(ArithmeticMethods.mul, arithmetic.Mul())
    __rmul__ = _arithmetic(ArithmeticMethods.mul, arithmetic.Mul())
    __matmul__ = _operator(product.matmul)
    __rmatmul__ = _reflected(product.matmul)
    __imul__ = _operator(ArithmeticMethods.mul_)
    __truediv__ = __div__ = _arithmetic(ArithmeticMethods.div, arithmetic.Div())
    __rtruediv__ = __rdiv__ = _operator(_divide_into)
    __itruediv__ = __idiv__ = _operator(ArithmeticMethods.div_)
    __floordiv__ = _operator(ArithmeticMethods.floor_divide)
    __rfloordiv__ = _reflected(ArithmeticMethods.floor_divide)
    __ifloordiv__ = _operator(ArithmeticMethods.floor_divide_)
    __mod__ = _operator(ArithmeticMethods.remainder)
    __rmod__ = _reflected(ArithmeticMethods.remainder)
    __imod__ = _operator(ArithmeticMethods.remainder_)
    __pow__ = _operator(ArithmeticMethods.pow)
    __rpow__ = _reflected(ArithmeticMethods.pow)
    __ipow__ = _operator(ArithmeticMethods.pow_)
    __and__ = _operator(ArithmeticMethods.bitwise_and)
    __rand__ = _reflected(ArithmeticMethods.bitwise_and)
    __iand__ = _operator(ArithmeticMethods.bitwise_and_)
    __or__ = _operator(ArithmeticMethods.bitwise_or)
    __ror__ = _reflected(ArithmeticMethods.bitwise_or)
    __ior__ = _operator(ArithmeticMethods.bitwise_or_)
    __xor__ = _operator(ArithmeticMethods.bitwise_xor)
    __rxor__ = _reflected(ArithmeticMethods.bitwise_xor)
    __ixor__ = _operator(ArithmeticMethods.bitwise_xor_)
    __lshift__ = _operator(ArithmeticMethods.bitwise_left_shift)
    __rlshift__ = _reflected(ArithmeticMethods.bitwise_left_shift)
    __ilshift__ = _operator(ArithmeticMethods.bitwise_left_shift_)
    __rshift__ = _operator(ArithmeticMethods.bitwise_right_shift)
    __rrshift__ = _reflected(ArithmeticMethods.bitwise_right_shift)
    __irshift__ = _operator(ArithmeticMethods.bitwise_right_shift_)

    __eq__ = _operator(ArithmeticMethods.eq)  # type: ignore[assignment]
    __ne__ = _operator(ArithmeticMethods.ne)  # type: ignore[assignment]
    __lt__ = _operator(ArithmeticMethods.lt)
    __le__ = _operator(ArithmeticMethods.le)
    __gt__ = _operator(ArithmeticMethods.gt)
    __ge__ = _operator(ArithmeticMethods.ge)

    __neg__ = ArithmeticMethods.neg
    __abs__ = ArithmeticMethods.abs

    def __pos__(self: Any) -> Tensor:
        return arithmetic.positive(self)

    def __invert__(self: Any) -> Tensor:
        if self.dtype.is_differentiable:
            raise TypeError(f"~ is only implemented on integer and Boolean tensors, not on {self.dtype}")
        return comparison.bitwise_not(self)

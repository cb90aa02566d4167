"""Type promotion: the one dtype in which a pointwise operation computes.

Operands rank in three categories: tensors with dimensions, tensors without, and Python numbers. A lower category
counts only if it is of a higher kind (bool, integer, floating, complex) than those above it. A complex one keeps
the precision of a floating one above it.
"""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

from rushlight.backends.interface import Number
from rushlight.core import dtypes
from rushlight.core.checks import as_number, not_a_tensor
from rushlight.core.numbers import convert_number
from rushlight.core.tensor import Tensor
from rushlight.ops import creation

Operand: TypeAlias = Tensor | Number


def result_type(tensor: Operand, other: Operand) -> dtypes.dtype:
    return common_dtype("result_type", tensor, other)


def common_dtype(name: str, *operands: Operand) -> dtypes.dtype:
    categories: tuple[list[dtypes.dtype], ...] = [], [], []
    for operand in operands:
        if isinstance(operand, Tensor):
            categories[operand._spec.ndim == 0].append(operand._spec.dtype)
        else:
            categories[2].append(dtypes.of_number(as_number(name, operand)))
    winners = [functools.reduce(dtypes.promote_types, members) for members in categories if members]
    return functools.reduce(lambda lower, higher: _outrank(higher, lower), reversed(winners))


def _outrank(higher: dtypes.dtype, lower: dtypes.dtype) -> dtypes.dtype:
    if lower.is_complex and higher.is_floating_point:
        return higher.to_complex()
    return lower if lower.kind > higher.kind else higher


def promote(name: str, *operands: Operand, floating: bool = False) -> tuple[Operand, ...]:
    """Convert the operands to their common dtype. With `floating`, the default dtype replaces an integral one."""
    dtype = common_dtype(name, *operands)
    if floating and not dtype.is_differentiable:
        dtype = dtypes.get_default_dtype()
    converted = [convert(name, operand, dtype) for operand in operands]
    if not any(isinstance(operand, Tensor) for operand in converted):
        converted[0] = creation.full((), converted[0], dtype=dtype)
    return tuple(converted)


def promote_pair(name: str, a: Operand, b: Any, floating: bool = False) -> tuple[Operand, ...]:
    """`promote`, with a short cut for the operands that training uses."""
    if isinstance(a, Tensor) and (dtype := a._spec.dtype).is_floating_point:
        if type(b) is float or (isinstance(b, Tensor) and b._spec.dtype is dtype):
            return a, b
        if type(b) is int:
            return a, float(b)
    return promote(name, a, b, floating=floating)


def promote_tensors(name: str, a: Tensor, b: Tensor, floating: bool = False) -> tuple[Operand, ...]:
    """`promote_pair`, for an operation that takes no numbers."""
    return promote_pair(name, as_tensor_operand(name, a), as_tensor_operand(name, b), floating)


def promote_to_tensors(name: str, a: Operand, b: Operand, floating: bool = True) -> list[Tensor]:
    """`promote_pair`, with a tensor of no dimensions in place of a number."""
    pair = promote_pair(name, a, b, floating)
    model = next(operand for operand in pair if isinstance(operand, Tensor))
    return [operand if isinstance(operand, Tensor) else model.new_full((), operand) for operand in pair]


def convert(name: str, operand: Operand, dtype: dtypes.dtype) -> Operand:
    if isinstance(operand, Tensor):
        return operand if operand._spec.dtype is dtype else operand.to(dtype)
    return convert_number(name, operand, dtype)


def as_tensor_operand(name: str, value: object) -> Tensor:
    if not isinstance(value, Tensor):
        raise not_a_tensor(name, value)
    return value


def as_floating(name: str, value: Tensor) -> Tensor:
    """The tensor itself if it is floating-point or complex, and else a copy in the default dtype."""
    if isinstance(value, Tensor) and value._spec.dtype.is_differentiable:
        return value
    return as_tensor_operand(name, value).to(dtypes.get_default_dtype())

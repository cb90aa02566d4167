"""The ways of combining the ranks' tensors, and the dtypes that each takes."""

from __future__ import annotations

import enum
from typing import NamedTuple

from rushlight.core.dtypes import Kind, dtype
from rushlight.tensor import Tensor


class ReduceOp(enum.Enum):
    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR, PREMUL_SUM = range(9)

    def __call__(self, factor: float | Tensor) -> PremulSum:
        if self is not ReduceOp.PREMUL_SUM:
            raise TypeError(f"only ReduceOp.PREMUL_SUM takes a factor, not {self}")
        return PremulSum(factor)

    def __int__(self) -> int:
        return int(self.value)


ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]  # PyTorch has two classes for the same members.


class PremulSum(NamedTuple):
    """A sum, before which each rank multiplies its tensor by its own factor."""

    factor: float | Tensor


BITWISE = ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR


def supports_complex(reduceOp: ReduceOp | PremulSum) -> bool:
    return isinstance(reduceOp, PremulSum) or reduceOp in (ReduceOp.SUM, ReduceOp.AVG, ReduceOp.PREMUL_SUM)


def checked_reduction(name: str, op: ReduceOp | PremulSum, of: dtype, backend: str) -> ReduceOp:
    """What the engine has to do, once any factor has been applied."""
    if not isinstance(op, ReduceOp | PremulSum):
        raise TypeError(f"{name}: op must be a ReduceOp, but got {op!r}")
    if isinstance(op, PremulSum):
        if not of.is_differentiable:
            raise TypeError(f"{name}: ReduceOp.PREMUL_SUM needs a floating-point tensor, but got {of}")
        return ReduceOp.SUM
    if op is ReduceOp.PREMUL_SUM:
        raise ValueError(f"{name}: ReduceOp.PREMUL_SUM needs a factor, as in ReduceOp.PREMUL_SUM(0.5)")
    if of.is_complex and not supports_complex(op):
        raise ValueError(f"{name} does not support {op} on complex tensors")
    if op in BITWISE and backend == "nccl":
        raise ValueError(f"{name}: Cannot use {op} with NCCL")
    if op in BITWISE and of.is_differentiable:
        raise RuntimeError(f"{name}: Cannot use {op} with non-integral dtype {of}")
    if op is ReduceOp.AVG and of.kind <= (Kind.BOOL if backend == "nccl" else Kind.INTEGER):
        raise RuntimeError(f"{name}: the result of {op} can't be cast to the desired output type {of}")
    return op

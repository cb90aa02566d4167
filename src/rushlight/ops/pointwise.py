"""The shape rules that pointwise primitives share.

Their operands are tensors or numbers, already promoted to one dtype. Their kernels allow `out` to be an operand.
"""

from __future__ import annotations

from typing import ClassVar

from rushlight.core import dtypes
from rushlight.core.dtypes import Kind
from rushlight.core.op import Op
from rushlight.core.spec import Spec, broadcast_spec
from rushlight.core.tensor import Tensor

FLOATING = frozenset({Kind.FLOATING})
NUMERIC = frozenset({Kind.INTEGER, Kind.FLOATING})
REAL = frozenset({Kind.BOOL, Kind.INTEGER, Kind.FLOATING})
ARITHMETIC = frozenset({Kind.INTEGER, Kind.FLOATING, Kind.COMPLEX})
INEXACT = frozenset({Kind.FLOATING, Kind.COMPLEX})
INTEGER = frozenset({Kind.INTEGER})
INTEGRAL = frozenset({Kind.BOOL, Kind.INTEGER})


class Pointwise(Op):
    accepts: ClassVar[frozenset[Kind]] = frozenset(Kind)
    result_dtype: ClassVar[dtypes.dtype | None] = None  # None stands for that of the operands.

    def broadcast(self, *operands: object) -> Spec:
        dtype = next(operand.dtype for operand in operands if isinstance(operand, Spec))
        if dtype.kind not in self.accepts:
            wanted = " or ".join(kind.name.lower() for kind in sorted(self.accepts))
            raise NotImplementedError(f"{self.kernel}: not implemented for {dtype}; it needs a {wanted} dtype")
        return broadcast_spec(*operands, dtype=self.result_dtype)


class Unary(Pointwise):
    def infer(self, x: Spec) -> Spec:
        return self.broadcast(x)


class Binary(Pointwise):
    def infer(self, a: Spec | type, b: Spec | type) -> Spec:
        return self.broadcast(a, b)


def zero_gradient(grad: Tensor) -> Tensor:
    """The gradient of a step function."""
    return grad.new_zeros(grad.shape)

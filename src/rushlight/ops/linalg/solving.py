"""Linear systems, inverses and determinants."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from rushlight.core.checks import require_same_dtype, tensor_spec
from rushlight.core.dispatch import apply, apply_many
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec, broadcast_shapes
from rushlight.core.tensor import Tensor
from rushlight.ops.complex import complex
from rushlight.ops.destination import Outs, deliver, deliver_each
from rushlight.ops.linalg.matrices import Grads, column_major, identity, info_for, matrices
from rushlight.ops.precision import autocast_wide


class SolutionAndInfo(NamedTuple):
    result: Tensor
    info: Tensor


class InverseAndInfo(NamedTuple):
    inverse: Tensor
    info: Tensor


class SignAndLog(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class TriangularSolution(NamedTuple):
    solution: Tensor
    cloned_coefficient: Tensor


def _solution(a: Spec, b: Spec) -> Spec:
    return column_major(b, (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]))


@primitive
class Solve(Op):
    check: str | None  # The name under which a singular matrix raises an error. With None, only `info` tells.
    results, node_name = ("x", "info"), "LinalgSolveExBackward0"

    def infer(self, a: Spec, b: Spec) -> tuple[Spec, Spec]:
        return _solution(a, b), info_for(a)

    def flops(self, a: Spec, b: Spec) -> int:
        return (a.numel + 2 * b.numel) * a.shape[-1]

    def backward(self, grad: Tensor, a: Tensor, x: Tensor, needs: tuple[bool, ...]) -> Grads:
        grad_b = apply(_UNCHECKED, a.mT, grad)
        return -grad_b @ x.mT if needs[0] else None, grad_b


@primitive
class SolveTriangular(Op):
    upper: bool
    unit: bool
    node_name = "LinalgSolveTriangularBackward0"

    def infer(self, a: Spec, b: Spec) -> Spec:
        return _solution(a, b)

    def flops(self, a: Spec, b: Spec) -> int:
        return b.numel * a.shape[-1]

    def backward(self, grad: Tensor, a: Tensor, out: Tensor, needs: tuple[bool, ...]) -> Grads:
        grad_b = apply(SolveTriangular(not self.upper, self.unit), a.mT, grad)
        if not needs[0]:
            return None, grad_b
        whole = -grad_b @ out.mT
        return whole.triu(int(self.unit)) if self.upper else whole.tril(-int(self.unit)), grad_b


class Cubic(Op):
    """An operation on one batch of matrices that costs about as much as a few products of them."""

    def flops(self, a: Spec, *others: object) -> int:
        return 8 * a.numel * min(a.shape[-2:])


@primitive
class Det(Cubic):
    node_name = "LinalgDetBackward0"

    def infer(self, a: Spec) -> Spec:
        return a.new(a.shape[:-2])

    def grad_a(self, grad: Tensor, a: Tensor) -> Tensor:
        return grad[..., None, None] * apply(Cofactors(), a)


@primitive
class Cofactors(Cubic):
    """The derivative of the determinant. Unlike `det(a) * inv(a).mT`, it exists for singular matrices too."""

    def infer(self, a: Spec) -> Spec:
        return a.new()

    def grad_a(self, grad: Tensor, a: Tensor, out: Tensor) -> Tensor:
        return apply(_UNCHECKED, a.mT, (grad * out).sum((-2, -1), True) * identity(a, a.shape[-1]) - grad.mT @ out)


@primitive
class Slogdet(Cubic):
    results, differentiable, holomorphic, node_name = ("sign", "log"), None, False, "LinalgSlogdetBackward0"

    def infer(self, a: Spec) -> tuple[Spec, Spec]:
        return a.new(a.shape[:-2]), a.new(a.shape[:-2], a.dtype.to_real())

    def grad_a(self, grad: Grads, a: Tensor, sign: Tensor) -> Tensor:
        grad_sign, grad_log = grad
        scale = sign.real.new_zeros(sign.shape) if grad_log is None else grad_log
        if grad_sign is not None and a.is_complex():
            scale = complex(scale, (grad_sign * sign.conj()).imag)
        return scale[..., None, None] * apply(_UNCHECKED, a.mH, identity(a, a.shape[-1]))


_UNCHECKED = Solve(None)


def require_system(name: str, a: Tensor, b: Tensor, left: bool = True) -> None:
    """Check the operands of `a @ x = b`, or of `x @ a = b` if not `left`."""
    first, second = matrices(name, a, square=True), tensor_spec(name, b)
    require_same_dtype(name, A=first, B=second)
    if second.ndim < 2 or second.shape[-2 if left else -1] != first.shape[-1]:
        equation = "AX = B" if left else "XA = B"
        raise RuntimeError(f"{name}: incompatible shapes of A {first.shape} and B {second.shape} for {equation}")


def is_vector_case(a: Spec, b: Spec) -> bool:
    """Whether `b` stands for one vector for each matrix of `a`."""
    return b.ndim == 1 or b.shape == a.shape[:-1]


def _solve(name: str, a: Tensor, b: Tensor, left: bool, check: bool) -> SolutionAndInfo:
    are_vectors = is_vector_case(tensor_spec(name, a), tensor_spec(name, b))
    b = b.unsqueeze(-1) if are_vectors else b
    require_system(name, a, b, left)
    x, info = apply_many(Solve(name if check else None), *((a, b) if left else (a.mT, b.mT)))
    x = x if left else x.mT
    return SolutionAndInfo(x.squeeze(-1) if are_vectors else x, info)


@autocast_wide
def solve(A: Tensor, B: Tensor, *, left: bool = True, out: Tensor | None = None) -> Tensor:
    return deliver("linalg.solve", _solve("linalg.solve", A, B, left, True).result, out)


def solve_ex(
    A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False, out: Outs = None
) -> SolutionAndInfo:
    return deliver_each("linalg.solve_ex", _solve("linalg.solve_ex", A, B, left, check_errors), out)


def _invert(name: str, a: Tensor, check: bool) -> InverseAndInfo:
    size = matrices(name, a, square=True).shape[-1]
    return InverseAndInfo(*apply_many(Solve(name if check else None), a, identity(a, size)))


@autocast_wide
def inv(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    return deliver("linalg.inv", _invert("linalg.inv", A, True).inverse, out)


@autocast_wide
def inv_ex(A: Tensor, *, check_errors: bool = False, out: Outs = None) -> InverseAndInfo:
    return deliver_each("linalg.inv_ex", _invert("linalg.inv_ex", A, check_errors), out)


def solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False, out: Tensor | None = None
) -> Tensor:
    require_system("linalg.solve_triangular", input, B, left)
    op = SolveTriangular(bool(upper) == bool(left), bool(unitriangular))
    return deliver("linalg.solve_triangular", apply(op, input, B) if left else apply(op, input.mT, B.mT).mT, out)


def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
    *,
    out: Outs = None,
) -> TriangularSolution:
    x = solve_triangular(A.mT if transpose else A, input, upper=upper != transpose, unitriangular=unitriangular)
    coefficients = A.expand(*x.shape[:-2], *A.shape[-2:]).clone()
    return deliver_each("triangular_solve", TriangularSolution(x, coefficients), out)


@autocast_wide
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False, *, out: Tensor | None = None) -> Tensor:
    """Solve `A @ x = input`, where `input2` is the Cholesky factor of `A`."""
    require_system("cholesky_solve", input2, input)
    lower = input2.mH if upper else input2
    halfway = solve_triangular(lower, input, upper=False)
    return deliver("cholesky_solve", solve_triangular(lower.mH, halfway, upper=True), out)


@autocast_wide
def cholesky_inverse(input: Tensor, upper: bool = False, *, out: Tensor | None = None) -> Tensor:
    size = matrices("cholesky_inverse", input, square=True).shape[-1]
    return deliver("cholesky_inverse", cholesky_solve(identity(input, size), input, upper), out)


@autocast_wide
def tensorinv(input: Tensor, ind: int = 2, *, out: Tensor | None = None) -> Tensor:
    shape = tensor_spec("linalg.tensorinv", input).shape
    size = math.prod(shape[:ind])
    if ind <= 0 or size != math.prod(shape[ind:]):
        raise RuntimeError(f"linalg.tensorinv: a positive ind must cut shape {shape} into equal sizes, but is {ind}")
    return deliver("linalg.tensorinv", inv(input.reshape(size, size)).reshape(shape[ind:] + shape[:ind]), out)


@autocast_wide
def tensorsolve(
    input: Tensor, other: Tensor, dims: Sequence[int] | None = None, *, out: Tensor | None = None
) -> Tensor:
    a, b = tensor_spec("linalg.tensorsolve", input), tensor_spec("linalg.tensorsolve", other)
    moved = input.movedim(dims, tuple(range(-len(dims), 0))) if dims else input
    shape = moved.shape[b.ndim :]
    if math.prod(shape) ** 2 != a.numel:
        raise RuntimeError(f"linalg.tensorsolve: shapes {a.shape} and {b.shape} do not make a square system")
    x = solve(moved.reshape(shape.numel(), shape.numel()), other.flatten())
    return deliver("linalg.tensorsolve", x.reshape(shape), out)


def det(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    matrices("linalg.det", A, square=True)
    return deliver("linalg.det", apply(Det(), A), out)


def slogdet(A: Tensor, *, out: Outs = None) -> SignAndLog:
    matrices("linalg.slogdet", A, square=True)
    return deliver_each("linalg.slogdet", SignAndLog(*apply_many(Slogdet(), A)), out)


def logdet(input: Tensor) -> Tensor:
    sign, log = slogdet(input)
    return complex(log, sign.angle()) if input.is_complex() else log.masked_fill(sign < 0, math.nan)

"""Factorisations into triangular matrices: Cholesky, QR and LU."""

from __future__ import annotations

from typing import Any, NamedTuple

from rushlight.core import dtypes
from rushlight.core.checks import require_same_dtype, tensor_spec
from rushlight.core.dispatch import apply, apply_many
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.destination import Outs, deliver, deliver_each
from rushlight.ops.joining import cat
from rushlight.ops.linalg.matrices import Grads, column_major, identity, info_for, matrices
from rushlight.ops.linalg.solving import Cubic, require_system, solve_triangular
from rushlight.ops.precision import autocast_wide


class FactorAndInfo(NamedTuple):
    L: Tensor
    info: Tensor


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


class Reflectors(NamedTuple):
    a: Tensor
    tau: Tensor


class PackedLU(NamedTuple):
    LU: Tensor
    pivots: Tensor


class PackedLUAndInfo(NamedTuple):
    LU: Tensor
    pivots: Tensor
    info: Tensor


class PLU(NamedTuple):
    P: Tensor
    L: Tensor
    U: Tensor


def _lower_half(a: Tensor) -> Tensor:
    """The lower triangle, with half of the diagonal."""
    return (a.tril() + a.tril(-1)) * 0.5


@primitive
class Cholesky(Cubic):
    check: str | None
    results, holomorphic, node_name = ("lower", "info"), False, "LinalgCholeskyExBackward0"

    def infer(self, a: Spec) -> tuple[Spec, Spec]:
        return column_major(a, a.shape), info_for(a)

    def grad_a(self, grad: Tensor, lower: Tensor) -> Tensor:
        half = _lower_half(lower.mH @ grad)
        halfway = solve_triangular(lower.mH, (half + half.mH) * 0.5, upper=True)
        return solve_triangular(lower, halfway, upper=False, left=False)


@primitive
class Qr(Cubic):
    mode: str
    results, differentiable, holomorphic, node_name = ("q", "r"), None, False, "LinalgQrBackward0"

    def infer(self, a: Spec) -> tuple[Spec, Spec]:
        *batch, rows, columns = a.shape
        inner = rows if self.mode == "complete" else min(rows, columns)
        q = a.new((0,)) if self.mode == "r" else column_major(a, (*batch, rows, inner))
        return q, column_major(a, (*batch, inner, columns))

    def grad_a(self, grad: Grads, q: Tensor, r: Tensor) -> Tensor:
        rank, columns = r.shape[-2:]
        if self.mode == "r" or rank > columns:
            raise RuntimeError(f"linalg.qr: mode={self.mode!r} has no derivative here. Use mode='reduced'")
        grad_q, grad_r = (x.new_zeros(x.shape) if g is None else g for g, x in zip(grad, (q, r), strict=True))
        mixed = r @ grad_r.mH - grad_q.mH @ q
        if rank == columns:
            half = _lower_half(mixed)
            return solve_triangular(r.mH, grad_q + q @ (half + half.mH), upper=False, left=False)
        # The leading square decides Q; the other columns of R are just Q.mH @ A.
        square = solve_triangular(r[..., :rank].mH, q @ _lower_half(mixed - mixed.mH), upper=False, left=False)
        return q @ grad_r + cat([square, r.new_zeros(r[..., rank:].shape)], -1)


@primitive
class Geqrf(Cubic):
    results = ("reflectors", "scales")

    def infer(self, a: Spec) -> tuple[Spec, Spec]:
        return column_major(a, a.shape), a.new((*a.shape[:-2], min(a.shape[-2:])))

    def grad_a(self, grad: Tensor) -> Tensor:
        raise NotImplementedError("the derivative for 'geqrf' is not implemented. Use linalg.qr")


@primitive
class LuFactor(Cubic):
    pivot: bool
    check: str | None
    results, node_name = ("packed", "pivots", "info"), "LinalgLuFactorExBackward0"

    def infer(self, a: Spec) -> tuple[Spec, ...]:
        return column_major(a, a.shape), a.new((*a.shape[:-2], min(a.shape[-2:])), dtypes.int32), info_for(a)

    def grad_a(self, grad: Tensor, packed: Tensor, pivots: Tensor) -> Tensor:
        order, lower, upper = lu_unpack(packed, pivots)
        rank = pivots.shape[-1]
        lower, below, upper, beside = lower[..., :rank, :], lower[..., rank:, :], upper[..., :rank], upper[..., rank:]
        # What lies outside the leading square is a triangular solve by that square's factors.
        grad_beside = solve_triangular(lower.mT, grad[..., :rank, rank:], upper=True)
        grad_below = solve_triangular(upper.mT, grad[..., rank:, :rank], upper=False, left=False)
        grad_lower = (grad[..., :rank, :rank] - grad_beside @ beside.mT).tril(-1)
        grad_upper = (grad[..., :rank, :rank] - below.mT @ grad_below).triu()
        inner = solve_triangular(
            lower.mT, (lower.mT @ grad_lower).tril(-1) + (grad_upper @ upper.mT).triu(), upper=True
        )
        square = solve_triangular(upper.mT, inner, upper=False, left=False)
        return order @ (cat([square, grad_below], -2) if below.shape[-2] else cat([square, grad_beside], -1))


@primitive
class PermutationMatrix(Op):
    """The matrix of the row swaps that LAPACK's `pivots` list."""

    size: int
    dtype: dtypes.dtype

    def parameters(self) -> dict[str, Any]:
        return {}

    def infer(self, pivots: Spec) -> Spec:
        return pivots.new((*pivots.shape[:-1], self.size, self.size), self.dtype)


def _cholesky(name: str, a: Tensor, upper: bool, check: bool) -> FactorAndInfo:
    matrices(name, a, square=True)
    lower, info = apply_many(Cholesky(name if check else None), a.mH if upper else a)
    return FactorAndInfo(lower.mH if upper else lower, info)


@autocast_wide
def cholesky(input: Tensor, upper: bool = False, *, out: Tensor | None = None) -> Tensor:
    return deliver("linalg.cholesky", _cholesky("linalg.cholesky", input, upper, True).L, out)


@autocast_wide
def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False, out: Outs = None) -> FactorAndInfo:
    return deliver_each("linalg.cholesky_ex", _cholesky("linalg.cholesky_ex", input, upper, check_errors), out)


@autocast_wide
def qr(A: Tensor, mode: str = "reduced", *, out: Outs = None) -> QR:
    matrices("linalg.qr", A)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"linalg.qr: mode must be 'reduced', 'complete' or 'r', but is {mode!r}")
    return deliver_each("linalg.qr", QR(*apply_many(Qr(mode), A)), out)


def legacy_qr(input: Tensor, some: bool = True, *, out: Outs = None) -> QR:
    return qr(input, "reduced" if some else "complete", out=out)


def geqrf(input: Tensor, *, out: Outs = None) -> Reflectors:
    matrices("geqrf", input)
    return deliver_each("geqrf", Reflectors(*apply_many(Geqrf(), input)), out)


def _reflect(name: str, reflectors: Tensor, tau: Tensor, x: Tensor, adjoint: bool = False) -> Tensor:
    """Multiply `x` by the product of the Householder reflections that `geqrf` packs, or by its adjoint."""
    a, scales = matrices(name, reflectors), tensor_spec(name, tau)
    require_same_dtype(name, input=a, tau=scales, other=x._spec)
    if not scales.ndim or scales.shape[:-1] != a.shape[:-2] or scales.shape[-1] > min(a.shape[-2:]):
        raise RuntimeError(f"{name}: tau of shape {scales.shape} does not fit reflectors of shape {a.shape}")
    count = scales.shape[-1]
    vectors = reflectors[..., :count].tril(-1) + identity(x, a.shape[-2], count)
    # The product is I - V @ inv(T) @ diag(tau) @ V.mH, for this unit triangle T.
    triangle = tau.unsqueeze(-1) * (vectors.mH @ vectors)
    weighted = solve_triangular(triangle, tau.unsqueeze(-1) * vectors.mH, upper=True, unitriangular=True)
    return x - (weighted.mH @ (vectors.mH @ x) if adjoint else vectors @ (weighted @ x))


@autocast_wide
def householder_product(input: Tensor, tau: Tensor, *, out: Tensor | None = None) -> Tensor:
    name = "linalg.householder_product"
    rows, columns = matrices(name, input).shape[-2:]
    if rows < columns:
        raise RuntimeError(f"{name}: the input needs at least as many rows as columns, but has {rows} and {columns}")
    return deliver(name, _reflect(name, input, tau, identity(input, rows, columns)), out)


def ormqr(
    input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False, *, out: Any = None
) -> Tensor:
    """Multiply `input3` by the Q that `geqrf` gave as `input` and `input2`."""
    matrices("ormqr", input3)
    product = _reflect("ormqr", input, input2, input3 if left else input3.mH, transpose == left)
    return deliver("ormqr", product if left else product.mH, out)


def _lu_factor(name: str, a: Tensor, pivot: bool, check: bool) -> PackedLUAndInfo:
    matrices(name, a)
    return PackedLUAndInfo(*apply_many(LuFactor(bool(pivot), name if check else None), a))


def lu_factor(A: Tensor, *, pivot: bool = True, out: Outs = None) -> PackedLU:
    return deliver_each("linalg.lu_factor", PackedLU(*_lu_factor("linalg.lu_factor", A, pivot, True)[:2]), out)


def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False, out: Outs = None) -> PackedLUAndInfo:
    return deliver_each("linalg.lu_factor_ex", _lu_factor("linalg.lu_factor_ex", A, pivot, check_errors), out)


def legacy_lu(A: Tensor, pivot: bool = True, get_infos: bool = False, out: Outs = None) -> tuple[Tensor, ...]:
    return deliver_each("lu", _lu_factor("lu", A, pivot, False)[: 3 if get_infos else 2], out)


def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True, *, out: Outs = None
) -> PLU:
    *batch, rows, columns = matrices("lu_unpack", LU_data).shape
    rank = min(rows, columns)
    order, lower, upper = (LU_data.new_empty(0) for _ in PLU._fields)
    if unpack_pivots:
        pivots = tensor_spec("lu_unpack", LU_pivots)
        if pivots.dtype is not dtypes.int32 or pivots.shape != (*batch, rank):
            raise RuntimeError(
                f"lu_unpack: expected int32 pivots of shape {(*batch, rank)}, but got {pivots.dtype} and {pivots.shape}"
            )
        order = apply(PermutationMatrix(rows, LU_data.dtype), LU_pivots)
    if unpack_data:
        lower, upper = LU_data[..., :rank].tril(-1) + identity(LU_data, rows, rank), LU_data[..., :rank, :].triu()
    return deliver_each("lu_unpack", PLU(order, lower, upper), out)


def lu(A: Tensor, *, pivot: bool = True, out: Outs = None) -> PLU:
    packed, pivots, _ = _lu_factor("linalg.lu", A, pivot, False)
    return lu_unpack(packed, pivots, unpack_pivots=pivot, out=out)


def lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False, out: Tensor | None = None
) -> Tensor:
    require_system("linalg.lu_solve", LU, B, left)
    order, x = lu_unpack(LU, pivots, unpack_data=False).P, B if left else B.mH
    if adjoint == left:
        x = order @ solve_triangular(LU.mH, solve_triangular(LU.mH, x, upper=False), upper=True, unitriangular=True)
    else:
        x = solve_triangular(LU, solve_triangular(LU, order.mT @ x, upper=False, unitriangular=True), upper=True)
    return deliver("linalg.lu_solve", x if left else x.mH, out)


def legacy_lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor, *, out: Tensor | None = None) -> Tensor:
    return lu_solve(LU_data, LU_pivots, input, out=out)

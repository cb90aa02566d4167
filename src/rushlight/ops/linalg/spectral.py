"""Singular values and eigenvalues, and what is computed from them."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from rushlight.core import dtypes
from rushlight.core.checks import require_same_dtype, tensor_spec
from rushlight.core.dispatch import apply, apply_many
from rushlight.core.modes import is_grad_enabled
from rushlight.core.op import primitive
from rushlight.core.spec import Spec, broadcast_shapes
from rushlight.core.tensor import Tensor
from rushlight.ops.destination import Outs, deliver, deliver_each
from rushlight.ops.diagonals import diag_embed
from rushlight.ops.linalg.matrices import Grads, column_major, diagonal, identity, matrices
from rushlight.ops.linalg.solving import Cubic, is_vector_case, solve_ex
from rushlight.ops.precision import autocast_wide

Tolerance: TypeAlias = Tensor | float | None
_DRIVERS = "gels", "gelsy", "gelsd", "gelss"


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class LegacySVD(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


class Eigen(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _over_gaps(numerator: Tensor, values: Tensor) -> Tensor:
    """Divide element (i, j) by `values[j] - values[i]`, and clear the diagonal."""
    same = identity(values, values.shape[-1]).to(dtypes.bool)
    gaps = (values.unsqueeze(-2) - values.unsqueeze(-1)).masked_fill(same, 1)
    return (numerator / gaps).masked_fill(same, 0)


@primitive
class Svd(Cubic):
    full: bool
    results, differentiable, holomorphic, node_name = ("u", "s", "vh"), None, False, "LinalgSvdBackward0"

    def infer(self, a: Spec) -> tuple[Spec, ...]:
        *batch, rows, columns = a.shape
        rank = min(rows, columns)
        u = column_major(a, (*batch, rows, rows if self.full else rank))
        vh = column_major(a, (*batch, columns if self.full else rank, columns))
        return u, a.new((*batch, rank), a.dtype.to_real()), vh

    def grad_a(self, grad: Grads, u: Tensor, s: Tensor, vh: Tensor) -> Tensor:
        (grad_u, grad_s, grad_vh), rank = grad, s.shape[-1]
        u, vh = u[..., :rank], vh[..., :rank, :]  # Any further vectors are arbitrary, and get no gradient.
        total = (u * (s.new_zeros(s.shape) if grad_s is None else grad_s).unsqueeze(-2)) @ vh
        if grad_u is not None:
            total = total + self._through_vectors(grad_u[..., :rank], u, s) @ vh
        if grad_vh is not None:
            total = total + u @ self._through_vectors(grad_vh[..., :rank, :].mH, vh.mH, s).mH
        return total

    @staticmethod
    def _through_vectors(grad: Tensor, vectors: Tensor, s: Tensor) -> Tensor:
        inside = vectors.mH @ grad
        skew = inside - inside.mH
        rotation = _over_gaps(skew, s * s) * s.unsqueeze(-2)
        if vectors.is_complex():  # The two sides share a phase, and each answers for half of it.
            rotation = rotation + diag_embed(diagonal(skew) / (4 * s))
        if vectors.shape[-2] == s.shape[-1]:
            return vectors @ rotation
        return vectors @ rotation + (grad - vectors @ inside) / s.unsqueeze(-2)


@primitive
class Eigh(Cubic):
    triangle: str
    results, differentiable, holomorphic, node_name = ("values", "vectors"), None, False, "LinalgEighBackward0"

    def infer(self, a: Spec) -> tuple[Spec, Spec]:
        return a.new(a.shape[:-1], a.dtype.to_real()), column_major(a, a.shape)

    def grad_a(self, grad: Grads, values: Tensor, vectors: Tensor) -> Tensor:
        scaled = vectors * (values.new_zeros(values.shape) if grad[0] is None else grad[0]).unsqueeze(-2)
        if grad[1] is not None:
            inside = vectors.mH @ grad[1]
            scaled = scaled + vectors @ _over_gaps((inside - inside.mH) * 0.5, values)
        return scaled @ vectors.mH


@primitive
class Eig(Cubic):
    results, differentiable, holomorphic, node_name = ("values", "vectors"), None, False, "LinalgEigBackward0"

    def infer(self, a: Spec) -> tuple[Spec, Spec]:
        return a.new(a.shape[:-1], a.dtype.to_complex()), column_major(a, a.shape, a.dtype.to_complex())

    def grad_a(self, grad: Grads, values: Tensor, vectors: Tensor, a_spec: Spec) -> Tensor:
        inner = diag_embed(values.new_zeros(values.shape) if grad[0] is None else grad[0])
        if grad[1] is not None:
            inside = vectors.mH @ grad[1]
            lengthwise = vectors.mH @ (vectors * diagonal(inside).real.unsqueeze(-2))  # The vectors stay of norm 1.
            inner = inner + _over_gaps(inside - lengthwise, values.conj())
        total = solve_ex(vectors.mH, inner @ vectors.mH).result
        return total if a_spec.dtype.is_complex else total.real


@primitive
class Spectrum(Cubic):
    """The values of a decomposition without its vectors, which only a gradient would need."""

    routine: str

    def infer(self, a: Spec) -> Spec:
        dtype = a.dtype.to_complex() if self.routine == "eigvals" else a.dtype.to_real()
        return a.new((*a.shape[:-2], min(a.shape[-2:])), dtype)


@primitive
class Pinv(Cubic):
    """A primitive because the gradient of an SVD is infinite where singular values repeat, and this one is not."""

    hermitian: bool
    holomorphic, node_name = False, "LinalgPinvBackward0"

    def infer(self, a: Spec, atol: Spec, rtol: Spec) -> Spec:
        if broadcast_shapes(a.shape[:-2], atol.shape, rtol.shape) != a.shape[:-2]:
            raise RuntimeError(f"linalg.pinv: tolerances of shapes {atol.shape}, {rtol.shape} do not fit {a.shape}")
        return a.new((*a.shape[:-2], a.shape[-1], a.shape[-2]))

    def grad_a(self, grad: Tensor, a: Tensor, out: Tensor) -> Tensor:
        if a.shape[-2] > a.shape[-1]:  # So that each square product is of the smaller size.
            return self.grad_a(grad.mH, a.mH, out.mH).mH
        left, right = (grad.mH @ out) @ out.mH, (out.mH @ out) @ grad.mH
        return left - (a @ out) @ left + right - (right @ out) @ a - (out.mH @ grad) @ out.mH


def _is_tracked(a: Tensor) -> bool:
    return is_grad_enabled() and a.requires_grad


def _check_svd(name: str, a: Tensor, driver: str | None) -> None:
    matrices(name, a)
    if driver is not None:
        raise RuntimeError(f"{name}: driver={driver!r} chooses among cuSOLVER's methods, and is not supported")


@autocast_wide
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None, out: Outs = None) -> SVD:
    _check_svd("linalg.svd", A, driver)
    return deliver_each("linalg.svd", SVD(*apply_many(Svd(bool(full_matrices)), A)), out)


@autocast_wide
def svdvals(A: Tensor, *, driver: str | None = None, out: Tensor | None = None) -> Tensor:
    _check_svd("linalg.svdvals", A, driver)
    return deliver("linalg.svdvals", svd(A, False).S if _is_tracked(A) else apply(Spectrum("svdvals"), A), out)


@autocast_wide
def legacy_svd(input: Tensor, some: bool = True, compute_uv: bool = True, *, out: Outs = None) -> LegacySVD:
    *batch, rows, columns = matrices("svd", input).shape
    if compute_uv:
        u, s, vh = svd(input, not some)
    else:
        u, s, vh = input.new_zeros(*batch, rows, rows), svdvals(input), input.new_zeros(*batch, columns, columns)
    return deliver_each("svd", LegacySVD(u, s, vh.mH), out)


def _triangle(name: str, a: Tensor, uplo: str) -> str:
    matrices(name, a, square=True)
    if uplo not in ("L", "U", "l", "u"):
        raise RuntimeError(f"{name}: expected UPLO to be 'L' or 'U', but got {uplo!r}")
    return uplo.upper()


@autocast_wide
def eigh(input: Tensor, UPLO: str = "L", *, out: Outs = None) -> Eigen:
    return deliver_each("linalg.eigh", Eigen(*apply_many(Eigh(_triangle("linalg.eigh", input, UPLO)), input)), out)


@autocast_wide
def eigvalsh(input: Tensor, UPLO: str = "L", *, out: Tensor | None = None) -> Tensor:
    lower = input if _triangle("linalg.eigvalsh", input, UPLO) == "L" else input.mH
    values = eigh(lower).eigenvalues if _is_tracked(input) else apply(Spectrum("eigvalsh"), lower.tril())
    return deliver("linalg.eigvalsh", values, out)


@autocast_wide
def eig(input: Tensor, *, out: Outs = None) -> Eigen:
    matrices("linalg.eig", input, square=True)
    return deliver_each("linalg.eig", Eigen(*apply_many(Eig(), input)), out)


@autocast_wide
def eigvals(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    matrices("linalg.eigvals", input, square=True)
    values = eig(input).eigenvalues if _is_tracked(input) else apply(Spectrum("eigvals"), input)
    return deliver("linalg.eigvals", values, out)


def _tolerances(a: Tensor, atol: Tolerance, rtol: Tolerance) -> tuple[Tensor, Tensor]:
    """Singular values count above `max(atol, rtol * the largest)`. A positive `atol` turns off the default `rtol`."""

    def as_tensor(value: Tensor | float) -> Tensor:
        return value.detach() if isinstance(value, Tensor) else a.new_full((), value, dtype=dtypes.float64)

    absolute = as_tensor(0.0 if atol is None else atol)
    if rtol is None:
        rtol = (absolute <= 0).to(dtypes.float64) * (dtypes.finfo(a.dtype).eps * max(a.shape[-2:]))
    return absolute, as_tensor(rtol)


@autocast_wide
def pinv(
    input: Tensor,
    rcond: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
    out: Tensor | None = None,
) -> Tensor:
    matrices("linalg.pinv", input, square=hermitian)
    if rcond is not None and (atol is not None or rtol is not None):
        raise TypeError("linalg.pinv: takes either rcond, or atol and rtol")
    tolerances = _tolerances(input, atol, rtol if rcond is None else rcond)
    return deliver("linalg.pinv", apply(Pinv(bool(hermitian)), input, *tolerances), out)


@autocast_wide
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    return pinv(input, rcond)


@autocast_wide
def matrix_rank(
    input: Tensor,
    tol: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
    out: Tensor | None = None,
) -> Tensor:
    matrices("linalg.matrix_rank", input, square=hermitian)
    if tol is not None and (atol is not None or rtol is not None):
        raise TypeError("linalg.matrix_rank: takes either tol, or atol and rtol")
    absolute, relative = _tolerances(input, atol, rtol) if tol is None else _tolerances(input, tol, 0.0)
    sizes = eigvalsh(input.detach()).abs() if hermitian else svdvals(input.detach())
    largest = sizes.amax(-1, keepdim=True) if sizes.shape[-1] else sizes
    counts = (sizes > absolute.unsqueeze(-1)) & (sizes > relative.unsqueeze(-1) * largest)
    return deliver("linalg.matrix_rank", counts.sum(-1), out)


@autocast_wide
def lstsq(
    input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None, out: Outs = None
) -> LeastSquares:
    """Every driver solves by the SVD. The driver decides only which of the other results are filled in."""
    name, driver = "linalg.lstsq", (driver or "gelsy").lower()
    a, given = matrices(name, input), tensor_spec(name, b)
    require_same_dtype(name, input=a, other=given)
    if driver not in _DRIVERS:
        raise RuntimeError(f"{name}: driver must be one of {_DRIVERS}, but is {driver!r}")
    are_vectors = is_vector_case(a, given)
    targets = b.unsqueeze(-1) if are_vectors else b
    if a.ndim - given.ndim not in (0, 1) or targets.shape[-2] != a.shape[-2]:
        raise RuntimeError(f"{name}: input of shape {a.shape} and other of shape {given.shape} do not make a system")

    rtol = 0.0 if driver == "gels" else dtypes.finfo(a.dtype).eps / 2 if rcond is not None and rcond < 0 else rcond
    x = pinv(input, rtol=rtol) @ targets
    residuals, singular_values = x[..., :0].real.flatten().clone(), input.new_empty(0, dtype=a.dtype.to_real())
    rank, batch = input.new_empty(0, dtype=dtypes.int64), x.shape[:-2]
    if driver != "gels":
        rank = matrix_rank(input, rtol=rtol).expand(batch).contiguous()
    if driver in ("gelsd", "gelss"):
        singular_values = svdvals(input.detach()).expand(*batch, -1).contiguous()
    if a.shape[-2] > a.shape[-1] and driver != "gelsy" and (rank == a.shape[-1]).all():
        residuals = (input @ x - targets).abs().square().sum(-2)
    return deliver_each(name, LeastSquares(x.squeeze(-1) if are_vectors else x, residuals, rank, singular_values), out)

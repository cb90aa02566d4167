"""Randomised approximations of the leading singular vectors, after Halko, Martinsson and Tropp (2009)."""

from __future__ import annotations

from rushlight.core.tensor import Tensor
from rushlight.ops.linalg.factoring import qr
from rushlight.ops.linalg.matrices import matrices
from rushlight.ops.linalg.spectral import svd

_DEFAULT_RANK = 6


def svd_lowrank(
    A: Tensor, q: int | None = _DEFAULT_RANK, niter: int | None = 2, M: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """`U, S, V` of rank `q`, such that `A - M` is near `U @ diag(S) @ V.mH`."""
    rows, columns = matrices("svd_lowrank", A).shape[-2:]
    a = A if M is None else A - M
    if rows < columns:
        v, s, u = svd_lowrank(a.mH, q, niter)
        return u, s, v
    basis = qr(a @ a.new_empty(columns, _DEFAULT_RANK if q is None else q).normal_()).Q
    for _ in range(2 if niter is None else niter):
        basis = qr(a @ qr(a.mH @ basis).Q).Q
    u, s, vh = svd(basis.mH @ a, full_matrices=False)
    return basis @ u, s, vh.mH


def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> tuple[Tensor, Tensor, Tensor]:
    """`svd_lowrank` of the rows about their mean, so that `V` holds the principal directions."""
    most = min(matrices("pca_lowrank", A).shape[-2:])
    q = min(_DEFAULT_RANK, most) if q is None else q
    if not 0 <= q <= most or niter < 0:
        raise ValueError(f"pca_lowrank: needs 0 <= q <= {most} and niter >= 0, but got q={q} and niter={niter}")
    return svd_lowrank(A, q, niter, A.mean(-2, keepdim=True) if center else None)

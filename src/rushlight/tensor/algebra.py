"""`Tensor`'s methods for linear algebra and complex numbers."""

from __future__ import annotations

from rushlight.core.tensor import Tensor
from rushlight.ops import complex, contraction, product, spectrogram, vectors
from rushlight.ops.linalg import factoring, functions, solving, spectral


class AlgebraMethods:
    __slots__ = ()

    addbmm = product.addbmm
    addbmm_ = product.addbmm_
    addmm = product.addmm
    addmm_ = product.addmm_
    addmv = product.addmv
    addmv_ = product.addmv_
    addr = product.addr
    addr_ = product.addr_
    baddbmm = product.baddbmm
    baddbmm_ = product.baddbmm_
    bmm = product.bmm
    dot = product.dot
    matmul = product.matmul
    mm = product.mm
    mv = product.mv
    ger = product.outer
    outer = product.outer
    inner = contraction.inner
    cross = vectors.cross
    kron = vectors.kron
    trace = vectors.trace
    vdot = vectors.vdot

    cholesky = factoring.cholesky
    geqrf = factoring.geqrf
    lu = factoring.legacy_lu
    lu_solve = factoring.legacy_lu_solve
    orgqr = factoring.householder_product
    ormqr = factoring.ormqr
    qr = factoring.legacy_qr
    matrix_exp = functions.matrix_exp
    matrix_power = functions.matrix_power
    cholesky_inverse = solving.cholesky_inverse
    cholesky_solve = solving.cholesky_solve
    det = solving.det
    inverse = solving.inv
    logdet = solving.logdet
    slogdet = solving.slogdet
    triangular_solve = solving.triangular_solve
    pinverse = spectral.pinverse
    svd = spectral.legacy_svd

    istft = spectrogram.istft
    stft = spectrogram.stft

    adjoint = complex.adjoint
    angle = complex.angle
    conj = complex.conj
    conj_physical = complex.conj_physical
    conj_physical_ = complex.conj_physical_
    is_conj = is_neg = complex.is_conj
    resolve_conj = resolve_neg = complex.resolve_conj

    @property
    def real(self: Tensor) -> Tensor:  # type: ignore[misc]
        return complex.real(self)

    @real.setter
    def real(self: Tensor, value: Tensor | float) -> None:  # type: ignore[misc]
        complex.real(self).copy_(value)

    @property
    def imag(self: Tensor) -> Tensor:  # type: ignore[misc]
        return complex.imag(self)

    @imag.setter
    def imag(self: Tensor, value: Tensor | float) -> None:  # type: ignore[misc]
        complex.imag(self).copy_(value)

    @property
    def H(self: Tensor) -> Tensor:  # type: ignore[misc]
        return complex.matrix_adjoint(self)

    @property
    def mH(self: Tensor) -> Tensor:  # type: ignore[misc]
        return complex.adjoint(self)

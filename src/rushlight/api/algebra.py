"""Products, linear algebra, Fourier transforms and complex numbers."""

from rushlight.ops.complex import (
    adjoint as adjoint,
    angle as angle,
    complex as complex,
    conj as conj,
    conj_physical as conj_physical,
    conj_physical_ as conj_physical_,
    imag as imag,
    is_conj as is_conj,
    polar as polar,
    real as real,
    resolve_conj as resolve_conj,
    view_as_complex as view_as_complex,
    view_as_real as view_as_real,
)
from rushlight.ops.contraction import (
    chain_matmul as chain_matmul,
    einsum as einsum,
    inner as inner,
    tensordot as tensordot,
)
from rushlight.ops.distances import cdist as cdist
from rushlight.ops.linalg import factoring as _factoring, solving as _solving, spectral as _spectral
from rushlight.ops.linalg.factoring import (
    cholesky as cholesky,
    geqrf as geqrf,
    lu_unpack as lu_unpack,
    ormqr as ormqr,
)
from rushlight.ops.linalg.functions import (
    matrix_exp as matrix_exp,
    matrix_power as matrix_power,
)
from rushlight.ops.linalg.low_rank import pca_lowrank as pca_lowrank, svd_lowrank as svd_lowrank
from rushlight.ops.linalg.solving import (
    cholesky_inverse as cholesky_inverse,
    cholesky_solve as cholesky_solve,
    det as det,
    logdet as logdet,
    slogdet as slogdet,
    triangular_solve as triangular_solve,
)
from rushlight.ops.linalg.spectral import (
    pinverse as pinverse,
)
from rushlight.ops.product import (
    addbmm as addbmm,
    addmm as addmm,
    addmv as addmv,
    addmv_ as addmv_,
    addr as addr,
    baddbmm as baddbmm,
    bmm as bmm,
    dot as dot,
    matmul as matmul,
    mm as mm,
    mv as mv,
    outer as outer,
)
from rushlight.ops.spectrogram import istft as istft, stft as stft
from rushlight.ops.tapers import (
    bartlett_window as bartlett_window,
    blackman_window as blackman_window,
    hamming_window as hamming_window,
    hann_window as hann_window,
    kaiser_window as kaiser_window,
)
from rushlight.ops.variates import binomial as binomial
from rushlight.ops.vectors import (
    cross as cross,
    kron as kron,
    trace as trace,
    vander as vander,
    vdot as vdot,
)

ger = outer
inverse = _solving.inv
is_neg, resolve_neg = is_conj, resolve_conj
lu, lu_solve, qr = _factoring.legacy_lu, _factoring.legacy_lu_solve, _factoring.legacy_qr
orgqr = _factoring.householder_product
svd = _spectral.legacy_svd

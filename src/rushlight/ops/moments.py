"""Statistics composed from reductions: sums that skip NaNs, pairs of moments, covariance, and capped norms."""

from __future__ import annotations

import warnings

from rushlight.core import dtypes
from rushlight.core.checks import as_int, as_number, wrap_dim
from rushlight.core.tensor import Tensor
from rushlight.ops.destination import deliver
from rushlight.ops.precision import cuda_as_given, cuda_wide
from rushlight.ops.promotion import as_tensor_operand
from rushlight.ops.reduction import Dims, mean, norm, std, sum, var
from rushlight.ops.spellings import numpy_spellings


@numpy_spellings
@cuda_as_given
def nansum(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    return sum(as_tensor_operand("nansum", input).where(input == input, False), dim, keepdim, dtype=dtype, out=out)


@numpy_spellings
@cuda_as_given
def nanmean(
    input: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: dtypes.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    for each in (as_tensor_operand("nanmean", input).dtype, dtypes.parse(dtype or input.dtype)):
        if not each.is_differentiable:
            raise NotImplementedError(f"nanmean: expected a floating point or complex dtype, but got {each}")
    return deliver("nanmean", nansum(input, dim, keepdim, dtype=dtype) / sum(input == input, dim, keepdim), out)


@numpy_spellings
def var_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    spread = var(input, dim, unbiased, keepdim, correction=correction)
    return spread, mean(input, None if isinstance(dim, bool) else dim, keepdim)


@numpy_spellings
def std_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    spread = std(input, dim, unbiased, keepdim, correction=correction)
    return spread, mean(input, None if isinstance(dim, bool) else dim, keepdim)


@cuda_wide
def renorm(input: Tensor, p: float, dim: int, maxnorm: float, *, out: Tensor | None = None) -> Tensor:
    if not (as_number("renorm", p) > 0 and as_number("renorm", maxnorm) >= 0):
        raise RuntimeError(f"renorm: expected a positive p and a maxnorm of at least 0, but got {p} and {maxnorm}")
    if as_tensor_operand("renorm", input).ndim < 2:
        raise RuntimeError(f"renorm: input needs at least 2 dimensions, got {input.ndim} dimensions")
    dim = wrap_dim("renorm", dim, input.ndim)
    lengths = norm(input, p, [other for other in range(input.ndim) if other != dim], keepdim=True)
    too_long = lengths > maxnorm
    factors = (maxnorm / (lengths.where(too_long, 1) + 1e-7)).where(too_long, 1)
    return deliver("renorm", (input * factors).contiguous(), out)


def _check_weights(name: str, weights: Tensor, kind: dtypes.Kind, observations: int) -> None:
    if as_tensor_operand("cov", weights).ndim > 1 or weights.numel() != observations:
        raise RuntimeError(
            f"cov: expected {name} to be a vector with one element for each of {observations} observations, "
            f"but it has shape {tuple(weights.shape)}"
        )
    if weights.dtype.kind is not kind:
        raise RuntimeError(f"cov: expected {name} to have a dtype of {kind.name.lower()} kind, not {weights.dtype}")
    if (weights < 0).any():
        raise RuntimeError(f"cov: {name} cannot be negative")


def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    if as_tensor_operand("cov", input).ndim > 2:
        raise RuntimeError(f"cov: expected input to have two or fewer dimensions, but it has {input.ndim}")
    if input.dtype is dtypes.bool:
        raise RuntimeError("cov: bool dtype is not supported for input")
    x = input if input.ndim == 2 else input.reshape(1, input.numel())
    correction, observations = as_int("cov", correction), x.shape[1]
    weights = x.new_ones(observations, dtype=dtypes.int64)
    for name, given, kind in (
        ("fweights", fweights, dtypes.Kind.INTEGER),
        ("aweights", aweights, dtypes.Kind.FLOATING),
    ):
        if given is not None:
            _check_weights(name, given, kind, observations)
            weights = weights * given
    total = weights.sum()
    if (fweights is not None or aweights is not None) and observations and not total:
        raise RuntimeError("cov: weights sum to zero, can't be normalized")
    freedom = total - (correction if aweights is None else correction * (weights * aweights).sum() / total)
    if observations <= correction and fweights is None:
        warnings.warn(f"cov(): degrees of freedom is <= 0 with {observations} observations", stacklevel=2)
    centred = x - (x * weights).sum(1, keepdim=True) / total
    return (centred @ (centred * weights).t().conj() / freedom.clamp(min=0)).squeeze()


def corrcoef(input: Tensor) -> Tensor:
    covariance = cov(input)
    if not covariance.ndim:
        return covariance / covariance
    deviations = covariance.diagonal().abs().sqrt()
    ratios = covariance / deviations.unsqueeze(1) / deviations
    if ratios.dtype.is_complex:
        return ratios.real.clamp(-1, 1) + 1j * ratios.imag.clamp(-1, 1)
    return ratios.clamp(-1, 1)  # Rounding can leave them just outside.

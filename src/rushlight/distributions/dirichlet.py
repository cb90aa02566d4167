"""The Dirichlet distribution."""

from __future__ import annotations

from collections.abc import Mapping

from rushlight.core import dtypes
from rushlight.distributions import constraints
from rushlight.distributions.distribution import Distribution, Shape
from rushlight.distributions.utils import log_beta
from rushlight.ops.linalg.matrices import identity
from rushlight.ops.variates import standard_gamma
from rushlight.tensor import Tensor


class Dirichlet(Distribution):
    arg_constraints: Mapping[str, constraints.Constraint] = {
        "concentration": constraints.independent(constraints.positive, 1)
    }
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not concentration.ndim:
            raise ValueError("`concentration` parameter must be at least one-dimensional")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, True)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        # With every concentration below 1, each corner is a mode. PyTorch picks the first.
        return identity(excess, 1, excess.shape[-1])[0].where(
            (self.concentration < 1).all(-1, True), excess / excess.sum(-1, True)
        )

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, True) + 1)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        # In single precision, small concentrations would often underflow all together.
        weights = standard_gamma(self.concentration.double().expand(self._extended_shape(sample_shape)))
        limits = dtypes.finfo(self.concentration.dtype)
        return (weights / weights.sum(-1, True)).to(self.concentration.dtype).clamp(limits.tiny, 1 - limits.eps / 2)

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.concentration - 1).xlogy(self._checked(value)).sum(-1) - log_beta(self.concentration)

    def _mean_logs(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, True).digamma()

    def entropy(self) -> Tensor:
        return log_beta(self.concentration) - ((self.concentration - 1) * self._mean_logs()).sum(-1)

"""Student's t distribution."""

from __future__ import annotations

import math
from collections.abc import Mapping

from rushlight.distributions import constraints
from rushlight.distributions.distribution import Univariate
from rushlight.distributions.location_scale import LocationScale
from rushlight.distributions.utils import Parameter
from rushlight.ops.variates import standard_gamma
from rushlight.tensor import Tensor


class StudentT(LocationScale):
    arg_constraints: Mapping[str, constraints.Constraint] = {
        "df": constraints.positive,
        **LocationScale.arg_constraints,
    }
    df: Tensor

    def __init__(
        self, df: Parameter, loc: Parameter = 0.0, scale: Parameter = 1.0, validate_args: bool | None = None
    ) -> None:
        Univariate.__init__(self, validate_args, df=df, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc.masked_fill(self.df <= 1, math.nan)

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / (self.df - 2).masked_fill(self.df <= 2, 1)
        return finite.masked_fill(self.df <= 2, math.inf).masked_fill(self.df <= 1, math.nan)

    def _draw_standard(self, blank: Tensor) -> Tensor:
        half = 0.5 * self.df.expand_as(blank)
        return blank.normal_() * (half / standard_gamma(half)).sqrt()

    def _log_normalizer(self) -> Tensor:
        gammas = (0.5 * self.df).lgamma() - (0.5 * self.df + 0.5).lgamma()
        return self.scale.log() + 0.5 * (math.pi * self.df).log() + gammas

    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * (self.df + 1) * (self._standardized(value).square() / self.df).log1p() - self._log_normalizer()

    def entropy(self) -> Tensor:
        power = 0.5 * (self.df + 1)
        return power * (power.digamma() - (0.5 * self.df).digamma()) + self._log_normalizer()

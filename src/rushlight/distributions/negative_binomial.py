"""The negative binomial distribution."""

from __future__ import annotations

from collections.abc import Mapping

from rushlight.distributions import constraints
from rushlight.distributions.distribution import Shape, Trials
from rushlight.distributions.utils import Parameter, only_one
from rushlight.ops.random import poisson
from rushlight.ops.variates import standard_gamma
from rushlight.tensor import Tensor


class NegativeBinomial(Trials):
    """The number of successes before `total_count` failures."""

    arg_constraints: Mapping[str, constraints.Constraint] = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer
    total_count: Tensor

    def __init__(
        self,
        total_count: Parameter,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(validate_args, **only_one(probs=probs, logits=logits), total_count=total_count)
        self.total_count = self.total_count.type_as(self.logits if probs is None else self.probs)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / (-self.logits).sigmoid()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        counts = self.total_count.detach().expand(self._extended_shape(sample_shape))
        return poisson(standard_gamma(counts) * self.logits.detach().exp())

    def log_prob(self, value: Tensor) -> Tensor:
        trials = self.total_count + self._checked(value)
        ways = trials.lgamma() - (value + 1).lgamma() - self.total_count.lgamma()
        return ways.masked_fill(trials == 0, 0) + self._log_chance(value, self.total_count)

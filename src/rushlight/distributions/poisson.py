"""The Poisson distribution."""

from __future__ import annotations

from collections.abc import Mapping

from rushlight.distributions import constraints
from rushlight.distributions.distribution import Shape, Univariate
from rushlight.distributions.utils import Parameter, broadcast_all
from rushlight.ops.random import poisson
from rushlight.tensor import Tensor


class Poisson(Univariate):
    arg_constraints: Mapping[str, constraints.Constraint] = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    rate: Tensor

    def __init__(self, rate: Parameter, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        rate, count = broadcast_all(self.rate, self._checked(value))
        return count.xlogy(rate) - rate - (count + 1).lgamma()

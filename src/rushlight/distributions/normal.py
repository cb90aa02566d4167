"""The normal distribution."""

from __future__ import annotations

import math

from rushlight.distributions.location_scale import LocationScale
from rushlight.tensor import Tensor

LOG_ROOT_TAU = 0.5 * math.log(math.tau)


class Normal(LocationScale):
    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def _draw_standard(self, blank: Tensor) -> Tensor:
        return blank.normal_()

    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * self._standardized(value).square() - self.scale.log() - LOG_ROOT_TAU

    def cdf(self, value: Tensor) -> Tensor:
        return 0.5 * (self._standardized(value) * -math.sqrt(0.5)).erfc()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * math.sqrt(2) * (2 * value - 1).erfinv()

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + LOG_ROOT_TAU)

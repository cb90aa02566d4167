"""The Gumbel distribution."""

from __future__ import annotations

import math

from rushlight.core import dtypes
from rushlight.distributions.location_scale import LocationScale
from rushlight.tensor import Tensor

_EULER_GAMMA = 0.5772156649015329


class Gumbel(LocationScale):
    @property
    def mean(self) -> Tensor:
        return self.loc + _EULER_GAMMA * self.scale

    @property
    def variance(self) -> Tensor:
        return (math.pi * self.scale).square() / 6

    def _draw_standard(self, blank: Tensor) -> Tensor:
        limits = dtypes.finfo(blank.dtype)
        return -(-(limits.tiny + blank.uniform_() * (1 - limits.eps)).log()).log()

    def log_prob(self, value: Tensor) -> Tensor:
        z = self._standardized(value)
        return -z - (-z).exp() - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return (-(-self._standardized(value)).exp()).exp()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (-value.log()).log()

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + _EULER_GAMMA)

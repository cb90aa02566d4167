"""The Laplace distribution."""

from __future__ import annotations

from rushlight.core import dtypes
from rushlight.distributions.location_scale import LocationScale
from rushlight.tensor import Tensor


class Laplace(LocationScale):
    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def _draw_standard(self, blank: Tensor) -> Tensor:
        return _quantile(blank.uniform_(dtypes.finfo(blank.dtype).eps - 1, 1))

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standardized(value).abs() - (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        z = self._standardized(value)
        return 0.5 - 0.5 * z.sign() * (-z.abs()).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * _quantile(2 * value - 1)

    def entropy(self) -> Tensor:
        return (2 * self.scale).log() + 1


def _quantile(signed: Tensor) -> Tensor:
    """Of the standard distribution, for probabilities stretched to run from -1 to 1."""
    return -signed.sign() * (-signed.abs()).log1p()

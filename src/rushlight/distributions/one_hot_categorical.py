"""The categorical distribution, with one-hot vectors for samples."""

from __future__ import annotations

from rushlight.distributions import constraints
from rushlight.distributions.categorical import OverCategories
from rushlight.distributions.distribution import Shape
from rushlight.ops.indexing import one_hot
from rushlight.ops.linalg.matrices import identity
from rushlight.tensor import Tensor


class OneHotCategorical(OverCategories):
    support = constraints.one_hot
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._encoded(self._categorical.mode)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def _encoded(self, indices: Tensor) -> Tensor:
        return one_hot(indices, self.event_shape[0]).to(self.probs.dtype)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._encoded(self._categorical.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._categorical.log_prob(self._checked(value).argmax(-1))

    def entropy(self) -> Tensor:
        return self._categorical.entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(identity(self.probs, self.event_shape[0]), expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """Its samples have the gradient of the probabilities."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())

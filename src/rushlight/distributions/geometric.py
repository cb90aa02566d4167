"""The geometric distribution."""

from __future__ import annotations

from collections.abc import Mapping

from rushlight.core import dtypes
from rushlight.distributions import constraints
from rushlight.distributions.distribution import Shape, Trials
from rushlight.distributions.utils import Parameter, only_one
from rushlight.ops.creation import zeros_like
from rushlight.tensor import Tensor


class Geometric(Trials):
    """The number of failures before the first success."""

    arg_constraints: Mapping[str, constraints.Constraint] = {
        "probs": constraints.unit_interval,
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer

    def __init__(
        self, probs: Parameter | None = None, logits: Parameter | None = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(validate_args, **only_one(probs=probs, logits=logits))
        if self._validate_args and probs is not None:
            self._require("parameter probs", self.probs, constraints.positive)

    @property
    def mean(self) -> Tensor:
        return self.probs.reciprocal() - 1

    @property
    def mode(self) -> Tensor:
        return zeros_like(self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        probs = self.probs.detach()
        uniform = probs.new_empty(self._extended_shape(sample_shape)).uniform_(dtypes.finfo(probs.dtype).tiny, 1)
        return (uniform.log() / (-probs).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_chance(1, self._checked(value))

    def entropy(self) -> Tensor:
        return -self._log_chance(1, self.mean)

"""A differentiable stand-in for the one-hot categorical distribution: the Gumbel-softmax."""

from __future__ import annotations

import math

from rushlight.distributions import constraints
from rushlight.distributions.categorical import OverCategories
from rushlight.distributions.distribution import Shape
from rushlight.distributions.utils import Parameter, clamp_probs
from rushlight.tensor import Tensor


class RelaxedOneHotCategorical(OverCategories):
    """Samples lie on the simplex, and move to its corners as the temperature falls."""

    support = constraints.simplex
    has_rsample = True

    def __init__(
        self,
        temperature: Parameter,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(probs, logits, validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        uniform = clamp_probs(self.logits.new_empty(self._extended_shape(sample_shape)).uniform_())
        return ((self.logits - (-uniform.log()).log()) / self.temperature).softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        logs, count = self._checked(value).log(), self.event_shape[0]
        scale = math.lgamma(count) + (count - 1) * (logs.new_ones(()) * self.temperature).log()
        return scale + ((self.logits - logs * self.temperature).log_softmax(-1) - logs).sum(-1)

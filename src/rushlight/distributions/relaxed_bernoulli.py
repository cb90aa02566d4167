"""A differentiable stand-in for the Bernoulli distribution."""

from __future__ import annotations

from rushlight.distributions import constraints
from rushlight.distributions.bernoulli import Bernoulli
from rushlight.distributions.distribution import Shape, Trials
from rushlight.distributions.transforms import SigmoidTransform
from rushlight.distributions.utils import Parameter, log_sigmoid, only_one, probs_to_logits
from rushlight.tensor import Tensor

_SIGMOID = SigmoidTransform()


class RelaxedBernoulli(Trials):
    """Samples lie between 0 and 1, and move to the ends as the temperature falls."""

    arg_constraints = Bernoulli.arg_constraints
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self,
        temperature: Parameter,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(validate_args, **only_one(probs=probs, logits=logits))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = probs_to_logits(self.logits.new_empty(self._extended_shape(sample_shape)).uniform_(), is_binary=True)
        return _SIGMOID((self.logits + noise) / self.temperature)

    def log_prob(self, value: Tensor) -> Tensor:
        x = _SIGMOID.inv(self._checked(value))
        noise = x * self.temperature - self.logits
        log_temperature = (x.new_ones(()) * self.temperature).log()
        return log_temperature + log_sigmoid(noise) + log_sigmoid(-noise) - _SIGMOID.log_abs_det_jacobian(x, value)

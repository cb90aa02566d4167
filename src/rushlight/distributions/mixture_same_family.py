"""Mixtures of distributions of one kind."""

from __future__ import annotations

from typing import Any

from rushlight.core.spec import Size
from rushlight.distributions.categorical import Categorical
from rushlight.distributions.distribution import Distribution, Shape
from rushlight.tensor import Tensor


class MixtureSameFamily(Distribution):
    """The last dimension of the components' batch lists the components, among which a `Categorical` chooses."""

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution, validate_args: bool | None = None
    ) -> None:
        if not isinstance(mixture_distribution, Categorical) or not isinstance(component_distribution, Distribution):
            raise ValueError("MixtureSameFamily: needs a Categorical for the mixture, and a Distribution of components")
        weights, components = mixture_distribution.param_shape, component_distribution.batch_shape
        if (
            any(a != b and 1 not in (a, b) for a, b in zip(weights[::-1], components[::-1], strict=False))
            or weights[-1:] != components[-1:]
        ):
            raise ValueError(f"MixtureSameFamily: weights of shape {weights} do not fit a batch of shape {components}")
        self.mixture_distribution, self.component_distribution = mixture_distribution, component_distribution
        self._axis = -1 - len(component_distribution.event_shape)  # Of the components, in their samples.
        super().__init__(components[:-1], component_distribution.event_shape, validate_args)

    def _expanded(self, batch_shape: Size) -> dict[str, Any]:
        components = self.component_distribution
        return {
            "mixture_distribution": self.mixture_distribution.expand(batch_shape),
            "component_distribution": components.expand(batch_shape + components.batch_shape[-1:]),
        }

    def _averaged(self, values: Tensor) -> Tensor:
        probs = self.mixture_distribution.probs
        return (probs.reshape(*probs.shape, *[1] * len(self.event_shape)) * values).sum(self._axis)

    @property
    def support(self) -> Any:
        return self.component_distribution.support

    @property
    def mean(self) -> Tensor:
        return self._averaged(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        offsets = self.component_distribution.mean - self.mean.unsqueeze(self._axis)
        return self._averaged(self.component_distribution.variance + offsets.square())

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        chosen = self.mixture_distribution.expand(self.batch_shape).sample(sample_shape)
        drawn = self.component_distribution.sample(sample_shape)
        index = chosen.reshape(*chosen.shape, *[1] * -self._axis).expand(*chosen.shape, 1, *self.event_shape)
        return drawn.gather(self._axis, index).squeeze(self._axis)

    def log_prob(self, value: Tensor) -> Tensor:
        logs = self.component_distribution.log_prob(value.unsqueeze(self._axis))
        return (logs + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._averaged(self.component_distribution.cdf(value.unsqueeze(self._axis)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(\n  {self.mixture_distribution},\n  {self.component_distribution})"

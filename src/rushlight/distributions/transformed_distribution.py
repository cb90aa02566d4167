"""The distribution of a function of a random variable."""

from __future__ import annotations

from typing import Any

from rushlight.core.modes import no_grad
from rushlight.distributions.distribution import Distribution, Shape
from rushlight.distributions.independent import Independent
from rushlight.distributions.transforms import ComposeTransform, Transform, widened
from rushlight.distributions.utils import _sum_rightmost
from rushlight.tensor import Tensor


class TransformedDistribution(Distribution):
    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | list[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else transforms
        if not isinstance(self.transforms, list) or not all(isinstance(each, Transform) for each in self.transforms):
            raise ValueError(f"transforms must be a Transform or a list of them, but got {transforms!r}")
        whole, base = ComposeTransform(self.transforms), base_distribution
        if len(base._extended_shape()) < whole.domain.event_dim:
            raise ValueError(f"{whole} needs {whole.domain.event_dim} dimensions, but has {base._extended_shape()}")
        shape = whole.forward_shape(base._extended_shape())
        needed = whole.inverse_shape(shape)  # A transform's own parameters may enlarge the batch.
        if needed != base._extended_shape():
            base = base.expand(needed[: len(needed) - len(base.event_shape)])
        missing = whole.domain.event_dim - len(base.event_shape)
        self.base_dist = Independent(base, missing) if missing > 0 else base
        batch_rank = len(self.base_dist.batch_shape)
        super().__init__(shape[:batch_rank], shape[batch_rank:], validate_args)

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return self.base_dist.has_rsample

    @property
    def support(self) -> Any:
        if not self.transforms:
            return self.base_dist.support
        codomain = self.transforms[-1].codomain
        return widened(codomain, len(self.event_shape) - codomain.event_dim)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with no_grad():
            return ComposeTransform(self.transforms)(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y, event_dim, stretches = self._checked(value), len(self.event_shape), []
        for transform in reversed(self.transforms):
            x = transform.inv(y)
            stretches.append(
                _sum_rightmost(transform.log_abs_det_jacobian(x, y), event_dim - transform.codomain.event_dim)
            )
            y, event_dim = x, event_dim + transform.domain.event_dim - transform.codomain.event_dim
        return self.base_dist.log_prob(y) - sum(stretches)

    def _oriented(self, probability: Tensor) -> Tensor:
        """A decreasing transform exchanges the tails."""
        sign = ComposeTransform(self.transforms).sign
        return probability if isinstance(sign, int) and sign == 1 else (probability - 0.5) * sign + 0.5

    def cdf(self, value: Tensor) -> Tensor:
        return self._oriented(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.icdf(self._oriented(value)))

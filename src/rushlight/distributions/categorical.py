"""The categorical distribution."""

from __future__ import annotations

import math
from collections.abc import Mapping

from rushlight.core import dtypes
from rushlight.core.spec import Size, broadcast_shapes
from rushlight.distributions import constraints
from rushlight.distributions.distribution import Distribution, Shape
from rushlight.distributions.utils import lazy_property, logits_to_probs, only_one, probs_to_logits
from rushlight.ops.creation import arange
from rushlight.tensor import Tensor


class Categorical(Distribution):
    """An index into the last dimension of `probs` or `logits`, which need not be normalised."""

    arg_constraints: Mapping[str, constraints.Constraint] = {
        "probs": constraints.simplex,
        "logits": constraints.real_vector,
    }
    has_enumerate_support = True

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        ((name, given),) = only_one(probs=probs, logits=logits).items()
        if not given.ndim:
            raise ValueError(f"`{name}` parameter must be at least one-dimensional")
        setattr(self, name, given / given.sum(-1, True) if logits is None else given - given.logsumexp(-1, True))
        self._num_events: int = given.shape[-1]
        super().__init__(given.shape[:-1], validate_args=validate_args)

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def param_shape(self) -> Size:
        return Size((*self.batch_shape, self._num_events))

    @property
    def mean(self) -> Tensor:
        return self.probs.new_full(self.batch_shape, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    @property
    def variance(self) -> Tensor:
        return self.mean

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        drawn = self.probs.reshape(-1, self._num_events).multinomial(math.prod(sample_shape), replacement=True)
        return drawn.t().reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        shape = broadcast_shapes(self._checked(value).shape, self.batch_shape)
        return self.logits.expand(*shape, -1).gather(-1, value.long().expand(shape).unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        finite = self.logits.clamp(min=dtypes.finfo(self.logits.dtype).min)  # So that 0 * log(0) is 0.
        return -(finite * self.probs).sum(-1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(arange(self._num_events, device=self.probs.device), expand)


class OverCategories(Distribution):
    """Distributions of vectors with an element for each category of a `Categorical`."""

    arg_constraints = Categorical.arg_constraints

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        self._categorical = Categorical(probs, logits, validate_args)
        super().__init__(self._categorical.batch_shape, self.param_shape[-1:], validate_args=False)
        self._validate_args = self._categorical._validate_args

    @property
    def probs(self) -> Tensor:
        return self._categorical.probs

    @property
    def logits(self) -> Tensor:
        return self._categorical.logits

    @property
    def param_shape(self) -> Size:
        return self._categorical.param_shape

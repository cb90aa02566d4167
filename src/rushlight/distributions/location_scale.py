"""What the distributions with a location and a scale share."""

from __future__ import annotations

from collections.abc import Mapping

from rushlight.distributions import constraints
from rushlight.distributions.distribution import Shape, Univariate
from rushlight.distributions.utils import Parameter
from rushlight.tensor import Tensor


class LocationScale(Univariate):
    """A standard distribution whose mode is 0, stretched by `scale` and moved to `loc`."""

    arg_constraints: Mapping[str, constraints.Constraint] = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.loc + self._draw_standard(self.loc.new_empty(self._extended_shape(sample_shape))) * self.scale

    def _draw_standard(self, blank: Tensor) -> Tensor:
        """Samples of the standard distribution, like `blank`, which may be overwritten."""
        raise NotImplementedError

    def _standardized(self, value: Tensor) -> Tensor:
        return (self._checked(value) - self.loc) / self.scale

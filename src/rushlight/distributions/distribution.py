"""The base class of probability distributions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeAlias

from rushlight.core.modes import no_grad
from rushlight.core.spec import Size
from rushlight.distributions.constraints import Constraint, is_dependent
from rushlight.distributions.utils import (
    Parameter,
    broadcast_all,
    lazy_property,
    log_sigmoid,
    logits_to_probs,
    probs_to_logits,
)
from rushlight.tensor import Tensor

Shape: TypeAlias = Sequence[int]


class Distribution:
    """A batch of distributions. Samples have the shape `sample_shape + batch_shape + event_shape`."""

    has_rsample = False
    has_enumerate_support = False
    arg_constraints: Mapping[str, Constraint] = {}  # By the parameter's name.
    support: Any = None
    _validate_args = __debug__

    def __init__(self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            for name, constraint in self.arg_constraints.items():
                is_derived = name not in vars(self) and isinstance(getattr(type(self), name, None), lazy_property)
                if not is_derived and not is_dependent(constraint):
                    self._require(f"parameter {name}", getattr(self, name), constraint)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: expected a bool, but got {value!r}")
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> Size:
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """A sample that is a differentiable function of the parameters."""
        raise self._lacks("rsample")

    def sample_n(self, n: int) -> Tensor:
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        raise self._lacks("icdf")

    def entropy(self) -> Tensor:
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        raise self._lacks("enumerate_support")

    def expand(self, batch_shape: Shape, _instance: Self | None = None) -> Self:
        """The same distributions, broadcast to a larger batch."""
        new = self._get_checked_instance(type(self), _instance)
        fields = vars(self) | self._expanded(Size(batch_shape)) | {"_batch_shape": Size(batch_shape)}
        vars(new).update(fields | vars(new))
        return new

    def _expanded(self, batch_shape: Size) -> dict[str, Any]:
        """The attributes that `expand` replaces: the parameters, and any distributions that this one is built on."""
        changed: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, Distribution):
                changed[name] = value.expand(batch_shape + value.batch_shape[len(self.batch_shape) :])
            elif isinstance(value, Tensor) and name in self.arg_constraints:
                changed[name] = value.expand(batch_shape + value.shape[len(self.batch_shape) :])
        if not changed:
            raise self._lacks("expand")
        return changed

    def _get_checked_instance(self, cls: type, _instance: Self | None = None) -> Self:
        return object.__new__(type(self)) if _instance is None else _instance

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _enumerated(self, values: Tensor, expand: bool) -> Tensor:
        """Put the batch's dimensions after the first of `values`."""
        values = values.reshape(len(values), *[1] * len(self.batch_shape), *self.event_shape)
        return values.expand(self._extended_shape((len(values),))) if expand else values

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _validate_sample(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise ValueError(f"The value argument to log_prob must be a Tensor, not {type(value).__name__}")
        sizes = zip(reversed(value.shape), reversed(self._extended_shape()), strict=False)
        ends_in_event = value.shape[value.ndim - len(self.event_shape) :] == self.event_shape
        if not ends_in_event or any(a != b and 1 not in (a, b) for a, b in sizes):
            raise ValueError(
                f"A value of shape {tuple(value.shape)} is not broadcastable with the batch_shape "
                f"{tuple(self.batch_shape)} and event_shape {tuple(self.event_shape)} of {self!r}"
            )
        if self.support is not None:
            self._require("value argument", value, self.support)

    def _require(self, role: str, value: Tensor, constraint: Constraint) -> None:
        with no_grad():
            if not constraint.check(value).all():
                raise ValueError(
                    f"Expected {role} (Tensor of shape {tuple(value.shape)}) of distribution {self!r} to satisfy the "
                    f"constraint {constraint!r}, but found invalid values:\n{value}"
                )

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not implement {name}")

    def __repr__(self) -> str:
        given = ((name, vars(self)[name]) for name in self.arg_constraints if name in vars(self))
        listed = ", ".join(f"{name}: {value if value.numel() == 1 else value.shape}" for name, value in given)
        return f"{type(self).__name__}({listed})"


class Univariate(Distribution):
    """Distributions of numbers, whose parameters broadcast together."""

    def __init__(self, validate_args: bool | None, **parameters: Parameter) -> None:
        tensors = broadcast_all(*parameters.values())
        vars(self).update(zip(parameters, tensors, strict=True))
        super().__init__(tensors[0].shape, validate_args=validate_args)


class Trials(Univariate):
    """Distributions built on trials whose chance of success is given as either `probs` or `logits`."""

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits, is_binary=True)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, is_binary=True)

    @property
    def param_shape(self) -> Size:
        return self.batch_shape

    def _log_chance(self, successes: Parameter, failures: Tensor) -> Tensor:
        """Of one sequence of trials with these outcomes."""
        return log_sigmoid(self.logits) * successes + log_sigmoid(-self.logits) * failures

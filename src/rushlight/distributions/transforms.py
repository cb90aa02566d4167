"""Functions of random variables, with their inverses and Jacobians."""

from __future__ import annotations

import copy
import functools
import math
from typing import Any, TypeAlias

from rushlight.core import dtypes
from rushlight.core.spec import broadcast_shapes
from rushlight.distributions import constraints
from rushlight.distributions.distribution import Shape
from rushlight.distributions.utils import Parameter, _sum_rightmost, broadcast_all, log_sigmoid
from rushlight.tensor import Tensor

Sign: TypeAlias = Tensor | int


def widened(constraint: constraints.Constraint, count: int) -> constraints.Constraint:
    """`constraint`, for events of `count` more dimensions."""
    return constraints.independent(constraint, count) if count > 0 else constraint


class Transform:
    """Subclasses give `_call`, `_inverse` and `log_abs_det_jacobian`.

    With `cache_size=1`, the last pair of values is remembered. A sample then inverts exactly, even where rounding has
    made that impossible to compute, as at the ends of `tanh`.
    """

    bijective = False
    domain: Any = constraints.real
    codomain: Any = constraints.real

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"cache_size must be 0 or 1, but is {cache_size}")
        self._cache_size = cache_size
        self._cached: tuple[Tensor, Tensor] | None = None

    @property
    def event_dim(self) -> int:
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("Please use either .domain.event_dim or .codomain.event_dim")
        return int(self.domain.event_dim)

    @property
    def inv(self) -> Transform:
        return _InverseTransform(self)

    @property
    def sign(self) -> Sign:
        """1 for an increasing function of numbers, and -1 for a decreasing one."""
        raise NotImplementedError(f"{type(self).__name__} does not implement sign")

    def with_cache(self, cache_size: int = 1) -> Transform:
        twin = copy.copy(self)
        Transform.__init__(twin, cache_size)
        return twin

    def __call__(self, x: Tensor) -> Tensor:
        return self._cached[1] if self._cached and self._cached[0] is x else self._remember(x, self._call(x))[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        return self._cached[0] if self._cached and self._cached[1] is y else self._remember(self._inverse(y), y)[0]

    def _remember(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        if self._cache_size:
            self._cached = x, y
        return x, y

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not implement log_abs_det_jacobian")

    def forward_shape(self, shape: Shape) -> Shape:
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        return shape

    def _settings(self) -> object:
        """What tells this transform from others of its class."""
        return id(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Transform) and type(other) is type(self) and self._settings() == other._settings()

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _InverseTransform(Transform):
    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self._inv = transform
        self.bijective, self.domain, self.codomain = transform.bijective, transform.codomain, transform.domain

    @property
    def inv(self) -> Transform:
        return self._inv

    @property
    def sign(self) -> Sign:
        return self._inv.sign

    def _call(self, x: Tensor) -> Tensor:
        return self._inv._inv_call(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._inv.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return self._inv.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._inv.forward_shape(shape)

    def _settings(self) -> object:
        return self._inv


class ComposeTransform(Transform):
    """Applies its parts in order."""

    def __init__(self, parts: list[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache(cache_size) for part in parts] if cache_size else parts
        self.bijective = all(part.bijective for part in parts)
        needed = gained = 0  # The dimensions that an event needs at the start, and those that it has gained since.
        for part in parts:
            needed = max(needed, part.domain.event_dim - gained)
            gained += part.codomain.event_dim - part.domain.event_dim
        if parts:
            self.domain = widened(parts[0].domain, needed - parts[0].domain.event_dim)
            self.codomain = widened(parts[-1].codomain, needed + gained - parts[-1].codomain.event_dim)

    @property
    def sign(self) -> Sign:
        return math.prod(part.sign for part in self.parts)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return ComposeTransform(self.parts, cache_size)

    def _call(self, x: Tensor) -> Tensor:
        return functools.reduce(lambda value, part: part(value), self.parts, x)

    def _inverse(self, y: Tensor) -> Tensor:
        return functools.reduce(lambda value, part: part.inv(value), reversed(self.parts), y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        batch_rank = x.ndim - self.domain.event_dim
        total = x.new_zeros(x.shape[:batch_rank])
        event_dim = self.domain.event_dim
        for number, part in enumerate(self.parts, 1):
            after = y if number == len(self.parts) else part(x)
            total = total + _sum_rightmost(part.log_abs_det_jacobian(x, after), event_dim - part.domain.event_dim)
            x, event_dim = after, event_dim + part.codomain.event_dim - part.domain.event_dim
        return total

    def forward_shape(self, shape: Shape) -> Shape:
        return functools.reduce(lambda value, part: part.forward_shape(value), self.parts, shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return functools.reduce(lambda value, part: part.inverse_shape(value), reversed(self.parts), shape)

    def _settings(self) -> object:
        return self.parts

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.parts})"


identity_transform = ComposeTransform([])


class IndependentTransform(ComposeTransform):
    """Counts further dimensions as part of one event, so the Jacobian sums over them."""

    def __init__(self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0) -> None:
        super().__init__([base_transform], cache_size)
        self.base_transform, self.reinterpreted_batch_ndims = self.parts[0], reinterpreted_batch_ndims
        self.domain = widened(self.domain, reinterpreted_batch_ndims)
        self.codomain = widened(self.codomain, reinterpreted_batch_ndims)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return IndependentTransform(self.base_transform, self.reinterpreted_batch_ndims, cache_size)

    def _settings(self) -> object:
        return self.parts, self.reinterpreted_batch_ndims


class _Fixed(Transform):
    """A transform without parameters."""

    def _settings(self) -> object:
        return None


class _Increasing(_Fixed):
    bijective = True

    @property
    def sign(self) -> Sign:
        return 1


class ExpTransform(_Increasing):
    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(_Increasing):
    codomain = constraints.unit_interval

    @staticmethod
    def _inside(y: Tensor) -> Tensor:
        limits = dtypes.finfo(y.dtype)
        return y.clamp(limits.tiny, 1 - limits.eps)

    def _call(self, x: Tensor) -> Tensor:
        return self._inside(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return self._inside(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return log_sigmoid(x) + log_sigmoid(-x)


class SoftplusTransform(_Increasing):
    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return -log_sigmoid(-x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return log_sigmoid(x)


class TanhTransform(_Increasing):
    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return 2 * (math.log(2) - x + log_sigmoid(2 * x))  # log(1 - y**2) would be infinite once y rounds to 1.


class AbsTransform(_Fixed):
    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class SoftmaxTransform(_Fixed):
    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class _Parametrized(Transform):
    """A bijection of numbers, whose parameters broadcast with them."""

    bijective = True

    def _parameters(self) -> tuple[Parameter, ...]:
        raise NotImplementedError

    def forward_shape(self, shape: Shape) -> Shape:
        return broadcast_shapes(shape, *(each.shape for each in self._parameters() if isinstance(each, Tensor)))

    inverse_shape = forward_shape

    def _settings(self) -> object:
        return self.event_dim, [each.tolist() if isinstance(each, Tensor) else each for each in self._parameters()]


class AffineTransform(_Parametrized):
    def __init__(self, loc: Parameter, scale: Parameter, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = widened(constraints.real, event_dim)

    @property
    def sign(self) -> Sign:
        return self.scale.sign() if isinstance(self.scale, Tensor) else (self.scale > 0) - (self.scale < 0)

    def _parameters(self) -> tuple[Parameter, ...]:
        return self.loc, self.scale

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(broadcast_all(x, self.scale)[1].abs().log(), self.event_dim)


class PowerTransform(_Parametrized):
    domain = codomain = constraints.positive

    def __init__(self, exponent: Parameter, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    @property
    def sign(self) -> Sign:
        return self.exponent.sign()

    def _parameters(self) -> tuple[Parameter, ...]:
        return (self.exponent,)

    def _call(self, x: Tensor) -> Tensor:
        return x.pow(self.exponent)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.pow(self.exponent.reciprocal())

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()

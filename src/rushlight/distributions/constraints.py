"""The sets in which parameters and samples must lie."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight.core import dtypes
from rushlight.distributions.utils import Parameter
from rushlight.ops.linalg.factoring import cholesky_ex
from rushlight.ops.linalg.matrices import diagonal
from rushlight.ops.linalg.spectral import eigvalsh
from rushlight.tensor import Tensor

_SLACK = 1e-6  # For the rounding of sums and of symmetric products.


def _camel_case(name: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in name.split("_"))


class Constraint:
    """`check` gives a bool for each event, which takes up the last `event_dim` dimensions."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        raise NotImplementedError

    def __repr__(self) -> str:
        name = _camel_case(type(self).__name__)
        return f"{name}({', '.join(f'{key}={value}' for key, value in vars(self).items())})"


class _Predicate(Constraint):
    """A constraint without parameters. It is pickled by its `name` in this module."""

    def __init__(self, name: str, test: Callable[[Tensor], Tensor], event_dim: int = 0, discrete: bool = False) -> None:
        self._name, self._test, self.event_dim, self.is_discrete = name, test, event_dim, discrete

    def check(self, value: Tensor) -> Tensor:
        return self._test(value)

    def __repr__(self) -> str:
        return f"{_camel_case(self._name)}()"

    def __reduce__(self) -> str:
        return self._name


class _Dependent(Constraint):
    """Stands for a set that depends on other parameters, and so cannot be checked alone."""

    def __init__(self, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, **traits: Any) -> _Dependent:
        return _Dependent(**traits)

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("Cannot determine validity of dependent constraint")


class dependent_property(property, _Dependent):
    """A property that is a dependent constraint on the class, and what it returns on an instance."""

    def __init__(self, fn: Callable[..., Any] | None = None, **traits: Any) -> None:
        property.__init__(self, fn)
        _Dependent.__init__(self, **traits)

    def __call__(self, fn: Callable[..., Any]) -> Any:  # type: ignore[override]
        return dependent_property(fn, is_discrete=self.is_discrete, event_dim=self.event_dim)


def is_dependent(constraint: Constraint) -> bool:
    return isinstance(constraint, _Dependent)


class independent(Constraint):
    """Counts further dimensions as part of one event."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint, self.reinterpreted_batch_ndims = base_constraint, reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim:
            raise ValueError(f"Expected value.dim() >= {self.event_dim} but got {value.ndim}")
        valid, count = self.base_constraint.check(value), self.reinterpreted_batch_ndims
        return valid.flatten(-count).all(-1) if count else valid


class greater_than(Constraint):
    def __init__(self, lower_bound: Parameter) -> None:
        self.lower_bound = lower_bound

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class greater_than_eq(greater_than):
    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class less_than(Constraint):
    def __init__(self, upper_bound: Parameter) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class interval(Constraint):
    def __init__(self, lower_bound: Parameter, upper_bound: Parameter) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class half_open_interval(interval):
    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class integer_interval(interval):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return (value % 1 == 0) & super().check(value)


class multinomial(Constraint):
    """Vectors of counts that add up to at most `upper_bound`."""

    is_discrete, event_dim = True, 1

    def __init__(self, upper_bound: int) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


def _is_symmetric(a: Tensor) -> Tensor:
    if a.shape[-1] != a.shape[-2]:
        return a.new_zeros(a.shape[:-2], dtype=dtypes.bool)
    return a.isclose(a.mT, atol=_SLACK).flatten(-2).all(-1)


def _symmetric_and(test: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    def check(a: Tensor) -> Tensor:
        valid = _is_symmetric(a)
        return test(a.detach()) if valid.all() else valid

    return check


dependent = _Dependent()
real = _Predicate("real", lambda x: x == x)
real_vector = independent(real, 1)
boolean = _Predicate("boolean", lambda x: (x == 0) | (x == 1), discrete=True)
one_hot = _Predicate("one_hot", lambda x: boolean.check(x).all(-1) & (x.sum(-1) == 1), 1, discrete=True)
positive, nonnegative, unit_interval = greater_than(0.0), greater_than_eq(0.0), interval(0.0, 1.0)
nonnegative_integer, positive_integer = integer_interval(0, math.inf), integer_interval(1, math.inf)
simplex = _Predicate("simplex", lambda x: (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() < _SLACK), 1)
symmetric = _Predicate("symmetric", _is_symmetric, 2)
lower_triangular = _Predicate("lower_triangular", lambda a: (a.tril() == a).flatten(-2).all(-1), 2)
lower_cholesky = _Predicate("lower_cholesky", lambda a: lower_triangular.check(a) & (diagonal(a) > 0).all(-1), 2)
positive_definite = _Predicate("positive_definite", _symmetric_and(lambda a: cholesky_ex(a).info == 0), 2)
positive_semidefinite = _Predicate("positive_semidefinite", _symmetric_and(lambda a: (eigvalsh(a) >= 0).all(-1)), 2)

"""The error function and its kin, which NumPy lacks. They are good to about 1e-13 in float64."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rushlight.backends.portable.registry import ArrayModule

_UNDERFLOW = 26.5  # About where exp(-x^2) leaves the range of float64.
_TAYLOR = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(12)]
_ASYMPTOTIC = [(-0.5) ** n * math.prod(range(1, 2 * n, 2)) / math.sqrt(math.pi) for n in range(7)]


def polynomial(coefficients: Sequence[float], x: Any) -> Any:
    """The coefficients are in ascending order."""
    return functools.reduce(lambda total, coefficient: total * x + coefficient, reversed(coefficients))


class _Fit:
    """A Chebyshev series in 1 / (3 + x) for a function between 0 and `end`. It is fitted on first use."""

    def __init__(self, function: Callable[[float], float], degree: int, end: float) -> None:
        self._function, self._degree, self._end = function, degree, end
        self._scale = 6 * (3 + end) / end
        self._offset = 1 - self._scale / 3

    @functools.cached_property
    def _coefficients(self) -> list[float]:
        at_position = np.vectorize(lambda s: self._function(self._scale / (s - self._offset) - 3))
        return list(map(float, np.polynomial.chebyshev.chebinterpolate(at_position, self._degree)))

    def __call__(self, xp: ArrayModule, x: Any) -> Any:
        twice = 2 * (self._scale / (3 + xp.minimum(x, self._end)) + self._offset)
        first, *rest = self._coefficients
        latest = earlier = 0.0
        for coefficient in reversed(rest):  # Clenshaw's recurrence.
            latest, earlier = twice * latest - earlier + coefficient, latest
        return twice / 2 * latest - earlier + first


def _inverse_over_root(root: float) -> float:
    """erfinv(y) / root, where root^2 = -log(1 - y^2). It stays between 0.88 and 1."""
    from statistics import NormalDist

    tail = math.exp(-root * root) / (2 + 2 * math.sqrt(-math.expm1(-root * root)))
    return -NormalDist().inv_cdf(tail) * math.sqrt(0.5) / root


_TAIL = _Fit(lambda x: math.erfc(x) * math.exp(x * x) * (3 + x), 22, _UNDERFLOW)
_INVERSE = _Fit(_inverse_over_root, 56, 26.6)
_SINGLE_INVERSE = _Fit(_inverse_over_root, 12, 4.1)  # Enough for float32, in which weights are initialized.


def erfc(xp: ArrayModule, x: Any) -> Any:
    tail = _TAIL(xp, xp.abs(x)) / (3 + xp.abs(x)) * xp.exp(-x * x)
    return xp.where(x < 0, 2 - tail, tail)


def erf(xp: ArrayModule, x: Any) -> Any:
    # The difference would cancel near zero.
    return xp.where(xp.abs(x) < 0.5, polynomial(_TAYLOR, x * x) * x, 1 - erfc(xp, x))


def erfcx(xp: ArrayModule, x: Any) -> Any:
    size = xp.abs(x)
    tail = xp.where(size < _UNDERFLOW, _TAIL(xp, size) / (3 + size), polynomial(_ASYMPTOTIC, size**-2) / size)
    return xp.where(x < 0, 2 * xp.exp(x * x) - tail, tail)


def _inverse(xp: ArrayModule, y: Any, complement: Any, fit: _Fit) -> Any:
    """erfinv(y). `complement` is 1 - y^2, which the caller knows better where it is small."""
    root = xp.sqrt(-xp.where(xp.abs(y) < 0.5, xp.log1p(-y * y), xp.log(complement)))
    return xp.where(xp.abs(y) < 1e-8, y * (math.sqrt(math.pi) / 2), xp.copysign(root * fit(xp, root), y))


def erfinv(xp: ArrayModule, y: Any) -> Any:
    return _inverse(xp, y, (1 - y) * (1 + y), _SINGLE_INVERSE if y.dtype.itemsize == 4 else _INVERSE)


def ndtri(xp: ArrayModule, p: Any) -> Any:
    return math.sqrt(2) * _inverse(xp, 2 * p - 1, 4 * p * (1 - p), _INVERSE)


def log_ndtr(xp: ArrayModule, x: Any) -> Any:
    scaled_tail, exponent = erfcx(xp, xp.abs(x) * math.sqrt(0.5)) / 2, -x * x / 2
    return xp.where(x < 0, xp.log(scaled_tail) + exponent, xp.log1p(-scaled_tail * xp.exp(exponent)))

"""The error function, which NumPy lacks. Both forms are good to about 1e-14 in float64."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from rushlight.backends.portable.registry import ArrayModule

_UNDERFLOW = 26.0  # About where erfc leaves the range of float64.
_TAYLOR = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(12)]


@functools.cache
def _tail_series() -> list[float]:
    """Chebyshev coefficients of erfc(x) exp(x^2) / t, which is smooth in t = 3 / (3 + x)."""

    def scaled(s: float) -> float:
        t = (s - _POSITION_OFFSET) / _POSITION_SCALE
        x = 3 / t - 3
        return math.erfc(x) * math.exp(x * x) / t

    return list(map(float, np.polynomial.chebyshev.chebinterpolate(np.vectorize(scaled), 22)))


# These map t, for x between 0 and _UNDERFLOW, onto [-1, 1].
_POSITION_SCALE = 2 * (3 + _UNDERFLOW) / _UNDERFLOW
_POSITION_OFFSET = 1 - _POSITION_SCALE


def erfc(xp: ArrayModule, x: Any) -> Any:
    t = 3 / (3 + xp.minimum(xp.abs(x), _UNDERFLOW))
    s = t * _POSITION_SCALE + _POSITION_OFFSET
    first, *rest = _tail_series()
    latest = earlier = 0.0
    for coefficient in reversed(rest):  # Clenshaw's recurrence.
        latest, earlier = 2 * s * latest - earlier + coefficient, latest
    tail = (s * latest - earlier + first) * t * xp.exp(-x * x)
    return xp.where(x < 0, 2 - tail, tail)


def erf(xp: ArrayModule, x: Any) -> Any:
    series = functools.reduce(lambda total, coefficient: total * x * x + coefficient, reversed(_TAYLOR))
    return xp.where(xp.abs(x) < 0.5, series * x, 1 - erfc(xp, x))  # The difference would cancel near zero.

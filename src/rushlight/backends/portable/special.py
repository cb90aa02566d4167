"""Special functions. Those whose series cancel compute in float64, whatever the tensor's dtype."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

from rushlight.backends.portable import _special
from rushlight.backends.portable._blockwise import pointwise
from rushlight.backends.portable._special import polynomial
from rushlight.backends.portable.registry import ArrayModule

_special_function = pointwise(temporaries=14, in_doubles=True)

for _formula in (_special.erfc, _special.erfcx, _special.ndtri, _special.log_ndtr):
    _special_function(_formula)
pointwise(temporaries=10)(_special.erfinv)

# The Bernoulli numbers of even order give asymptotic series, which converge once the argument is moved up by _SHIFT.
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6, 16: -3617 / 510}
_SHIFT = 10
_STIRLING = [number / (order * (order - 1)) for order, number in _BERNOULLI.items()]
_DIGAMMA = [0.0, *(number / order for order, number in _BERNOULLI.items())]


@_special_function
def lgamma(xp: ArrayModule, x: Any) -> Any:
    z, passed = xp.where(x < 0, 1 - x, x), 1.0
    near = z < _SHIFT
    for step in range(_SHIFT):
        passed = passed * (z + step)
    z = xp.where(near, z + _SHIFT, z)
    stirling = (z - 0.5) * (xp.log(z) - 1) + (math.log(math.tau) - 1) / 2 + polynomial(_STIRLING, 1 / (z * z)) / z
    result = stirling - xp.log(xp.where(near, xp.abs(passed), 1))
    result = xp.where(x < 0, xp.log(math.pi / xp.abs(xp.sin(math.pi * (x - xp.rint(x))))) - result, result)
    return xp.where(xp.isinf(x), math.inf, xp.where((x == 1) | (x == 2), 0, result))


@_special_function
def digamma(xp: ArrayModule, x: Any) -> Any:
    z = xp.where(x < 0, 1 - x, x)
    far = z + _SHIFT
    result = xp.log(far) - 0.5 / far - polynomial(_DIGAMMA, 1 / (far * far)) - 1 / z
    for step in range(1, _SHIFT):
        result = result - 1 / (z + step)
    fraction = x - xp.rint(x)
    return xp.where(x < 0, xp.where(fraction == 0, math.nan, result - math.pi / xp.tan(math.pi * fraction)), result)


def _zeta_of_positive(s: Any, q: Any) -> Any:
    """The Euler-Maclaurin formula."""
    far = q + _SHIFT
    total = sum((q + step) ** -s for step in range(_SHIFT)) + far ** (1 - s) / (s - 1) + far**-s / 2
    derivative = s * far ** (-s - 1)
    for order, number in _BERNOULLI.items():
        total = total + number / math.factorial(order) * derivative
        derivative = derivative * (s + order - 1) / far * (s + order) / far
    return total


@_special_function
def zeta(xp: ArrayModule, s: Any, q: Any) -> Any:
    fraction = q - xp.floor(q)
    result = _zeta_of_positive(s, xp.where(q > 0, q, fraction))
    if xp.any(q < 0):  # The terms below zero are, but for their sign, the difference of two other such sums.
        below = xp.power(-1.0, s) * (_zeta_of_positive(s, 1 - fraction) - _zeta_of_positive(s, 1 - q))
        result = xp.where(q < 0, result + below, result)
    result = xp.where((q <= 0) & (q == xp.floor(q)), math.inf, result)
    return xp.where(s == 1, math.inf, xp.where(s < 1, math.nan, result))


@_special_function
def polygamma(xp: ArrayModule, x: Any, *, n: int) -> Any:
    factorial = float(math.factorial(n)) if n <= 170 else math.inf
    return (factorial if n % 2 else -factorial) * zeta(xp, xp.asarray(n + 1.0), x)


_NORMAL_SHAPE = 1e6  # From here on the iterations grow long, and the cube root of a gamma variable is normal to 1e-8.
_TOLERANCE = 1e-15


def _gamma_series(xp: ArrayModule, a: Any, x: Any, active: Any) -> Any:
    """The sum of x^n / (a (a + 1) ... (a + n)). Each element stops on its own, so its neighbours change no bit."""
    total = term = 1 / a
    for n in itertools.count(1):
        if not xp.any(active):
            return total
        term = term * x / (a + n)
        total = xp.where(active, total + term, total)
        active = active & (term > total * _TOLERANCE)


def _gamma_fraction(xp: ArrayModule, a: Any, x: Any, active: Any) -> Any:
    """Legendre's continued fraction for the upper integral, by Lentz's method."""
    above, below = math.inf, 1 / (x + 1 - a)
    total = below
    for n in itertools.count(1):
        if not xp.any(active):
            return total
        numerator, denominator = n * (a - n), x + (2 * n + 1) - a
        above, below = denominator + numerator / above, 1 / (denominator + numerator * below)
        total = xp.where(active, total * above * below, total)
        active = active & (xp.abs(above * below - 1) > _TOLERANCE)


@pointwise(temporaries=18, in_doubles=True)
def incomplete_gamma(xp: ArrayModule, a: Any, x: Any, *, upper: bool) -> Any:
    """Finds the smaller tail, and the other as its complement."""
    iterated, beyond = (a > 0) & (a < _NORMAL_SHAPE) & (x > 0) & (x < math.inf), x > a + 1
    tail = xp.where(beyond, _gamma_fraction(xp, a, x, iterated & beyond), _gamma_series(xp, a, x, iterated & ~beyond))
    tail = tail * xp.exp(a * xp.log(x) - x - lgamma(xp, a))
    score = (xp.cbrt(x / a) - 1 + 1 / (9 * a)) * xp.sqrt(4.5 * a)
    tail = xp.where(a < _NORMAL_SHAPE, tail, _special.erfc(xp, xp.where(beyond, score, -score)) / 2)
    tail = xp.where((a == 0) != (x == math.inf), 0, xp.where(a == 0, 0, tail))
    result = xp.where((beyond | (a == 0)) == upper, tail, 1 - tail)
    undefined = ~((a >= 0) & (x >= 0)) | ((a == x) & ((a == 0) | (a == math.inf)))
    return xp.where(undefined, math.nan, result)


def _bessel_series(order: int) -> tuple[list[float], list[float]]:
    """In (x / 2)^2 for small arguments, and in 1 / x for large ones."""
    near = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(36)]
    ratios = (((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, 22))
    return near, list(itertools.accumulate(ratios, lambda term, ratio: term * ratio, initial=math.tau**-0.5))


_BESSEL = _bessel_series(0), _bessel_series(1)


@_special_function
def modified_bessel(xp: ArrayModule, x: Any, *, order: int, scaled: bool) -> Any:
    (near, far), size = _BESSEL[order], xp.abs(x)
    small = polynomial(near, x * x / 4) * (size / 2) ** order
    large = polynomial(far, 1 / size) / xp.sqrt(size)
    result = xp.where(size < 20, *((small * xp.exp(-size), large) if scaled else (small, large * xp.exp(size))))
    return xp.copysign(result, x) if order else result


def _chebyshev(x: Any, k: int, latest: Any, earlier: Any) -> Any:
    return 2 * x * latest - earlier


# The polynomial of degree 1, and the step from degrees k and k - 1 to k + 1.
_RECURRENCES: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "chebyshev_polynomial_t": (lambda x: x, _chebyshev),
    "chebyshev_polynomial_u": (lambda x: 2 * x, _chebyshev),
    "chebyshev_polynomial_v": (lambda x: 2 * x - 1, _chebyshev),
    "chebyshev_polynomial_w": (lambda x: 2 * x + 1, _chebyshev),
    "hermite_polynomial_h": (lambda x: 2 * x, lambda x, k, p, q: 2 * (x * p - k * q)),
    "hermite_polynomial_he": (lambda x: x, lambda x, k, p, q: x * p - k * q),
    "laguerre_polynomial_l": (lambda x: 1 - x, lambda x, k, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1)),
    "legendre_polynomial_p": (lambda x: x, lambda x, k, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1)),
}


@_special_function
def orthogonal_polynomial(xp: ArrayModule, x: Any, n: Any, *, family: str) -> Any:
    first, step = _RECURRENCES[family.removeprefix("shifted_")]
    x, n = 2 * x - 1 if family.startswith("shifted_") else x, xp.where(xp.isfinite(n), xp.trunc(n), -1)
    result, latest, earlier = xp.where(n == 0, 1.0, 0.0), first(x), 1.0
    for degree in range(1, int(n.max()) + 1):
        result = xp.where(n == degree, latest, result)
        latest, earlier = step(x, degree, latest, earlier), latest
    return result


@pointwise(in_doubles=True)
def sinc(xp: ArrayModule, x: Any) -> Any:
    return xp.sinc(x)


@pointwise()
def logit(xp: ArrayModule, x: Any, eps: float | None) -> Any:
    if eps is not None:
        x = xp.where(x < eps, eps, xp.minimum(x, 1 - xp.asarray(eps, x.dtype)))
    return xp.log(x / (1 - x))


@pointwise()
def xlogy(xp: ArrayModule, a: Any, b: Any) -> Any:
    return xp.where((a == 0) & ~xp.isnan(b), 0, a * xp.log(b))


@pointwise()
def xlog1py(xp: ArrayModule, a: Any, b: Any) -> Any:
    return xp.where((a == 0) & ~xp.isnan(b), 0, a * xp.log1p(b))


@pointwise()
def entr(xp: ArrayModule, x: Any) -> Any:
    return xp.where(x < 0, -math.inf, xp.where(x == 0, 0, -x * xp.log(x)))

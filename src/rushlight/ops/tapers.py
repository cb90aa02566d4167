"""Window functions, which taper the ends of a stretch of signal."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Unpack

from rushlight.core import dtypes
from rushlight.core.checks import as_int
from rushlight.core.tensor import Tensor
from rushlight.ops.creation import Options, arange, created_from


def _window(name: str, size: int, sym: bool, height: Callable[[Tensor, int], Tensor], options: Options) -> Tensor:
    """`height(offsets, span)` takes distances from the middle. Unless `sym`, the last point is left out."""
    if as_int(name, size) < 0:
        raise ValueError(f"{name}: requires a non-negative window length, but got {size}")
    places, span = arange(size, dtype=dtypes.float64, device=options.get("device")), size - bool(sym)
    return created_from(name, height(places - span / 2, span) if size > 1 else places + 1, options)


def _require_positive(name: str, **settings: float) -> None:
    for key, value in settings.items():
        if not value > 0:
            raise ValueError(f"{name}: {key} must be positive, but is {value}")


def general_cosine(M: int, *, a: Iterable[float], sym: bool = True, **options: Unpack[Options]) -> Tensor:
    weights = list(a)
    if not weights:
        raise ValueError("general_cosine: the coefficients cannot be empty")

    def height(offsets: Tensor, span: int) -> Tensor:
        return sum((weight * (math.tau * k / span * offsets).cos() for k, weight in enumerate(weights)), 0 * offsets)

    return _window("general_cosine", M, sym, height, options)


def general_hamming(M: int, *, alpha: float = 0.54, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    return general_cosine(M, a=(alpha, 1 - alpha), sym=sym, **options)


def hamming(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    return general_hamming(M, sym=sym, **options)


def hann(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    return general_hamming(M, alpha=0.5, sym=sym, **options)


def blackman(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    return general_cosine(M, a=(0.42, 0.5, 0.08), sym=sym, **options)


def nuttall(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    return general_cosine(M, a=(0.3635819, 0.4891775, 0.1365995, 0.0106411), sym=sym, **options)


def bartlett(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    return _window("bartlett", M, sym, lambda offsets, span: 1 - 2 * offsets.abs() / span, options)


def cosine(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    return _window("cosine", M, sym, lambda offsets, span: (math.pi * offsets / (span + 1)).cos(), options)


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    _require_positive("gaussian", std=std)
    return _window("gaussian", M, sym, lambda offsets, span: (-0.5 * (offsets / std).square()).exp(), options)


def exponential(
    M: int, *, center: float | None = None, tau: float = 1.0, sym: bool = True, **options: Unpack[Options]
) -> Tensor:
    _require_positive("exponential", tau=tau)
    if sym and center is not None:
        raise ValueError(f"exponential: center must be None for a symmetric window, but is {center}")

    def height(offsets: Tensor, span: int) -> Tensor:
        return (-(offsets if center is None else offsets + span / 2 - center).abs() / tau).exp()

    if M == 1 and center:  # The only window whose single point need not be its peak.
        return exponential(2, center=center, tau=tau, sym=False, **options)[:1]
    return _window("exponential", M, sym, height, options)


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    if beta < 0:
        raise ValueError(f"kaiser: beta must be non-negative, but is {beta}")

    def height(offsets: Tensor, span: int) -> Tensor:
        return (beta * (1 - (2 * offsets / span).square()).sqrt()).i0() / offsets.new_full((), beta).i0()

    return _window("kaiser", M, sym, height, options)


# The older spellings, which are periodic by default.


def _length(name: str, length: int) -> int:
    if as_int(name, length) < 0:
        raise RuntimeError(f"{name}: requires a non-negative window_length, but got {length}")
    return length


def hann_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    return hann(_length("hann_window", window_length), sym=not periodic, **options)


def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Unpack[Options]
) -> Tensor:
    return general_cosine(_length("hamming_window", window_length), a=(alpha, beta), sym=not periodic, **options)


def blackman_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    return blackman(_length("blackman_window", window_length), sym=not periodic, **options)


def bartlett_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    return bartlett(_length("bartlett_window", window_length), sym=not periodic, **options)


def kaiser_window(window_length: int, periodic: bool = True, beta: float = 12.0, **options: Unpack[Options]) -> Tensor:
    return kaiser(_length("kaiser_window", window_length), beta=abs(beta), sym=not periodic, **options)

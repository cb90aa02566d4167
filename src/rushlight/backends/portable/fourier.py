"""Fourier transforms along one dimension."""

from __future__ import annotations

from rushlight.backends.interface import Array, Layout
from rushlight.backends.portable.registry import ArrayModule, kernel

_BYTES_PER_POINT = 256  # Twiddle factors and buffers, which are largest for a length with a large prime factor.


def _temporaries(x: Layout, *, dim: int, out: Layout, **_: object) -> int:
    # NumPy may transform single precision in double, through copies of the operand and the result.
    return 2 * x.nbytes + 3 * out.nbytes + _BYTES_PER_POINT * max(x.shape[dim], out.shape[dim])


@kernel(temporaries=_temporaries)
def fft(xp: ArrayModule, x: Array, *, dim: int, norm: str, inverse: bool, out: Array) -> None:
    out[...] = (xp.fft.ifft if inverse else xp.fft.fft)(x, axis=dim, norm=norm)


@kernel(temporaries=_temporaries)
def rfft(xp: ArrayModule, x: Array, *, dim: int, norm: str, out: Array) -> None:
    out[...] = xp.fft.rfft(x, axis=dim, norm=norm)


@kernel(temporaries=_temporaries)
def irfft(xp: ArrayModule, x: Array, *, dim: int, norm: str, size: int, out: Array) -> None:
    out[...] = xp.fft.irfft(x, size, axis=dim, norm=norm)

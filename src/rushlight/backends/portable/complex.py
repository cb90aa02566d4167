"""The parts of complex numbers."""

from __future__ import annotations

from rushlight.backends.interface import Array
from rushlight.backends.portable.registry import ArrayModule, kernel


@kernel()
def conj(xp: ArrayModule, x: Array, *, out: Array) -> None:
    xp.conjugate(x, out=out)


@kernel()
def complex_of(xp: ArrayModule, a: Array, b: Array, *, out: Array) -> None:
    out.real, out.imag = a, b


@kernel()
def angle(xp: ArrayModule, x: Array, *, out: Array) -> None:
    if x.dtype.kind == "c":
        xp.arctan2(x.imag, x.real, out=out)
    else:
        xp.arctan2(0, xp.add(x, 0, out=out), out=out)  # Adding 0 drops the sign of -0.0, whose angle is 0.

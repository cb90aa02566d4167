"""The rectifier's relatives. `out` may be the operand, so each writes it last."""

from __future__ import annotations

from rushlight.backends.interface import Array
from rushlight.backends.portable._half import working_dtype
from rushlight.backends.portable.registry import ArrayModule, Temporaries, kernel


def _working_copy(xp: ArrayModule, x: Array) -> Array:
    copy: Array = xp.array(x, working_dtype(x.dtype))
    return copy


def _copies(count: int) -> Temporaries:
    return lambda x, *_, out: count * x.numel * working_dtype(x.dtype).itemsize


@kernel(temporaries=_copies(2))
def elu(xp: ArrayModule, x: Array, scale: float, depth: float, rate: float, *, out: Array) -> None:
    below, above = _working_copy(xp, x), _working_copy(xp, x)
    xp.minimum(below, 0, out=below)
    below *= rate
    xp.expm1(below, out=below)
    below *= depth
    xp.maximum(above, 0, out=above)
    above *= scale
    xp.add(above, below, out=out)


@kernel(temporaries=_copies(1))
def hardswish(xp: ArrayModule, x: Array, *, out: Array) -> None:
    gate = _working_copy(xp, x)
    gate += 3
    xp.clip(gate, 0, 6, out=gate)
    gate *= x
    xp.divide(gate, 6, out=out)


@kernel(temporaries=_copies(1))
def mish(xp: ArrayModule, x: Array, *, out: Array) -> None:
    gate = _working_copy(xp, x)
    for step in (xp.exp, xp.log1p, xp.tanh):  # An overflow is harmless: tanh takes it to 1.
        step(gate, out=gate)
    xp.multiply(x, gate, out=out)

"""NumPy's rejection samplers, run on the host from a Philox key, so that a replay repeats them."""

from __future__ import annotations

import numpy as np

from rushlight.backends.interface import Array, Layout
from rushlight.backends.portable.registry import ArrayModule, kernel


def _temporaries(*operands: object, out: Layout) -> int:
    return 40 * out.numel


def _draw(name: str, key: int, *parameters: Array) -> Array:
    try:
        values: Array = getattr(np.random.Generator(np.random.Philox(key=key)), name)(*parameters)
    except ValueError as error:
        raise RuntimeError(f"{name}: a parameter is out of range: {error}") from None
    return values


@kernel(temporaries=_temporaries)
def standard_gamma(xp: ArrayModule, key: int, concentration: Array, *, out: Array) -> None:
    # An underflow to 0 would leave the support.
    out[...] = xp.maximum(_draw("standard_gamma", key, concentration), np.finfo(out.dtype).tiny)


@kernel(temporaries=_temporaries)
def binomial(xp: ArrayModule, key: int, count: Array, prob: Array, *, out: Array) -> None:
    out[...] = _draw("binomial", key, count.astype(np.int64), prob)

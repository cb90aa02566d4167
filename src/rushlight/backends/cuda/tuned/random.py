"""Plans kernels/random.cu."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rushlight.backends.cuda import faults
from rushlight.backends.cuda.arrays import DeviceArray
from rushlight.backends.cuda.launching import Unsigned, kernel
from rushlight.backends.cuda.registry import FLOATS, tuned
from rushlight.backends.cuda.tuned._walks import REALS, blocks_for, dimensions, walk_along, walk_over, widened
from rushlight.backends.interface import Launch, Layout
from rushlight.backends.portable.philox import dropout_rule
from rushlight.backends.twister import Draws

if TYPE_CHECKING:
    from rushlight.backends.cuda.backend import CudaDevice

_WORDS, _COUNTERS = 4, 16  # As in kernels/philox.cuh.
_DRAWN_BYTES = 4 * _WORDS

_BAD_CHANCE = faults.register(
    lambda bits, _: RuntimeError(f"bernoulli: expects p to be in [0, 1], but found {np.uint32(bits).view(np.float32)}")
)


@tuned()
def dropout(device: CudaDevice, x: Layout, key: type, p: type, *, out: Layout) -> Launch | None:
    if x.dtype.name not in FLOATS:
        return None
    dims = dimensions(out.shape, out.strides, x.strides, row_major=True)
    lanes = 4 if len(dims) == 1 or dims[0].size % 4 == 0 else 1  # Only the last run may be short.
    walk = walk_along(dims, lanes)
    threads = -(-out.numel // (_WORDS * _COUNTERS)) * (_COUNTERS // lanes)
    drop = kernel("random.cu", f"strided::dropout<{lanes}>", walk.parameter, x.dtype, x.dtype, Unsigned, int, float)

    def run(x: DeviceArray, key: int, p: float, out: DeviceArray) -> None:
        drop(blocks_for(threads), walk.words, out, x, key, *dropout_rule(p))

    return Launch(run)


def _continuous(name: str, device: CudaDevice, draws: type, *numbers: type, out: Layout) -> Launch | None:
    if out.dtype.name not in FLOATS:
        return None
    lanes = _DRAWN_BYTES // widened(out.dtype).itemsize
    walk = walk_over(out, lanes=lanes)
    sample = kernel("random.cu", f"strided::{name}<{lanes}>", walk.parameter, out.dtype, Unsigned, float, float)
    return Launch(
        lambda draws, first, second, out: sample(walk.blocks, walk.words, out, draws.philox_key(), first, second)
    )


for _name in ("uniform", "normal"):
    tuned(name=_name)(partial(_continuous, _name))


@tuned()
def integers(device: CudaDevice, draws: type, low: type, span: type, *, wide: bool, out: Layout) -> Launch | None:
    """Every draw has 64 bits, whatever `wide` says: that is there to repeat PyTorch's stream on the CPU."""
    if out.dtype.name not in REALS:
        return None
    lanes = _DRAWN_BYTES // 8
    walk = walk_over(out, lanes=lanes)
    sample = kernel("random.cu", f"strided::integers<{lanes}>", walk.parameter, out.dtype, *[Unsigned] * 3)

    def run(draws: Draws, low: int, span: int, out: DeviceArray) -> None:
        sample(walk.blocks, walk.words, out, draws.philox_key(), low % 2**64, span % 2**64)

    return Launch(run)


@tuned()
def bernoulli(device: CudaDevice, draws: type, p: Layout | type, *, out: Layout) -> Launch | None:
    chance = p.dtype if isinstance(p, Layout) else np.dtype(np.float64 if out.dtype == np.float64 else np.float32)
    if out.dtype.name not in REALS or chance.name not in FLOATS:
        return None
    walk = walk_over(out, p, lanes=_WORDS)
    parameters = walk.parameter, out.dtype, Unsigned, chance, float, faults.FAULT, int
    sample = kernel("random.cu", f"strided::bernoulli<{_WORDS}>", *parameters)

    def run(draws: Draws, p: Any, out: DeviceArray) -> None:
        chances, common = (p, 0) if isinstance(p, DeviceArray) else (None, p)
        sample(walk.blocks, walk.words, out, draws.philox_key(), chances, common, device.faults.address, _BAD_CHANCE)

    return Launch(run)

"""Plans kernels/reduction.cu."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from rushlight.backends.cuda.arrays import DeviceArray
from rushlight.backends.cuda.launching import C_TYPES, kernel
from rushlight.backends.cuda.registry import FLOATS, tuned
from rushlight.backends.cuda.tuned._walks import REALS, THREADS, blocks_for, dimensions, lanes_of, walk_along, widened
from rushlight.backends.interface import Launch, Layout, Shape

if TYPE_CHECKING:
    from rushlight.backends.cuda.backend import CudaDevice

_WARP = 32
# Enough blocks to fill an A100 or an H100. It is fixed, so that the order of a sum is the same on any device.
_FULL_GRID = 1024
_RUNS_PER_THREAD = 4  # With fewer, joining the threads' results would cost more than it saves.
_RUNS_PER_SHARE = 16  # For each thread, likewise, before a second launch pays.


class _Reduction(NamedTuple):
    """The terms are joined, and then either divided by `divisor` or taken to the root `power`."""

    join: str
    identity: float
    term: str = "kItself"
    divisor: int = 1
    power: float = 1


def _plan(how: _Reduction, x: Layout, dims: Shape, out: Layout, may_share: bool = True) -> Launch | None:
    if not out.is_contiguous:
        return None
    others = [dim for dim in range(x.ndim) if dim not in dims]
    shape = tuple(x.shape[dim] for dim in others)
    dense = tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))
    kept_dims = dimensions(shape, tuple(x.strides[dim] for dim in others), dense)
    reduced_dims = dimensions(tuple(x.shape[dim] for dim in dims), tuple(x.strides[dim] for dim in dims))

    # Lanes and neighbouring threads go along whichever side is denser in memory.
    is_inner = (reduced_dims[0].strides[0] or math.inf) <= (kept_dims[0].strides[0] or math.inf)
    lanes = lanes_of(x.dtype)
    kept, reduced = walk_along(kept_dims, 1 if is_inner else lanes), walk_along(reduced_dims, lanes if is_inner else 1)
    useful = _power_of_two(reduced.runs // _RUNS_PER_THREAD)
    if is_inner:
        members, spacing = min(max(useful, min(_power_of_two(reduced.runs), _WARP)), THREADS), 1
    else:
        members = min(useful, THREADS // min(_power_of_two(kept.runs), _WARP))
        spacing = THREADS // members
    blocks = blocks_for(kept.runs * members)
    shares = max(min(_FULL_GRID // blocks, reduced.runs // (members * _RUNS_PER_SHARE)), 1) if may_share else 1

    wide = widened(out.dtype)
    reduce = kernel(
        "reduction.cu",
        f"strided::reduce<rushlight::strided::Term::{how.term}, "
        f"rushlight::formulas::{how.join}<{C_TYPES[wide.name]}>, {lanes}, {THREADS}>",
        *(kept.parameter, reduced.parameter, x.dtype, out.dtype, wide),
        *(int, int, int, int, float if wide.kind == "f" else int, float, float),
    )
    settings = out.numel, is_inner, members, spacing, how.identity, how.divisor, how.power
    if shares == 1:
        return Launch(lambda x, out: reduce(blocks, kept.words, reduced.words, x, out, None, *settings))

    partials = Layout((shares, out.numel), (out.numel, 1), wide)
    last = _plan(how._replace(term="kItself"), partials, (0,), out, may_share=False)
    assert last is not None

    def run(x: DeviceArray, out: DeviceArray, scratch: DeviceArray) -> None:
        reduce((blocks, shares, 1), kept.words, reduced.words, x, None, scratch, *settings)
        last.run(scratch, out)

    return Launch(run, scratch=partials.nbytes)


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


@tuned(name="sum")
def total(device: CudaDevice, x: Layout, *, dims: Shape, keepdim: bool, out: Layout) -> Launch | None:
    return _plan(_Reduction("add", 0), x, dims, out) if x.dtype.name in REALS else None


@tuned()
def mean(device: CudaDevice, x: Layout, *, dims: Shape, keepdim: bool, out: Layout) -> Launch | None:
    return _plan(_Reduction("add", 0, divisor=x.numel // out.numel), x, dims, out) if x.dtype.name in FLOATS else None


_RANGES = {**dict.fromkeys(FLOATS, (-math.inf, math.inf)), "int64": (-(2**63), 2**63 - 1), "bool": (0, 1)}


@tuned()
def amax(device: CudaDevice, x: Layout, *, dims: Shape, keepdim: bool, out: Layout) -> Launch | None:
    return _plan(_Reduction("maximum", _RANGES[x.dtype.name][0]), x, dims, out) if x.dtype.name in _RANGES else None


@tuned()
def amin(device: CudaDevice, x: Layout, *, dims: Shape, keepdim: bool, out: Layout) -> Launch | None:
    return _plan(_Reduction("minimum", _RANGES[x.dtype.name][1]), x, dims, out) if x.dtype.name in _RANGES else None


@tuned(name="any")
def any_true(device: CudaDevice, x: Layout, *, dims: Shape, keepdim: bool, out: Layout) -> Launch | None:
    return _plan(_Reduction("maximum", 0), x, dims, out) if x.dtype.kind == "b" else None


@tuned(name="all")
def all_true(device: CudaDevice, x: Layout, *, dims: Shape, keepdim: bool, out: Layout) -> Launch | None:
    return _plan(_Reduction("minimum", 1), x, dims, out) if x.dtype.kind == "b" else None


@tuned()
def vector_norm(device: CudaDevice, x: Layout, *, dims: Shape, keepdim: bool, p: float, out: Layout) -> Launch | None:
    if x.dtype.name not in FLOATS or p <= 0:
        return None
    if p == math.inf:
        return _plan(_Reduction("maximum", 0, "kMagnitude"), x, dims, out)
    term = "kMagnitude" if p == 1 else "kSquare" if p == 2 else "kPower"
    return _plan(_Reduction("add", 0, term, power=p), x, dims, out)

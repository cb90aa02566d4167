"""Plans kernels/cross_entropy.cu."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from rushlight.backends.cuda import faults
from rushlight.backends.cuda.registry import FLOATS, tuned
from rushlight.backends.cuda.tuned._lines import (
    FLOAT64,
    INT64,
    PLAN,
    TRIPLE,
    Teams,
    all_contiguous,
    kernel,
    shape_around,
    strides_around,
    teams_along,
)
from rushlight.backends.cuda.tuned._walks import THREADS, blocks_for, widened
from rushlight.backends.interface import Launch, Layout

if TYPE_CHECKING:
    from rushlight.backends.cuda.backend import CudaDevice

_FILE = "cross_entropy.cu"
_OPTIONS = (int, float, faults.FAULT, int)  # ignore_index, smoothing, and where and how to report a bad class.

_BAD_CLASS = faults.register(
    lambda index, classes: IndexError(f"cross_entropy: Target {index} is out of bounds for {classes} classes")
)


def _positions(x: Layout, *others: Layout | None) -> Teams | None:
    strides = strides_around(x, 1, 2)
    if not (x.dtype.name in FLOATS and strides and all_contiguous(*others)):
        return None
    return teams_along(shape_around(x, 1, 2), strides, x.dtype)


@tuned()
def cross_entropy(
    device: CudaDevice,
    x: Layout,
    target: Layout,
    weight: Layout | None,
    *,
    reduction: str,
    ignore_index: int,
    smoothing: float,
    out: tuple[Layout, Layout],
) -> Launch | None:
    teams, t = _positions(x, target, weight, *out), x.dtype
    if teams is None:
        return None
    losses = partial(
        kernel(_FILE, "cross_entropy", (t,), PLAN, TRIPLE, *_OPTIONS, t, INT64, t, t, widened(t), FLOAT64),
        *(teams.blocks, teams.plan, strides_around(x, 1, 2)),
        *(ignore_index, smoothing, device.faults.address, _BAD_CLASS),
    )
    if reduction == "none":
        return Launch(lambda *arrays: losses(*arrays, None))
    finish, blocks = kernel(_FILE, "finish_cross_entropy", (t,), int, int, FLOAT64, t), teams.blocks

    def run(x: Any, target: Any, weight: Any, loss: Any, normalizers: Any, partials: Any) -> None:
        losses(x, target, weight, None, normalizers, partials)
        finish(1, blocks, reduction == "mean", partials, loss)

    return Launch(run, 2 * blocks * FLOAT64.itemsize)


@tuned()
def cross_entropy_backward(
    device: CudaDevice,
    grad: Layout,
    x: Layout,
    *others: Layout | None,
    reduction: str,
    ignore_index: int,
    smoothing: float,
    out: Layout,
) -> Launch | None:
    teams, t, out_strides = _positions(x, grad, *others), x.dtype, strides_around(out, 1, 2)
    if teams is None or out_strides is None or grad.dtype != t:
        return None
    blocks = min(blocks_for(teams.lines), THREADS)  # Every block of the gradient adds these up again, in one step.
    arrays = t, t, INT64, t, widened(t), t, FLOAT64
    gradient = partial(
        kernel(_FILE, "cross_entropy_backward", (t,), PLAN, TRIPLE, TRIPLE, int, *_OPTIONS, int, *arrays),
        *(teams.blocks, teams.plan, strides_around(x, 1, 2), out_strides, int(reduction == "none")),
        *(ignore_index, smoothing, device.faults.address, _BAD_CLASS, blocks),
    )
    if reduction != "mean":
        return Launch(lambda *arrays: gradient(*arrays, None))
    sum_weights = kernel(_FILE, "sum_target_weights", (t,), int, int, int, INT64, t, FLOAT64)

    def run(grad: Any, x: Any, target: Any, weight: Any, normalizers: Any, out: Any, partials: Any) -> None:
        sum_weights(blocks, teams.lines, teams.width, ignore_index, target, weight, partials)
        gradient(grad, x, target, weight, normalizers, out, partials)

    return Launch(run, blocks * FLOAT64.itemsize)

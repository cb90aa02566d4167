"""Plans kernels/layer_norm.cu and batch_norm.cu."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from rushlight.backends.cuda.arrays import DeviceArray
from rushlight.backends.cuda.launching import Kernel
from rushlight.backends.cuda.registry import FLOATS, tuned
from rushlight.backends.cuda.tuned._lines import (
    MAX_WIDTH,
    PLAN,
    TRIPLE,
    DType,
    Teams,
    all_contiguous,
    divisor,
    kernel,
    shape_around,
    strides_around,
    teams,
    teams_along,
)
from rushlight.backends.cuda.tuned._walks import blocks_for, widened
from rushlight.backends.interface import Launch, Layout, Shape

if TYPE_CHECKING:
    from rushlight.backends.cuda.backend import CudaDevice

_SECTOR_BYTES = 32  # The least that the device reads from memory at once.
_CHANNELS = (PLAN, TRIPLE, TRIPLE)  # The first parameters of a kernel in batch_norm.cu.


def _statistics(
    device: CudaDevice, lines: Teams, dtype: DType, first_pass: Kernel, *settings: Any, of_moments: bool = False
) -> Launch:
    """Two numbers for each line, by a kernel that ends in `deliver`. `run` takes its operands as a tuple."""
    parts, sums = lines.parts(device), widened(dtype)
    joining = lines.of_parts(parts, sums)
    finish = kernel("statistics.cu", "finish_statistics", (sums, of_moments), PLAN, sums, sums, sums)
    begin = partial(first_pass, (lines.blocks, parts, 1), lines.plan, *settings)

    def run(operands: tuple[Any, ...], first: DeviceArray, second: DeviceArray, scratch: Any = None) -> None:
        begin(*operands, scratch, first, second)
        if parts > 1:
            finish(joining.blocks, joining.plan, scratch, first, second)

    return Launch(run, 0 if parts == 1 else parts * lines.lines * (3 if of_moments else 2) * sums.itemsize)


def _parameter_dtype(x: Layout, *parameters: Layout | None) -> DType:
    return next((each.dtype for each in parameters if each is not None), x.dtype)


def _rows(x: Layout, shape: Shape, *others: Layout | None) -> Teams | None:
    width = math.prod(shape)
    if x.dtype.name not in FLOATS or not all_contiguous(x, *others):
        return None
    return teams_along((x.numel // width, width, 1), (width, 1, 0), x.dtype)


@tuned()
def layer_norm(
    device: CudaDevice, x: Layout, *affine: Layout | None, shape: Shape, eps: float, centered: bool, out: Layout
) -> Launch | None:
    rows = _rows(x, shape, *affine, out)
    if rows is None:
        return None
    t, p = x.dtype, _parameter_dtype(x, *affine)
    run = kernel("layer_norm.cu", "layer_norm", (t, p), PLAN, float, int, t, p, p, t)
    return Launch(partial(run, rows.blocks, rows.plan, eps, centered))


@tuned()
def layer_norm_backward(
    device: CudaDevice,
    grad: Layout,
    x: Layout,
    weight: Layout | None,
    *,
    shape: Shape,
    eps: float,
    centered: bool,
    out: tuple[Layout, ...],
) -> Launch | None:
    rows = _rows(x, shape, grad, weight, *out)
    if rows is None or rows.lines > MAX_WIDTH or grad.dtype != x.dtype:
        return None
    t, p, w = x.dtype, _parameter_dtype(x, weight), widened(x.dtype)
    by_rows = kernel("layer_norm.cu", "layer_norm_backward", (t, p), PLAN, float, int, t, t, p, t, w, w)
    by_columns = kernel("layer_norm.cu", "layer_norm_affine_backward", (t,), PLAN, t, t, w, w, w, w, w)
    sums = _statistics(device, teams((1, rows.lines, rows.width), t, abreast=rows.width), t, by_columns)
    per_row = rows.lines * w.itemsize

    def run(grad: Any, x: Any, weight: Any, grad_x: Any, grad_weight: Any, grad_bias: Any, scratch: Any) -> None:
        means, inverses, partials = (scratch.address + place * per_row for place in range(3))
        by_rows(rows.blocks, rows.plan, eps, centered, grad, x, weight, grad_x, means, inverses)
        sums.run((grad, x, means, inverses), grad_weight, grad_bias, partials)

    return Launch(run, 2 * per_row + sums.scratch)


class _Channels(NamedTuple):
    teams: Teams
    strides: Shape
    run: Shape  # The places in a sample, as a divisor.

    def each_element(self, device: CudaDevice, kernel: Kernel, eps: float) -> Callable[..., None]:
        grid = self.teams.blocks, self.teams.parts(device), 1
        return partial(kernel, grid, self.teams.plan, self.strides, self.run, eps)


def _channels(x: Layout, *others: Layout | None) -> _Channels | None:
    """None unless all that are batches have the dtype and the layout of `x`, and all vectors are contiguous."""
    (samples, channels, places), strides = shape_around(x, 1, 2), strides_around(x, 1, 2)
    alike = all(
        each.is_contiguous if each.ndim == 1 else each.dtype == x.dtype and strides_around(each, 1, 2) == strides
        for each in others
        if each is not None
    )
    if not (x.dtype.name in FLOATS and alike and strides) or max(samples * places, channels) > MAX_WIDTH:
        return None
    shape = 1, samples * places, channels
    if channels > 1 and strides[1] * x.dtype.itemsize < _SECTOR_BYTES:
        return _Channels(teams(shape, x.dtype, abreast=channels), strides, divisor(places))
    return _Channels(teams(shape, x.dtype, run=places), strides, divisor(places))


def _normalizer(t: DType, p: DType, s: DType) -> Kernel:
    return kernel("batch_norm.cu", "batch_norm_eval", (t, p, s), *_CHANNELS, float, t, p, p, s, s, t)


@tuned()
def batch_norm(
    device: CudaDevice, x: Layout, *affine: Layout | None, eps: float, out: tuple[Layout, ...]
) -> Launch | None:
    channels = _channels(x, *affine, *out)
    if channels is None:
        return None
    t, w = x.dtype, widened(x.dtype)
    measure = kernel("batch_norm.cu", "batch_statistics", (t,), *_CHANNELS, t, w, w, w)
    moments = _statistics(device, channels.teams, t, measure, channels.strides, channels.run, of_moments=True)
    normalize = channels.each_element(device, _normalizer(t, _parameter_dtype(x, *affine), w), eps)

    def run(x: Any, weight: Any, bias: Any, y: Any, mean: Any, variance: Any, scratch: Any = None) -> None:
        moments.run((x,), mean, variance, scratch)
        normalize(x, weight, bias, mean, variance, y)

    return Launch(run, moments.scratch)


@tuned()
def batch_norm_eval(
    device: CudaDevice,
    x: Layout,
    weight: Layout | None,
    bias: Layout | None,
    mean: Layout,
    variance: Layout,
    *,
    eps: float,
    out: Layout,
) -> Launch | None:
    channels = _channels(x, weight, bias, mean, variance, out)
    if channels is None:
        return None
    normalize = _normalizer(x.dtype, _parameter_dtype(x, weight, bias, mean), mean.dtype)
    return Launch(channels.each_element(device, normalize, eps))


@tuned()
def batch_norm_affine_backward(
    device: CudaDevice, grad: Layout, x: Layout, mean: Layout, variance: Layout, *, eps: float, out: tuple[Layout, ...]
) -> Launch | None:
    channels = _channels(x, grad, mean, variance, *out)
    if channels is None:
        return None
    t, s, w = x.dtype, mean.dtype, widened(x.dtype)
    add_up = kernel("batch_norm.cu", "batch_norm_affine_backward", (t, s), *_CHANNELS, float, t, t, s, s, w, w, w)
    sums = _statistics(device, channels.teams, t, add_up, channels.strides, channels.run, eps)
    return Launch(lambda *arrays: sums.run(arrays[:4], *arrays[4:]), sums.scratch)


@tuned()
def batch_norm_backward(
    device: CudaDevice, grad: Layout, x: Layout, weight: Layout | None, *statistics: Layout, eps: float, out: Layout
) -> Launch | None:
    channels = _channels(x, grad, weight, *statistics, out)
    t, p, w = x.dtype, _parameter_dtype(x, weight), widened(x.dtype)
    if channels is None or any(each.dtype != w for each in statistics):
        return None
    run = kernel("batch_norm.cu", "batch_norm_backward", (t, p), *_CHANNELS, float, t, t, p, w, w, w, w, t)
    return Launch(channels.each_element(device, run, eps))


@tuned()
def update_running_statistics(
    device: CudaDevice, mean: Layout, variance: Layout, momentum: type, correction: type, *, out: tuple[Layout, ...]
) -> Launch | None:
    s, w = out[0].dtype, mean.dtype
    if s != out[1].dtype or not all_contiguous(mean, variance, *out):
        return None
    run = kernel("batch_norm.cu", "update_running_statistics", (s,), int, w, w, float, float, s, s)
    return Launch(partial(run, blocks_for(mean.numel), mean.numel))

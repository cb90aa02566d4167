"""Plans kernels/pooling.cu."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from rushlight.backends.cuda.launching import Ints
from rushlight.backends.cuda.registry import FLOATS, tuned
from rushlight.backends.cuda.tuned._lines import divisor, kernel
from rushlight.backends.cuda.tuned._walks import blocks_for
from rushlight.backends.interface import Launch, Layout, Shape

if TYPE_CHECKING:
    from rushlight.backends.cuda.backend import CudaDevice

_FILE = "pooling.cu"
_GEOMETRY, _STRIDES = (Ints(11),) * 3, Ints(4)
_LIMIT = 2**31


def _batched(layout: Layout) -> Layout:
    return layout if layout.ndim == 4 else Layout((1, *layout.shape), (0, *layout.strides), layout.dtype)


def _grid(out: Layout) -> Shape | None:
    """The number of elements, whether channels are last, and the channels, rows and columns as divisors."""
    shape, strides, dtype = _batched(out)
    moved = Layout((shape[0], *shape[2:], shape[1]), (strides[0], *strides[2:], strides[1]), dtype)
    if out.numel >= _LIMIT or not (out.is_contiguous or moved.is_contiguous):
        return None
    return out.numel, not out.is_contiguous, *divisor(shape[1]), *divisor(shape[2]), *divisor(shape[3])


def _axis(size: int, windows: int, taps: int, stride: int, padding: int, dilation: int, scale: int) -> Shape | None:
    if (size + 2 * padding + 1) * scale + (taps + 1) * dilation + windows * stride >= _LIMIT:
        return None
    return size, windows, taps, padding, dilation, *divisor(stride), *divisor(scale)


def _geometry(
    image: Layout,
    pooled: Layout,
    out: Layout,
    kernel_size: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape = (1, 1),
    scale: Shape = (1, 1),
) -> tuple[Any, ...] | None:
    """The blocks, and the arguments that every kernel starts with."""
    if out.ndim not in (3, 4) or kernel_size[0] * kernel_size[1] >= _LIMIT:
        return None
    axes = map(_axis, image.shape[-2:], pooled.shape[-2:], kernel_size, stride, padding, dilation, scale)
    geometry = blocks_for(out.numel), _grid(out), *axes
    return None if None in geometry else geometry


@tuned()
def max_pool2d(device: CudaDevice, x: Layout, *, out: tuple[Layout, Layout], **window: Shape) -> Launch | None:
    values, places = out
    geometry, t, p = _geometry(x, values, values, **window), x.dtype, places.dtype
    if geometry is None or t.name not in FLOATS or _grid(places) != _grid(values):
        return None
    run = kernel(_FILE, "max_pool2d", (t, p), *_GEOMETRY, _STRIDES, t, t, p)
    return Launch(partial(run, *geometry, _batched(x).strides))


@tuned()
def max_pool2d_backward(
    device: CudaDevice, grad: Layout, places: Layout, *, out: Layout, **window: Shape
) -> Launch | None:
    geometry, t, p = _geometry(out, grad, out, **window), out.dtype, places.dtype
    if geometry is None or t.name not in FLOATS or grad.dtype != t:
        return None
    run = kernel(_FILE, "max_pool2d_backward", (t, p), *_GEOMETRY, _STRIDES, _STRIDES, t, p, t)
    return Launch(partial(run, *geometry, _batched(grad).strides, _batched(places).strides))


def _plan_average(
    name: str,
    device: CudaDevice,
    given: Layout,
    *,
    count_include_pad: bool,
    divisor: int | None,
    out: Layout,
    **window: Shape,
) -> Launch | None:
    image, pooled = (given, out) if name == "avg_pool2d" else (out, given)
    geometry, t = _geometry(image, pooled, out, **window), out.dtype
    if geometry is None or t.name not in (*FLOATS, "int64") or given.dtype != t:
        return None
    run = kernel(_FILE, name, (t,), *_GEOMETRY, _STRIDES, int, int, t, t)
    return Launch(partial(run, *geometry, _batched(given).strides, count_include_pad, divisor or 0))


for _name in ("avg_pool2d", "avg_pool2d_backward"):
    tuned(name=_name)(partial(_plan_average, _name))

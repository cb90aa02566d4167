"""Discrete Fourier transforms. Those of several dimensions are one-dimensional ones in turn."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol, Unpack

from rushlight.backends.interface import Shape
from rushlight.core import dtypes
from rushlight.core.checks import as_int, as_ints, tensor_spec, wrap_dim, wrap_dims
from rushlight.core.dispatch import apply
from rushlight.core.op import Op, primitive
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor
from rushlight.ops.complex import conj
from rushlight.ops.creation import Options, arange, created_from
from rushlight.ops.destination import deliver
from rushlight.ops.joining import cat
from rushlight.ops.precision import autocast_wide
from rushlight.ops.spellings import numpy_spellings

_OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


class Transform(Op):
    """A transform along `dim`. Its `norm` has NumPy's meaning."""

    holomorphic = False

    def flops(self, x: Spec) -> int:
        return 5 * x.numel * x.numel.bit_length()


@primitive
class FftC2C(Transform):
    dim: int
    norm: str
    inverse: bool
    kernel = "fft"

    def infer(self, x: Spec) -> Spec:
        return x.new()

    def grad_x(self, grad: Tensor) -> Tensor:
        return apply(FftC2C(self.dim, _OPPOSITE_NORM[self.norm], not self.inverse), grad)


@primitive
class FftR2C(Transform):
    dim: int
    norm: str
    kernel = "rfft"

    def infer(self, x: Spec) -> Spec:
        return x.with_size(self.dim, x.shape[self.dim] // 2 + 1).new(dtype=x.dtype.to_complex())

    def grad_x(self, grad: Tensor, x_spec: Spec) -> Tensor:
        size = x_spec.shape[self.dim]
        return apply(FftC2R(self.dim, _OPPOSITE_NORM[self.norm], size), grad / _multiplicity(grad, self.dim, size))


@primitive
class FftC2R(Transform):
    dim: int
    norm: str
    size: int
    kernel = "irfft"

    def infer(self, x: Spec) -> Spec:
        return x.with_size(self.dim, self.size).new(dtype=x.dtype.to_real())

    def grad_x(self, grad: Tensor) -> Tensor:
        half = apply(FftR2C(self.dim, _OPPOSITE_NORM[self.norm]), grad)
        return half * _multiplicity(half, self.dim, self.size)


def _multiplicity(half: Tensor, dim: int, size: int) -> Tensor:
    """How often each frequency of a half spectrum occurs in the whole one, shaped to broadcast with it."""
    counts = half.new_ones(half.shape[dim], *[1] * (half.ndim - dim - 1), dtype=half.dtype.to_real())
    counts[1 : (size + 1) // 2] = 2
    return counts


def _resized(x: Tensor, dim: int, size: int) -> Tensor:
    """Cut short, or padded with zeros."""
    missing = size - x.shape[dim]
    if missing > 0:
        return cat([x, x.new_zeros(x._spec.with_size(dim, missing).shape)], dim)
    return x.narrow(dim, 0, size) if missing else x


def _points(name: str, shape: Shape, sizes: Any, dims: Any, halved: bool) -> dict[int, int]:
    """The signal's size for each dimension to transform. If `halved`, the last of them holds half a spectrum."""
    sizes = None if sizes is None else as_ints(name, [sizes])
    if sizes is not None and len(sizes) > len(shape):
        raise RuntimeError(f"{name}: got {len(sizes)} sizes for a tensor of shape {shape}")
    dims = range(-len(shape if sizes is None else sizes), 0) if dims is None else as_ints(name, [dims])
    if dims and not shape:
        raise IndexError(f"{name}: Dimension specified as {dims[0]} but tensor has no dimensions")
    dims = wrap_dims(name, dims, len(shape))
    if sizes is not None and len(sizes) != len(dims):
        raise RuntimeError(f"{name}: dim and shape must have the same length, but are {dims} and {sizes}")
    points = {}
    for dim, size in zip(dims, sizes or [-1] * len(dims), strict=True):
        points[dim] = size if size != -1 else 2 * (shape[dim] - 1) if halved and dim == dims[-1] else shape[dim]
        if points[dim] < 1:
            raise RuntimeError(f"{name}: Invalid number of data points ({points[dim]}) specified")
    return points


def _transform(name: str, input: Tensor, sizes: Any, dims: Any, norm: str | None, out: Tensor | None) -> Tensor:
    """Any of the transforms, told apart by the start of its name."""
    kind, spec, norm = name.rstrip("2n"), tensor_spec(name, input), norm or "backward"
    if norm not in _OPPOSITE_NORM:
        raise RuntimeError(f"{name}: Invalid normalization mode {norm!r}; use one of {tuple(_OPPOSITE_NORM)}")
    dtype = spec.dtype if spec.dtype.is_differentiable else dtypes.get_default_dtype()
    from_real, to_real = kind in ("rfft", "ihfft"), kind in ("irfft", "hfft")
    if dtype.itemsize < 4 or (from_real and dtype.is_complex):
        raise RuntimeError(f"{name}: Unsupported dtype {dtype}")
    points = _points(name, spec.shape, sizes, dims, halved=to_real)
    if not points and (from_real or to_real):
        raise RuntimeError(f"{name} must transform at least one axis")

    x = input.to(dtype if from_real else dtype.to_complex())
    # The Hermitian transforms are the real ones of the opposite direction, conjugated.
    if kind in ("hfft", "ihfft"):
        x, norm = conj(x), _OPPOSITE_NORM[norm]
    if from_real or to_real:
        last, count = points.popitem()
    if from_real:
        x = apply(FftR2C(last, norm), _resized(x, last, count))
    for dim, size in points.items():
        x = apply(FftC2C(dim, norm, inverse=to_real or kind == "ifft"), _resized(x, dim, size))
    if to_real:
        x = apply(FftC2R(last, norm, count), _resized(x, last, count // 2 + 1))
    return deliver(name, conj(x) if kind == "ihfft" else x, out)


class _OfOneDimension(Protocol):
    def __call__(
        self, input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None, *, out: Tensor | None = None
    ) -> Tensor: ...


class _OfSeveralDimensions(Protocol):
    def __call__(
        self,
        input: Tensor,
        s: Sequence[int] | None = None,
        dim: Sequence[int] | None = ...,
        norm: str | None = None,
        *,
        out: Tensor | None = None,
    ) -> Tensor: ...


def _family(name: str) -> tuple[_OfOneDimension, _OfSeveralDimensions, _OfSeveralDimensions]:
    """A transform of one, two, and any number of dimensions."""

    @autocast_wide
    def one(input: Tensor, n: Any = None, dim: int = -1, norm: str | None = None, *, out: Any = None) -> Tensor:
        if n is not None and as_int(name, n) < 1:
            raise RuntimeError(f"{name}: Invalid number of data points ({n}) specified")
        return _transform(name, input, n, as_int(name, dim), norm, out)

    @autocast_wide
    def two(input: Tensor, s: Any = None, dim: Any = (-2, -1), norm: str | None = None, *, out: Any = None) -> Tensor:
        return _transform(f"{name}2", input, s, dim, norm, out)

    @autocast_wide
    def many(input: Tensor, s: Any = None, dim: Any = None, norm: str | None = None, *, out: Any = None) -> Tensor:
        return _transform(f"{name}n", input, s, dim, norm, out)

    for function, suffix in ((one, ""), (two, "2"), (many, "n")):
        function.__name__ = function.__qualname__ = name + suffix
    return numpy_spellings(one), numpy_spellings(two), numpy_spellings(many)


fft, fft2, fftn = _family("fft")
ifft, ifft2, ifftn = _family("ifft")
rfft, rfft2, rfftn = _family("rfft")
irfft, irfft2, irfftn = _family("irfft")
hfft, hfft2, hfftn = _family("hfft")
ihfft, ihfft2, ihfftn = _family("ihfft")


def _shift(name: str, input: Tensor, dim: int | Sequence[int] | None, direction: int) -> Tensor:
    shape = tensor_spec(name, input).shape
    dims = range(len(shape)) if dim is None else [wrap_dim(name, each, len(shape)) for each in as_ints(name, [dim])]
    return input.roll([direction * (shape[each] // 2) for each in dims], tuple(dims)) if shape else input.clone()


def fftshift(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    return _shift("fftshift", input, dim, 1)


def ifftshift(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    return _shift("ifftshift", input, dim, -1)


def fftfreq(n: int, d: float = 1.0, **options: Unpack[Options]) -> Tensor:
    cycles = arange(as_int("fftfreq", n), dtype=dtypes.float64, device=options.get("device"))
    cycles[(n + 1) // 2 :] -= n
    return created_from("fftfreq", cycles / (n * d), options)


def rfftfreq(n: int, d: float = 1.0, **options: Unpack[Options]) -> Tensor:
    cycles = arange(as_int("rfftfreq", n) // 2 + 1, dtype=dtypes.float64, device=options.get("device"))
    return created_from("rfftfreq", cycles / (n * d), options)

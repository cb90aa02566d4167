"""`Spec`: all that is known of a tensor without its data."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, overload

from rushlight.backends.interface import Layout, Shape
from rushlight.core import devices, dtypes

MAX_DIMS = 64  # NumPy's limit, and PyTorch's.
_MAX_BYTES = 2**63 - 1


class Size(tuple[int, ...]):
    """A tensor's shape."""

    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)

    @overload
    def __getitem__(self, index: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> Size: ...
    def __getitem__(self, index: SupportsIndex | slice) -> int | Size:
        return Size(tuple.__getitem__(self, index)) if isinstance(index, slice) else tuple.__getitem__(self, index)

    def __add__(self, other: tuple[Any, ...]) -> Size:
        return Size(tuple.__add__(self, other))

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


class Spec:
    """Shape, strides, dtype and device. Equal specs are one object, so they hash and compare by identity.

    Make one with `Spec.of`, or derive it from another.
    """

    __slots__ = (
        "__weakref__",
        "byte_strides",
        "device",
        "dtype",
        "is_contiguous",
        "is_dense",
        "is_expanded",
        "layout",
        "ndim",
        "numel",
        "shape",
        "size",
        "span",
        "strides",
    )

    def __init__(self, shape: Shape, strides: Shape, dtype: dtypes.dtype, device: devices.device) -> None:
        if len(shape) > MAX_DIMS:
            raise RuntimeError(f"a tensor can have at most {MAX_DIMS} dimensions, not {len(shape)}")
        if any(size < 0 for size in shape):
            raise RuntimeError(f"Trying to create tensor with negative dimension {min(shape)}: {list(shape)}")
        self.shape, self.strides, self.dtype, self.device = shape, strides, dtype, device
        self.size, self.ndim, self.numel = Size(shape), len(shape), math.prod(shape)
        # The elements from the first to the last, gaps included.
        self.span = self.numel and 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        if max(self.span, math.prod(size or 1 for size in shape), *strides) * dtype.itemsize > _MAX_BYTES:
            raise RuntimeError(f"Storage size calculation overflowed with sizes={list(shape)}")
        self.byte_strides = tuple(stride * dtype.itemsize for stride in strides)
        self.layout = Layout(shape, strides, dtype.numpy)
        self.is_contiguous = self.layout.is_contiguous
        # Contiguous in some order of its dimensions: no gaps, and no element twice.
        self.is_dense = self.is_contiguous or (self.span == self.numel and not self.may_overlap())
        # A stride of 0 makes several elements one.
        self.is_expanded = not self.is_dense and any(n > 1 and not step for n, step in zip(shape, strides, strict=True))

    @staticmethod
    def of(shape: Iterable[int], dtype: dtypes.dtype, device: devices.device, strides: Shape | None = None) -> Spec:
        """The spec with these fields; contiguous unless `strides` is given."""
        return _interned(tuple(shape), strides, dtype, device)

    def new(self, shape: Iterable[int] | None = None, dtype: dtypes.dtype | None = None) -> Spec:
        """A contiguous spec on the same device."""
        return Spec.of(self.shape if shape is None else shape, dtype or self.dtype, self.device)

    def like(self, dtype: dtypes.dtype | None = None) -> Spec:
        """A dense spec whose dimensions lie in memory in the same order: PyTorch's `preserve_format`."""
        strides = self.strides if self.is_dense else dense_strides(self.shape, [self])
        return Spec.of(self.shape, dtype or self.dtype, self.device, strides)

    def on(self, device: devices.device) -> Spec:
        return self if device is self.device else Spec.of(self.shape, self.dtype, device, self.strides)

    def viewed(self, shape: Iterable[int], strides: Iterable[int]) -> Spec:
        return Spec.of(shape, self.dtype, self.device, tuple(strides))

    def with_size(self, dim: int, size: int) -> Spec:
        """A contiguous spec with another size along `dim`."""
        return self.new((*self.shape[:dim], size, *self.shape[dim + 1 :]))

    def lies_like(self, other: Spec) -> bool:
        """Whether the strides agree with those of `other`, of the same shape, wherever they matter."""
        return all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, other.strides, strict=True))

    def may_overlap(self) -> bool:
        """False if no two elements can share an address."""
        reach = 0
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size > 1 and stride <= reach:
                return self.numel > 0
            reach += (size - 1) * stride
        return False

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.dtype}, {self.device}, strides={self.strides})"


_specs: weakref.WeakValueDictionary[tuple[Any, ...], Spec] = weakref.WeakValueDictionary()


@functools.lru_cache(maxsize=1024)
def _interned(shape: Shape, strides: Shape | None, dtype: dtypes.dtype, device: devices.device) -> Spec:
    key = shape, contiguous_strides(shape) if strides is None else strides, dtype, device
    return _specs.get(key) or _specs.setdefault(key, Spec(*key))


def contiguous_strides(shape: Shape) -> Shape:
    return strides_in_order(shape, range(len(shape) - 1, -1, -1))


def strides_in_order(shape: Shape, innermost_first: Iterable[int]) -> Shape:
    strides, step = [0] * len(shape), 1
    for dim in innermost_first:
        strides[dim] = step
        step *= max(shape[dim], 1)
    return tuple(strides)


def broadcast_strides(spec: Spec, shape: Shape) -> Shape:
    """The strides with which `spec` is read when it is broadcast to `shape`."""
    extra = len(shape) - spec.ndim
    own = zip(spec.shape, spec.strides, shape[extra:], strict=True)
    return (0,) * extra + tuple(stride if size == wanted else 0 for size, stride, wanted in own)


def dense_strides(shape: Shape, operands: Sequence[Spec]) -> Shape:
    """Dense strides for `shape` in the memory order of `operands`; earlier ones decide first, as in PyTorch."""
    all_strides = [broadcast_strides(operand, shape) for operand in operands]

    def lies_outside(dim: int, other: int) -> bool | None:
        for strides in all_strides:
            if strides[dim] and strides[other]:
                if strides[dim] != strides[other]:
                    return strides[dim] > strides[other]
                if shape[dim] > shape[other]:
                    return True
        return None

    # An insertion sort, because broadcast dimensions compare with nothing and must stay where they are.
    order = list(range(len(shape) - 1, -1, -1))
    for start in range(1, len(order)):
        moving = start
        for place in range(start - 1, -1, -1):
            verdict = lies_outside(order[place], order[moving])
            if verdict:
                order[place], order[moving] = order[moving], order[place]
                moving = place
            elif verdict is not None:
                break
    return strides_in_order(shape, order)


def broadcast_shapes(*shapes: Sequence[int]) -> Size:
    result: list[int] = []
    for shape in shapes:
        result[:0] = [1] * (len(shape) - len(result))
        for dim, size in enumerate(shape, len(result) - len(shape)):
            if result[dim] == 1:
                result[dim] = size
            elif size not in (1, result[dim]):
                raise RuntimeError(
                    f"The size of tensor a ({result[dim]}) must match the size of tensor b ({size}) at non-singleton "
                    f"dimension {dim}: shapes {' and '.join(str(tuple(each)) for each in shapes)} do not broadcast"
                )
    return Size(result)


def broadcast_spec(*operands: object, dtype: dtypes.dtype | None = None) -> Spec:
    """The result of a pointwise operation, in the first tensor's dtype unless another is given."""
    specs = [operand for operand in operands if isinstance(operand, Spec)]
    first, shape = specs[0], tuple(broadcast_shapes(*(spec.shape for spec in specs)))
    # Numbers count as tensors of no dimensions, which decides the strides of dimensions of size 1.
    if all(spec.shape == shape for spec in specs) and not any(isinstance(each, type) for each in operands):
        if all(spec.is_contiguous for spec in specs):
            return first.new(shape, dtype)
        if first.is_dense and all(spec.strides == first.strides for spec in specs):
            return first.like(dtype)
    return Spec.of(shape, dtype or first.dtype, first.device, dense_strides(shape, specs))

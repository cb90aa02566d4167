"""A tensor's bare fields. The public class, with its methods, is in `rushlight.tensor`."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from sys import getrefcount
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from rushlight.backends.interface import Array
from rushlight.core.devices import META, allocator_of
from rushlight.core.spec import Spec
from rushlight.core.storage import Counter, Storage
from rushlight.memory.keeper import keeper
from rushlight.memory.origin import Origin, here
from rushlight.memory.values import Value

if TYPE_CHECKING:
    from rushlight.core.hooks import Hooks
    from rushlight.core.node import AccumulateGrad, Node

DETACHED_VIEW = -1  # The `_view_version` of a view made with grad mode off, whose history never follows its base's.


class TensorFields:
    __slots__ = (
        "__dict__",
        "__weakref__",
        "_accumulator",
        "_base",
        "_counter",
        "_grad",
        "_hooks",
        "_node",
        "_offset",
        "_origin",
        "_output",
        "_requires_grad",
        "_spec",
        "_storage",
        "_view_version",
    )

    _storage: Storage
    _spec: Spec
    _offset: int  # In elements.
    _counter: Counter
    _origin: Origin | None  # Of a view or an alias. That of any other tensor is its value's.

    _requires_grad: bool
    _node: Node | None  # It made this tensor, as its result number `_output`.
    _output: int

    _base: Tensor | None  # The tensor that this is a view of, which is never a view itself.
    _view_version: int  # The version for which a view's `_node` and `_requires_grad` hold.

    _grad: Tensor | None
    _hooks: Hooks | None  # A leaf's. Those of other tensors are on their nodes.
    _accumulator: weakref.ref[AccumulateGrad] | None

    _spreads: ClassVar[bool] = False  # Whether results take this class, as those of most subclasses do.
    _overrides_functions: ClassVar[bool] = False  # Whether it has a `__torch_function__` of its own.
    _is_volatile: ClassVar[bool] = False
    _is_parameter: ClassVar[bool] = False


# To a type checker, lower rooms handle the public class. At run time they know only its base.
if TYPE_CHECKING:
    from rushlight.tensor import Tensor as Tensor
else:
    Tensor = TensorFields

_result_class = Tensor


def set_result_class(cls: type[Tensor]) -> None:
    global _result_class
    _result_class = cls


def new_tensor(
    storage: Storage, spec: Spec, offset: int = 0, counter: Counter | None = None, cls: type[Tensor] | None = None
) -> Tensor:
    """A tensor with no history."""
    tensor = object.__new__(cls or _result_class)
    tensor._storage, tensor._spec, tensor._offset, tensor._counter = storage, spec, offset, counter or storage
    tensor._requires_grad = False
    tensor._output = tensor._view_version = 0
    tensor._node = tensor._base = tensor._grad = tensor._hooks = tensor._accumulator = tensor._origin = None
    return tensor


class subclasses:
    """Until a program has made a tensor whose class spreads, the dispatcher need not look for one."""

    in_use = False


def as_class(tensor: TensorFields, cls: type[Tensor] | None) -> Tensor:
    """`detached`, as an instance of `cls`, or of `Tensor` itself."""
    if cls is not None and cls._spreads:
        subclasses.in_use = True
    return new_tensor(tensor._storage, tensor._spec, tensor._offset, tensor._counter, cls)


def spreading_class(operands: Sequence[object]) -> type[Tensor] | None:
    """The class that results take from `operands`: the most derived one that spreads."""
    found = [type(each) for each in operands if isinstance(each, Tensor) and each._spreads]
    if any(isinstance(each, Tensor) and each._node is not None for each in operands):
        found = [cls for cls in found if not cls._is_volatile]  # A volatile target must not cut a graph that exists.
    return max(found, key=lambda cls: (cls._is_volatile, len(cls.__mro__)), default=None)


def detached(tensor: TensorFields) -> Tensor:
    """The same elements and the same counter, with no history."""
    return new_tensor(tensor._storage, tensor._spec, tensor._offset, tensor._counter)


def uninitialized(spec: Spec) -> Tensor:
    allocator, origin = allocator_of(spec.device), here()
    with keeper.lock:
        keeper.safe_point()
        buffer = allocator.allocate(spec.span * spec.dtype.itemsize, origin)
        return new_tensor(Storage(Value(buffer, allocator, origin)), spec)


def origin_of(tensor: TensorFields) -> Origin:
    return tensor._origin or tensor._storage.value.origin


def fills_storage(tensor: Tensor) -> bool:
    spec = tensor._spec
    return spec.is_dense and spec.numel * spec.dtype.itemsize == tensor._storage.value.nbytes


def is_sole_holder(tensors: list[Any], index: int) -> bool:
    """Whether `tensors[index]` is all that can reach its memory. It may cease to be a view of a base that is as lonely.

    Counts are taken of subscripts and attributes, which add one reference in every version of Python. How many a local
    variable adds differs between them.
    """
    if getrefcount(tensors[index]) != 2:
        return False
    tensor = tensors[index]
    if tensor._base is not None:
        if getrefcount(tensor._base) != 2:
            return False
        tensor._base = None
    return is_alone_on_storage(tensor)


def is_alone_on_storage(tensor: Tensor) -> bool:
    """Whether no other tensor, and no array, has its memory. Anything may hold the tensor itself."""
    expected = 3 if tensor._counter is tensor._storage else 2
    return getrefcount(tensor._storage) == expected and tensor._storage.value.exposure is None


def array_over(buffer: Array, spec: Spec, offset: int) -> Array:
    start = offset * spec.dtype.itemsize if spec.numel else 0
    return allocator_of(spec.device).backend.view(spec.shape, spec.dtype.numpy, buffer, start, spec.byte_strides)


def read(tensor: Tensor) -> Array:
    """The elements, on the host, to be read now and not kept."""
    if tensor._spec.device is META:
        raise RuntimeError(f"cannot read a meta tensor, which has a shape, {tensor._spec.shape}, but no data")
    buffer, backend = tensor._storage.readable()
    return backend.download(backend.viewer(tensor._spec.layout)(buffer, tensor._offset))


def from_host(source: Array, spec: Spec) -> Tensor:
    """A new tensor with a dense `spec`, and the elements of `source`."""
    made = uninitialized(spec)
    with keeper.lock:
        target = array_over(made._storage.buffer(), spec, 0)
        keeper.before_write(made._storage)
    with np.errstate(all="ignore"):
        allocator_of(spec.device).backend.upload(source, target)
    return made

"""The public `Tensor`."""

from __future__ import annotations

import builtins
import copy
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar, overload

import numpy as np

from rushlight._naming import name_methods
from rushlight.backends.interface import Array, Shape
from rushlight.core import devices, dtypes, events, formats
from rushlight.core.checks import as_ints, wrap_dim
from rushlight.core.spec import Size
from rushlight.core.storage import Storage
from rushlight.core.tensor import as_class, new_tensor, read, set_result_class
from rushlight.memory.origin import here
from rushlight.ops import copying, creation, exchange, views
from rushlight.tensor import legacy, subclasses
from rushlight.tensor.algebra import AlgebraMethods
from rushlight.tensor.arithmetic import ArithmeticMethods
from rushlight.tensor.history import HistoryMethods
from rushlight.tensor.methods import OperationMethods
from rushlight.tensor.operators import Operators
from rushlight.tensor.storage import StorageMethods

Subclass = TypeVar("Subclass", bound="Tensor")


def _cast_to(dtype: dtypes.dtype) -> Callable[..., Tensor]:
    def cast(self: Tensor, memory_format: formats.memory_format = formats.preserve_format) -> Tensor:
        return copying.cast(self, dtype, memory_format)

    return cast


class Tensor(Operators, ArithmeticMethods, AlgebraMethods, OperationMethods, StorageMethods, HistoryMethods):
    """An array of numbers that can record how it was made."""

    __slots__ = ()
    __module__ = "rushlight"
    __hash__ = object.__hash__
    __array_priority__ = 1000  # `array * tensor` comes to us, not to NumPy.

    is_sparse = is_quantized = is_nested = is_xpu = is_mps = is_xla = False
    layout = formats.strided

    def __new__(cls, *args: Any, device: Any = None) -> Self:
        """`Tensor(2, 3)` is `empty(2, 3)`, and `Tensor(data)` is `data` in the default dtype."""
        made = legacy.construct(dtypes.get_default_dtype(), args, device)
        return made if cls is Tensor else Tensor._make_subclass(cls, made)  # type: ignore[return-value]

    @staticmethod
    def _make_subclass(cls: builtins.type[Subclass], data: Tensor, require_grad: builtins.bool = False) -> Subclass:
        made = as_class(data, cls)
        if cls._overrides_functions:
            subclasses.intercept(cls, Tensor)  # type: ignore[arg-type]
        return Tensor.requires_grad_(made, require_grad)  # type: ignore[return-value]

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        owner = next(base for base in cls.__mro__ if "__torch_function__" in vars(base))
        cls._overrides_functions = owner is not Tensor and isinstance(vars(owner)["__torch_function__"], classmethod)
        cls._spreads = owner is Tensor
        events.subclassed(cls)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        return subclasses.default_override(cls, func, args, kwargs)

    def as_subclass(self, cls: builtins.type[Subclass]) -> Subclass:
        """A view of the same elements, with their history, as an instance of `cls`."""
        made, view = Tensor._make_subclass(cls, self), views.view(self, self._spec.shape)
        made._node, made._requires_grad = view._node, view._requires_grad
        made._base, made._view_version = view._base, view._view_version
        return made

    # Shape and layout

    @property
    def shape(self) -> Size:
        return self._spec.size

    @property
    def ndim(self) -> builtins.int:
        return self._spec.ndim

    @property
    def dtype(self) -> dtypes.dtype:
        return self._spec.dtype

    @property
    def device(self) -> devices.device:
        return self._spec.device

    @property
    def is_cpu(self) -> builtins.bool:
        return self._spec.device.type == "cpu"

    @property
    def is_cuda(self) -> builtins.bool:
        return self._spec.device.type == "cuda"

    @property
    def is_meta(self) -> builtins.bool:
        return self._spec.device is devices.META

    def get_device(self) -> builtins.int:
        return -1 if self._spec.device.index is None else self._spec.device.index

    @property
    def itemsize(self) -> builtins.int:
        return self._spec.dtype.itemsize

    @property
    def nbytes(self) -> builtins.int:
        return self._spec.numel * self._spec.dtype.itemsize

    @property
    def T(self) -> Tensor:
        return views.permute(self, dims=range(self.ndim)[::-1])

    @property
    def mT(self) -> Tensor:
        if self.ndim < 2:
            raise RuntimeError(f"mT is only supported on matrices or batches of matrices, not shape {self._spec.shape}")
        return views.transpose(self, -2, -1)

    @overload
    def size(self) -> Size: ...
    @overload
    def size(self, dim: builtins.int) -> builtins.int: ...
    def size(self, dim: builtins.int | None = None) -> Size | builtins.int:
        return self._spec.size if dim is None else self._spec.shape[self._existing_dim("size", dim)]

    @overload
    def stride(self) -> Shape: ...
    @overload
    def stride(self, dim: builtins.int) -> builtins.int: ...
    def stride(self, dim: builtins.int | None = None) -> Shape | builtins.int:
        return self._spec.strides if dim is None else self._spec.strides[self._existing_dim("stride", dim)]

    def _existing_dim(self, name: str, dim: builtins.int) -> builtins.int:
        if not self._spec.ndim:
            raise IndexError(f"{name}: Dimension specified as {dim} but tensor has no dimensions")
        return wrap_dim(name, dim, self._spec.ndim)

    def dim(self) -> builtins.int:
        return self._spec.ndim

    def numel(self) -> builtins.int:
        return self._spec.numel

    ndimension, nelement = dim, numel

    def element_size(self) -> builtins.int:
        return self._spec.dtype.itemsize

    def storage_offset(self) -> builtins.int:
        return self._offset

    def is_contiguous(self, memory_format: formats.memory_format = formats.contiguous_format) -> builtins.bool:
        return formats.has_format(self._spec, memory_format)

    def is_floating_point(self) -> builtins.bool:
        return self._spec.dtype.is_floating_point

    def is_complex(self) -> builtins.bool:
        return self._spec.dtype.is_complex

    def data_ptr(self) -> builtins.int:
        """The address of the first element. From now on, this memory is never evicted."""
        return self._storage.address() + self._offset * self.itemsize if self._spec.numel and not self.is_meta else 0

    # Changing the shape in place

    def squeeze_(self, dim: Any = None) -> Self:
        views.become(self, views.squeeze(self, dim))
        return self

    def unsqueeze_(self, dim: builtins.int) -> Self:
        views.become(self, views.unsqueeze(self, dim))
        return self

    def transpose_(self, dim0: builtins.int, dim1: builtins.int) -> Self:
        views.become(self, views.transpose(self, dim0, dim1))
        return self

    def t_(self) -> Self:
        views.become(self, views.t(self))
        return self

    def resize_(
        self, *sizes: Any, size: Any = None, memory_format: formats.memory_format = formats.contiguous_format
    ) -> Self:
        """Take a dense shape over the same elements. If they are too few, the storage grows."""
        spec = formats.formatted(self._spec.new(as_ints("resize_", sizes if size is None else size)), memory_format)
        if spec.shape == self._spec.shape:
            return self
        if self.requires_grad:
            raise RuntimeError(f"cannot resize variables that require grad, from {self._spec.shape} to {spec.shape}")
        if spec.numel:
            self._storage.grow((self._offset + spec.numel) * spec.dtype.itemsize)
        self._spec = spec
        self._counter.count(here())
        return self

    # Conversion

    def type(self, dtype: Any = None, non_blocking: builtins.bool = False, **old: Any) -> Any:
        """With no argument, a name such as "torch.FloatTensor". Else a cast, to a dtype or to such a type."""
        non_blocking = legacy.read_non_blocking("type", non_blocking, old)
        return legacy.name_of(self.dtype, self.is_cuda) if dtype is None else legacy.as_type(self, dtype, non_blocking)

    def type_as(self, other: Tensor) -> Tensor:
        return copying.to(self, other)

    def new(self, *args: Any, device: Any = None) -> Tensor:
        return legacy.construct(self.dtype, args, self.device if device is None else device)

    def cpu(self, memory_format: formats.memory_format = formats.preserve_format) -> Tensor:
        return copying.to(self, "cpu", memory_format=memory_format)

    def cuda(
        self,
        device: Any = None,
        non_blocking: builtins.bool = False,
        memory_format: formats.memory_format = formats.preserve_format,
        **old: Any,
    ) -> Tensor:
        place = devices.device("cuda" if device is None else device)
        if place.type != "cuda":
            raise RuntimeError(f"cuda: Invalid device, must be cuda device, but got {place}")
        non_blocking = legacy.read_non_blocking("cuda", non_blocking, old)
        return copying.to(self, place, non_blocking=non_blocking, memory_format=memory_format)

    def record_stream(self, s: object) -> None:
        """There is nothing to do: a buffer knows which stream used it last, and is freed on that one."""
        if not self.is_cuda:
            raise NotImplementedError(f"record_stream: needs a tensor on a CUDA device, not on {self.device}")

    # Python's protocols

    def __len__(self) -> builtins.int:
        if not self._spec.ndim:
            raise TypeError("len() of a 0-d tensor")
        return self._spec.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        if not self._spec.ndim:
            raise TypeError("iteration over a 0-d tensor")
        return iter(self.unbind(0))

    def __reversed__(self) -> Tensor:
        return self.flip(0)

    def __contains__(self, element: Any) -> builtins.bool:
        return builtins.bool(self.eq(element).any())

    def __bool__(self) -> builtins.bool:
        if self._spec.numel != 1:
            raise RuntimeError(f"Boolean value of Tensor with {self._spec.numel} values is ambiguous")
        return builtins.bool(self.item())

    def __float__(self) -> builtins.float:
        return builtins.float(self._only_element())

    def __int__(self) -> builtins.int:
        return builtins.int(self._only_element())

    def __index__(self) -> builtins.int:
        if self._spec.dtype.is_floating_point or self._spec.numel != 1:
            raise TypeError("only integer tensors of a single element can be converted to an index")
        return builtins.int(self.item())

    def _only_element(self) -> Any:
        if self._spec.numel != 1:
            raise ValueError(f"only one element tensors can be converted to Python scalars, not {self._spec.shape}")
        return self.item()

    def __repr__(self) -> str:
        from rushlight.tensor.printing import format_tensor

        with subclasses.overrides_disabled():
            return format_tensor(self)

    def __format__(self, specification: str) -> str:
        is_number = not self._spec.ndim and builtins.type(self) is Tensor
        return format(self.item(), specification) if is_number else object.__format__(self, specification)

    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> Array:
        return np.array(exchange.numpy(self), dtype, copy=copy)

    def __array_wrap__(self, array: Array, context: Any = None, return_scalar: builtins.bool = False) -> Tensor:
        return exchange.from_numpy(array)

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        """Tensors that share memory do so in the copy too."""
        if not self.is_leaf:
            raise RuntimeError("Only Tensors created explicitly by the user (graph leaves) support deepcopy")
        storage: Storage | None = memo.get(self._storage)
        if storage is None:
            everything = self._spec.new([self._storage.value.nbytes // self.itemsize])
            storage = memo[self._storage] = new_tensor(self._storage, everything).clone()._storage
        made = memo[id(self)] = new_tensor(storage, self._spec, self._offset, cls=builtins.type(self))
        made._requires_grad = self._requires_grad
        if builtins.type(self) is Tensor:  # PyTorch leaves a parameter's gradient behind.
            made._grad = copy.deepcopy(self._grad, memo)
        made.__dict__.update(copy.deepcopy(self.__dict__, memo))
        return made  # type: ignore[return-value]

    def __copy__(self) -> Self:
        made = Tensor._make_subclass(builtins.type(self), self, self.requires_grad)
        made.__dict__.update(self.__dict__)
        return made

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        if self.is_meta:
            layout = self._spec.shape, self._spec.strides, self.dtype
            return _unpickle_meta, (builtins.type(self), *layout, self.requires_grad), self.__dict__ or None
        fields = builtins.type(self), read(self).copy(), self.requires_grad
        return _unpickle, fields if self.is_cpu else (*fields, str(self.device)), self.__dict__ or None

    # These come last, since from here on they hide Python's types of the same names.
    bool = _cast_to(dtypes.bool)
    byte = _cast_to(dtypes.uint8)
    char = _cast_to(dtypes.int8)
    short = _cast_to(dtypes.int16)
    int = _cast_to(dtypes.int32)
    long = _cast_to(dtypes.int64)
    half = _cast_to(dtypes.float16)
    bfloat16 = _cast_to(dtypes.bfloat16)
    cfloat = _cast_to(dtypes.complex64)
    cdouble = _cast_to(dtypes.complex128)
    float = _cast_to(dtypes.float32)
    double = _cast_to(dtypes.float64)


def _unpickle(cls: type[Tensor], array: Array, requires_grad: bool, device: str = "cpu") -> Tensor:
    """Stored pickles name this function, so it must keep its place and its parameters."""
    return Tensor._make_subclass(cls, exchange.tensor(array, device=device), requires_grad)


def _unpickle_meta(cls: type[Tensor], shape: Shape, strides: Shape, dtype: dtypes.dtype, requires_grad: bool) -> Tensor:
    return Tensor._make_subclass(cls, creation.empty_strided(shape, strides, dtype=dtype, device="meta"), requires_grad)


name_methods(Tensor)
set_result_class(Tensor)

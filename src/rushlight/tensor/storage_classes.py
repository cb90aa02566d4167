"""`UntypedStorage` and its typed kin: what programs see of the memory behind a tensor."""

from __future__ import annotations

import mmap
import operator
import os
import weakref
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

from rushlight.backends.interface import Array
from rushlight.core import devices, dtypes
from rushlight.core.spec import MAX_DIMS, Spec
from rushlight.core.storage import Counter, Storage
from rushlight.core.tensor import Tensor, new_tensor
from rushlight.memory.keeper import keeper
from rushlight.memory.origin import here
from rushlight.memory.values import Value
from rushlight.ops import creation, exchange

_handles: weakref.WeakValueDictionary[int, UntypedStorage] = weakref.WeakValueDictionary()


def untyped(storage: Storage, device: devices.device) -> UntypedStorage:
    """The one handle of `storage`. Libraries compare handles by identity."""
    handle = _handles.get(id(storage))
    if handle is None:
        handle = _handles[id(storage)] = object.__new__(UntypedStorage)
        handle._storage, handle.device = storage, device
    return handle


def typed(storage: UntypedStorage, dtype: dtypes.dtype) -> TypedStorage:
    handle = object.__new__(TypedStorage)
    handle._untyped_storage, handle.dtype = storage, dtype
    handle._storage, handle.device = storage._storage, storage.device
    return handle


def over_private_memory(buffer: Array) -> UntypedStorage:
    """A storage over bytes that nothing else can write to. They are not Rushlight's, so no budget counts them."""
    return untyped(Storage(Value(buffer, devices.allocator_of(devices.CPU), here())), devices.CPU)


class StorageHandle:
    """A flat run of elements. Every read and write goes through a tensor, so the budget's rules hold."""

    _storage: Storage
    dtype: dtypes.dtype
    device: devices.device
    is_sparse = False

    def as_tensor(self) -> Tensor:
        """All the elements. Like a write through `.data`, a write to them changes no other tensor's version."""
        return new_tensor(self._storage, Spec.of((self.size(),), self.dtype, self.device), 0, Counter())

    def _like(self, elements: Tensor) -> Any:
        """The same kind of handle, on the storage of `elements`."""
        raise NotImplementedError

    def nbytes(self) -> int:
        return self._storage.value.nbytes

    def size(self) -> int:
        return self.nbytes() // self.dtype.itemsize

    __len__ = size

    def element_size(self) -> int:
        return self.dtype.itemsize

    def data_ptr(self) -> int:
        """The address of the first byte. From now on, this memory is never evicted."""
        return self.as_tensor().data_ptr()

    @property
    def _cdata(self) -> int:
        return id(self._storage)

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    def is_shared(self) -> bool:
        return self.as_tensor().is_shared()

    def share_memory_(self) -> Self:
        self.as_tensor().share_memory_()
        return self

    def is_pinned(self, device: Any = None) -> bool:
        return self.as_tensor().is_pinned()

    def pin_memory(self, device: Any = None) -> Any:
        return self._like(self.as_tensor().pin_memory())

    def get_device(self) -> int:
        return self.as_tensor().get_device()

    def resizable(self) -> bool:
        return not self._storage.value.is_exposed

    def resize_(self, size: int) -> Self:
        if size < self.size():
            raise NotImplementedError(f"resize_: a storage can only grow, not go from {self.size()} elements to {size}")
        self._storage.grow(size * self.dtype.itemsize)
        return self

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self.as_tensor()[operator.index(index)].item()
        if index.step not in (None, 1):
            raise RuntimeError(f"a storage can only be sliced with a step of 1, not {index.step}")
        if self.is_cuda:
            raise NotImplementedError(f"a storage on {self.device} cannot be sliced. Slice a tensor over it instead")
        return self._like(self._part(index))

    def _part(self, index: slice) -> Tensor:
        return exchange.from_numpy(exchange.numpy(self.as_tensor())[index])

    def __setitem__(self, index: int | slice, value: Any) -> None:
        self.as_tensor()[index] = value

    def __iter__(self) -> Iterator[Any]:
        yield from self.tolist()

    def tolist(self) -> Any:
        return self.as_tensor().tolist()

    def fill_(self, value: Any) -> Self:
        self.as_tensor().fill_(value)
        return self

    def copy_(self, source: StorageHandle, non_blocking: bool | None = None) -> Self:
        if source.nbytes() != self.nbytes():
            raise RuntimeError(f"copy_: size does not match: {source.nbytes()} bytes into {self.nbytes()}")
        untyped(self._storage, self.device).as_tensor().copy_(untyped(source._storage, source.device).as_tensor())
        return self

    def clone(self) -> Any:
        return self._like(self.as_tensor().clone())

    __copy__ = clone

    def to(self, *, device: Any, non_blocking: bool = False) -> Any:
        return self if devices.parse(device) is self.device else self._like(self.as_tensor().to(device))

    def cpu(self) -> Any:
        return self.to(device="cpu")

    def cuda(self, device: Any = None, non_blocking: bool = False) -> Any:
        return self.to(device="cuda" if device is None else device)

    def __repr__(self) -> str:
        summary = f"[torch.storage.{type(self).__name__}(dtype={self.dtype}, device={self.device}) of size {len(self)}]"
        return "".join(f" {each}\n" for each in (["..."] if self.device.type == "meta" else self)) + summary


def _allocate(args: tuple[Any, ...], dtype: dtypes.dtype, device: Any) -> UntypedStorage:
    """No argument, a size, or the elements."""
    if len(args) > 1:
        raise TypeError(f"a storage is made from a size or a sequence, but got {len(args)} arguments")
    given = args[0] if args else 0
    make = creation.empty if isinstance(given, int | np.integer) else exchange.tensor
    made = make(given, dtype=dtype, device=device)
    return untyped(made._storage, made.device)


class UntypedStorage(StorageHandle):
    """The bytes that a tensor and its views share."""

    __module__ = "rushlight.storage"
    dtype = dtypes.uint8
    _mapping: mmap.mmap | None = None  # Of a file that writes do not reach.

    def __new__(cls, *args: Any, device: Any = None) -> UntypedStorage:
        return _allocate(args, dtypes.uint8, device)

    @staticmethod
    def from_file(filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """Map the first `nbytes` of a file. Writes reach the file only if `shared`, which also creates or grows it."""
        if not nbytes:
            return UntypedStorage(device=devices.CPU)
        with open(filename, "a+b" if shared else "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size < nbytes:
                if not shared:
                    raise RuntimeError(f"from_file: {os.fspath(filename)!r} has {size} bytes, fewer than {nbytes}")
                file.truncate(nbytes)
            access = mmap.ACCESS_WRITE if shared else mmap.ACCESS_COPY
            mapping = mmap.mmap(file.fileno(), nbytes, access=access)
        buffer = np.frombuffer(mapping, np.uint8)
        if shared:
            return untyped(exchange.from_numpy(buffer)._storage, devices.CPU)
        made = over_private_memory(buffer)
        made._mapping = mapping
        return made

    def _part(self, index: slice) -> Tensor:
        if self._mapping is None:
            return super()._part(index)
        # safetensors cuts each weight out of a mapped file. A copy is aligned, and is counted by the budget.
        source, storage = self.as_tensor()[index], self._storage
        part, start = source.clone(), source._offset // mmap.PAGESIZE * mmap.PAGESIZE
        with keeper.lock:
            # The process would otherwise hold the file beside its copies. Dropping a page would undo a write to it.
            is_clean = not storage.writes and storage.fixed is None and storage.value.exposure is None
            if is_clean and part.numel() and start < len(self._mapping):
                self._mapping.madvise(mmap.MADV_DONTNEED, start, source._offset - start + source._spec.span)
        return part

    def _like(self, elements: Tensor) -> UntypedStorage:
        return untyped(elements._storage, elements.device)

    def untyped(self) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.methodcaller("untyped_storage"), (self.as_tensor(),)


class _StorageType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return type(instance) is TypedStorage and getattr(cls, "dtype", instance.dtype) is instance.dtype


class TypedStorage(StorageHandle, metaclass=_StorageType):
    """An `UntypedStorage` with a dtype. Files name its subclasses, such as `FloatStorage`."""

    __module__ = "rushlight.storage"
    _untyped_storage: UntypedStorage
    by_dtype: ClassVar[dict[dtypes.dtype, Any]] = {}

    def __new__(
        cls,
        *args: Any,
        wrap_storage: UntypedStorage | None = None,
        dtype: dtypes.dtype | None = None,
        device: Any = None,
        _internal: bool = False,
    ) -> TypedStorage:
        dtype = dtypes.parse(dtype or getattr(cls, "dtype", dtypes.get_default_dtype()))
        if wrap_storage is None:
            return typed(_allocate(args, dtype, device), dtype)
        if args or device is not None or not isinstance(wrap_storage, UntypedStorage):
            raise TypeError("TypedStorage: wrap_storage must be an UntypedStorage, and comes with no size or device")
        return typed(wrap_storage, dtype)

    @classmethod
    def from_file(cls, filename: str | os.PathLike[str], shared: bool = False, size: int = 0) -> TypedStorage:
        return cls(wrap_storage=UntypedStorage.from_file(filename, shared, size * cls.dtype.itemsize))

    @classmethod
    def from_buffer(cls, buffer: Any, byte_order: str = "native") -> TypedStorage:
        """A copy of the elements in `buffer`, whose byte order is "little", "big" or "native"."""
        order: Any = byte_order
        return cls(np.frombuffer(buffer, cls.dtype.numpy.newbyteorder(order)))

    def _like(self, elements: Tensor) -> TypedStorage:
        return typed(untyped(elements._storage, elements.device), self.dtype)

    def untyped(self) -> UntypedStorage:
        return self._untyped_storage

    def __reduce__(self) -> tuple[Any, ...]:
        return typed, (self._untyped_storage, self.dtype)


def _type_for(dtype: dtypes.dtype) -> _StorageType:
    made = _StorageType(f"{dtype.legacy_name}Storage", (TypedStorage,), {"dtype": dtype, "__module__": "rushlight"})
    TypedStorage.by_dtype[dtype] = made
    return made


BoolStorage = _type_for(dtypes.bool)
ByteStorage = _type_for(dtypes.uint8)
CharStorage = _type_for(dtypes.int8)
ShortStorage = _type_for(dtypes.int16)
IntStorage = _type_for(dtypes.int32)
LongStorage = _type_for(dtypes.int64)
HalfStorage = _type_for(dtypes.float16)
BFloat16Storage = _type_for(dtypes.bfloat16)
FloatStorage = _type_for(dtypes.float32)
DoubleStorage = _type_for(dtypes.float64)
ComplexFloatStorage = _type_for(dtypes.complex64)
ComplexDoubleStorage = _type_for(dtypes.complex128)


def is_storage(obj: object, /) -> bool:
    return isinstance(obj, StorageHandle)


def claimed_spec(size: Any, stride: Any, dtype: dtypes.dtype, device: devices.device) -> Spec:
    """The spec of the sizes and strides that a file claims."""
    for numbers in size, stride:
        if not isinstance(numbers, tuple | list) or len(numbers) > MAX_DIMS or not all(map(is_count, numbers)):
            raise ValueError(f"a tensor's sizes and strides must be at most {MAX_DIMS} integers, and none negative")
    if len(size) != len(stride):
        raise ValueError(f"a tensor claims {len(size)} sizes but {len(stride)} strides")
    return Spec.of(size, dtype, device, tuple(stride))


def claimed_view(storage: Any, offset: Any, size: Any, stride: Any) -> Tensor:
    """The tensor that a file describes, which must lie inside its storage."""
    if not isinstance(storage, TypedStorage):
        raise TypeError(f"a tensor needs a storage, but has a {type(storage).__name__}")
    spec = claimed_spec(size, stride, storage.dtype, storage.device)
    if not is_count(offset):
        raise ValueError("a tensor's offset must be an integer, and not negative")
    if spec.numel and offset + spec.span > storage.size():
        raise ValueError(
            f"a tensor claims size {spec.shape}, stride {spec.strides} and offset {offset}, which lie "
            f"outside its storage of {storage.size()} elements"
        )
    return new_tensor(storage._storage, spec, offset)


def is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**63

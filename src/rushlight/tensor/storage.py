"""`Tensor`'s methods that reach its storage, or hand its memory to other libraries."""

from __future__ import annotations

from collections.abc import Sequence
from types import MemberDescriptorType
from typing import Any, Self, cast

from rushlight.core import aliasing, sharing
from rushlight.core.checks import as_ints
from rushlight.core.modes import is_grad_enabled
from rushlight.core.tensor import Tensor, TensorFields
from rushlight.memory.origin import here
from rushlight.ops import pinning
from rushlight.tensor import dlpack
from rushlight.tensor.storage_classes import StorageHandle, TypedStorage, UntypedStorage, claimed_view, typed, untyped


class StorageMethods(TensorFields):
    __slots__ = ()

    def untyped_storage(self) -> UntypedStorage:
        return untyped(self._storage, self._spec.device)

    def storage(self) -> TypedStorage:
        return typed(self.untyped_storage(), self._spec.dtype)

    _typed_storage = storage

    def storage_type(self) -> Any:
        return TypedStorage.by_dtype[self._spec.dtype]

    def set_(
        self,
        source: Tensor | StorageHandle | None = None,
        storage_offset: int = 0,
        size: Sequence[int] | None = None,
        stride: Sequence[int] | None = None,
    ) -> Self:
        """Become a view of other memory, which grows if it is too small. With no source, become empty."""
        source = UntypedStorage(device=self._spec.device) if source is None else source
        self._check_source(source)
        if size is not None:
            spec = self._spec.new(as_ints("set_", (size,)))
            strides = as_ints("set_", (stride,)) if stride else spec.strides
            if len(strides) != spec.ndim or min((storage_offset, *strides)) < 0:
                raise RuntimeError(
                    f"set_: needs one stride for each size, and no negative stride or offset, but got size "
                    f"{spec.shape}, stride {strides} and offset {storage_offset}"
                )
            spec = spec.viewed(spec.shape, strides)
            offset = storage_offset + (source._offset if isinstance(source, Tensor) else 0)
            source._storage.grow(spec.span and (offset + spec.span) * spec.dtype.itemsize)
        elif storage_offset or stride:
            raise TypeError("set_: storage_offset and stride need a size")
        elif isinstance(source, Tensor):
            spec, offset = source._spec, source._offset
        else:
            spec, offset = self._spec.new([source.nbytes() // self._spec.dtype.itemsize]), 0
        if self._counter is self._storage and source._storage is not self._storage:
            self._counter = self._counter.fork()  # Or it would keep the old memory alive.
        self._storage, self._spec, self._offset = source._storage, spec, offset
        self._counter.count(here())
        return self

    def _check_source(self, source: object) -> None:
        if not isinstance(source, Tensor | StorageHandle):
            raise TypeError(f"set_: the source must be a tensor or a storage, not {type(source).__name__}")
        dtype, device = self._spec.dtype, self._spec.device
        if source.device is not device or (source.dtype is not dtype and not isinstance(source, UntypedStorage)):
            raise RuntimeError(f"set_: expected {dtype} on {device}, but got {source.dtype} on {source.device}")
        if is_grad_enabled():
            aliasing.check_writable(cast(Tensor, self), False)
            if aliasing.requires_grad(self) or (isinstance(source, Tensor) and source.requires_grad):
                raise NotImplementedError("set_: has no gradient. Call it under no_grad(), or detach its operands")

    def is_set_to(self, tensor: Tensor) -> bool:
        return self._storage is tensor._storage and self._spec is tensor._spec and self._offset == tensor._offset

    def is_shared(self) -> bool:
        return self._spec.device.type == "cuda" or sharing.is_shared(self._storage)

    is_pinned = pinning.is_pinned
    pin_memory = pinning.pin_memory

    def share_memory_(self) -> Self:
        """Move to memory that child processes share. A CUDA tensor moves only when it is sent to one."""
        if not self.is_shared():
            sharing.share(self._storage)
        return self

    def __getstate__(self) -> Any:
        """The attributes that a program has set, with the slots of its subclass if it has any."""
        _, slots = cast(Any, object.__getstate__(self))
        own = {name: value for name, value in slots.items() if not hasattr(Tensor, name)}
        return (dict(vars(self)), own) if own else dict(vars(self))

    def __setstate__(self, state: Any) -> None:
        """Take the attributes that were pickled, or the fields that PyTorch pickled before version 0.4."""
        this = cast(Tensor, self)
        match state:
            case storage, offset, size, stride:
                this.data = claimed_view(storage, offset, size, stride)
            case data, _, _, requires_grad, _:
                this.data, this.requires_grad = data, requires_grad
            case attributes, slots:
                vars(self).update(dict.items(attributes or {}))
                for name, value in dict.items(slots):  # A file may fill a subclass's slots, but not the engine's.
                    if isinstance(getattr(type(self), name, None), MemberDescriptorType) and not hasattr(Tensor, name):
                        setattr(self, name, value)
            case _:
                vars(self).update(dict.items(state or {}))

    __dlpack__ = dlpack.export
    __dlpack_device__ = dlpack.device_of

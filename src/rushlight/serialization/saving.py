"""`save`: pickle an object with references in place of its storages, then write each storage once."""

from __future__ import annotations

import io
import os
import pickle
from collections import OrderedDict
from collections.abc import Iterator
from types import FunctionType, NoneType
from typing import IO, Any

from rushlight.core import devices, formats
from rushlight.core.spec import Size
from rushlight.core.tensor import detached
from rushlight.nn.parameter import Parameter, is_lazy
from rushlight.serialization import archive, atomic, names, rebuild, sequential
from rushlight.serialization.streams import OnDevice
from rushlight.tensor import Tensor
from rushlight.tensor.storage_classes import StorageHandle, TypedStorage, UntypedStorage

DEFAULT_PROTOCOL = 2

_STOCK_METHODS = {NoneType: "save_none", int: "save_long", FunctionType: "save_global"} | {
    kind: f"save_{kind.__name__}"
    for kind in (bool, float, bytes, bytearray, str, tuple, list, dict, set, frozenset, type)
}


def save(
    obj: object,
    f: str | os.PathLike[str] | IO[bytes],
    pickle_module: Any = pickle,
    pickle_protocol: int = DEFAULT_PROTOCOL,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Write `obj` in a form that `load` and PyTorch can read. If this fails, a file already at that path is kept."""
    if isinstance(f, str | os.PathLike):
        folder = os.path.dirname(f)
        if folder and not os.path.isdir(folder):
            raise RuntimeError(f"save: Parent directory {folder} does not exist.")
        with atomic.replacing(f) as file:
            return save(obj, file, pickle_module, pickle_protocol, _use_new_zipfile_serialization)
    if not hasattr(f, "write"):
        raise AttributeError(f"save: expected a path, or a file with a 'write' method, but got a {type(f).__name__}")
    if not pickle_protocol:
        raise ValueError("save: pickle_protocol 0 cannot refer to storages. Use 2 or higher")
    pickled = io.BytesIO()
    pickler = _pickler_class(pickle_module)(pickled, pickle_protocol)
    pickler.storages, pickler.is_zip = {}, _use_new_zipfile_serialization
    pickler.dump(obj)
    storages: dict[str, StorageHandle] = dict(pickler.storages.values())
    if _use_new_zipfile_serialization:
        return archive.write(f, pickled.getvalue(), _contents(storages))
    counts = {key: storage.size() for key, storage in storages.items()}
    return sequential.write(f, pickled.getvalue(), counts, _contents(storages))


def _contents(storages: dict[str, StorageHandle]) -> Iterator[tuple[str, Any]]:
    """Each is restored only when its turn comes, and can be evicted again after it."""
    for key, storage in storages.items():
        yield key, _bytes_of(storage)


def _bytes_of(storage: StorageHandle) -> Any:
    whole, backend = storage._storage.readable()
    buffer = whole[: storage.size() * storage.element_size()]
    is_on_device = storage.is_cuda and backend is storage._storage.value.allocator.backend
    return OnDevice(devices.cuda_device(storage.device), buffer) if is_on_device else buffer


def _pickler_class(pickle_module: Any) -> Any:
    base = pickle_module.Pickler
    if base is pickle.Pickler:
        return _Pickler
    if not issubclass(base, pickle._Pickler):
        raise NotImplementedError(
            f"save: pickle_module must be pickle, or one built on its Python pickler as dill is, not {pickle_module}"
        )
    return type("Pickler", (_Pickler, base), {"dispatch": base.dispatch})


class _Pickler(pickle._Pickler):
    """The pickler that is written in Python, since the compiled one would import `torch` to check each name."""

    # Importing dill changes the inherited table, and files would then need dill to open.
    dispatch = {kind: getattr(pickle._Pickler, name) for kind, name in _STOCK_METHODS.items()}  # noqa: RUF012
    storages: dict[int, tuple[str, StorageHandle]]  # By identity: the key in the file, and the storage.
    is_zip: bool

    def persistent_id(self, obj: object) -> tuple[Any, ...] | None:
        if not isinstance(obj, StorageHandle):
            return None
        if obj.device is devices.META:
            raise NotImplementedError("save: a storage on the meta device has no data to save")
        key, first = self.storages.setdefault(obj._cdata, (str(len(self.storages)), obj))
        if first.dtype is not obj.dtype and obj.nbytes():
            raise RuntimeError(
                "save: Cannot save multiple tensors or storages that view the same data as different types: "
                f"{first.dtype} and {obj.dtype}. Save a clone() of one of them"
            )
        kind = UntypedStorage if isinstance(obj, UntypedStorage) else TypedStorage.by_dtype[obj.dtype]
        reference = "storage", kind, key, str(obj.device), obj.size()
        return reference if self.is_zip else (*reference, None)

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        name = None if id(obj) in self.memo else names.pytorch_name(obj)  # type: ignore[attr-defined]
        if name is not None:
            self.write(pickle.GLOBAL + "\n".join((*name, "")).encode())  # type: ignore[attr-defined]
            self.memoize(obj)  # type: ignore[attr-defined]
        elif isinstance(obj, str) and names.is_ours(obj):  # `torch.__version__`, which checkpoints often hold.
            self.save(str.__str__(obj))
        else:
            super().save(obj, save_persistent_id)  # type: ignore[misc]

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Tensor) and type(obj).__reduce_ex__ is Tensor.__reduce_ex__:
            return _reduce_tensor(obj)
        if isinstance(obj, Size):
            return Size, (tuple(obj),)
        if isinstance(obj, devices.device):
            return devices.device, (obj.type,) if obj.index is None else (obj.type, obj.index)
        if isinstance(obj, formats.layout):
            return rebuild.layout, (str(obj),)
        return NotImplemented


def _reduce_tensor(tensor: Tensor) -> tuple[Any, ...]:
    """As in PyTorch, the gradient, the history and the hooks are left behind."""
    if is_lazy(tensor):
        return type(tensor), (tensor.requires_grad,)
    state = tensor.__getstate__()
    hooks: OrderedDict[int, Any] = OrderedDict()
    if isinstance(tensor, Parameter):
        fields = detached(tensor), tensor.requires_grad, hooks
        return (rebuild.parameter_with_state, (*fields, state)) if state else (rebuild.parameter, fields)
    layout = tensor._spec.shape, tensor._spec.strides, tensor.requires_grad
    make: Any = rebuild.meta_tensor if tensor.device is devices.META else rebuild.tensor
    args = (tensor.storage(), tensor._offset, *layout, hooks) if make is rebuild.tensor else (tensor.dtype, *layout)
    cls = Tensor if names.is_ours(type(tensor)) else type(tensor)
    return (rebuild.subclass, (make, cls, args, state)) if state or cls is not Tensor else (make, args)

"""Saving and loading without the data of heavy tensors, which may be more than the disk or the memory holds."""

from __future__ import annotations

import json
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

from rushlight.backends.interface import Array
from rushlight.core import devices, dtypes
from rushlight.core.spec import Spec
from rushlight.core.tensor import uninitialized
from rushlight.diagnose.estimate.buffers import is_light, mark_as_guess
from rushlight.serialization import archive, loading, saving, sequential
from rushlight.tensor import Tensor
from rushlight.tensor.storage_classes import StorageHandle, TypedStorage, UntypedStorage, typed

_reduce_tensor = Tensor.__reduce_ex__


class _HollowStorages(loading._Storages):
    def _storage(self, name: str, dtype: dtypes.dtype, count: int, location: str) -> TypedStorage:
        size = count * dtype.itemsize
        if is_light(size, dtype.numpy) or self._records.size(name) not in (0, size):
            return super()._storage(name, dtype, count, location)
        if self._mmap and self._records.size(name):  # Mapped pages are not read, and no budget counts them.
            return super()._storage(name, dtype, count, location)
        if name not in self._loaded:
            storage = UntypedStorage(size, device=devices.META if self._map_location is devices.META else devices.CPU)
            mark_as_guess(storage._storage.buffer())
            self._loaded[name] = self._relocate(storage, location).untyped()
        return typed(self._loaded[name], dtype)


def _light_contents(storages: dict[str, StorageHandle]) -> Iterator[tuple[str, Array]]:
    """Heavy storages get empty records, which only `_HollowStorages` accepts."""
    for key, storage in storages.items():
        size = storage.size() * storage.element_size()
        yield key, storage._storage.buffer()[: size if is_light(size, storage.dtype.numpy) else 0]


def _write_as_archive(file: IO[bytes], pickled: bytes, _: object, storages: Iterable[tuple[str, Array]]) -> None:
    """The older format has no way to leave a storage out."""
    archive.write(file, pickled, storages)


def _reduce_without_data(tensor: Tensor, protocol: Any) -> tuple[Any, ...]:
    spec = tensor._spec
    if spec.device is devices.META or is_light(spec.numel * spec.dtype.itemsize, spec.dtype.numpy):
        return _reduce_tensor(tensor, protocol)
    arguments = type(tensor), tuple(spec.shape), spec.dtype, spec.device, tensor.requires_grad
    return _hollow_tensor, arguments, vars(tensor) or None


def _hollow_tensor(
    cls: type[Tensor], shape: tuple[int, ...], dtype: dtypes.dtype, place: devices.device, requires_grad: bool
) -> Tensor:
    made = uninitialized(Spec.of(shape, dtype, devices.parse(place)))
    mark_as_guess(made._storage.buffer())
    return Tensor._make_subclass(cls, made, requires_grad)


def write_sparse_safetensors(tensors: Mapping[str, Any], filename: Any, metadata: Any = None) -> None:
    """What `safetensors.serialize_file` does, but with a hole for the data."""
    header: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    end = 0
    for name, spec in tensors.items():
        header[name] = {"dtype": spec.dtype, "shape": list(spec.shape), "data_offsets": [end, end + spec.data_len]}
        end += spec.data_len
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with open(filename, "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)


def hollow_out_checkpoints() -> None:
    """For the rest of this process."""
    vars(loading)["_Storages"] = _HollowStorages
    vars(saving)["_contents"] = _light_contents
    vars(sequential)["write"] = _write_as_archive
    Tensor.__reduce_ex__ = _reduce_without_data  # type: ignore[method-assign, assignment]

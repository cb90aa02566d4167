"""`load`: tell a file's format, unpickle its object, and give it the storages that it refers to."""

from __future__ import annotations

import contextlib
import os
import pickle
import reprlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, NamedTuple, TypeAlias

from rushlight.core import devices, dtypes
from rushlight.serialization import allowed, archive, errors, names, sequential, unpickler
from rushlight.serialization.errors import UnreadableFileError, damaged, truncated
from rushlight.serialization.streams import read_into
from rushlight.tensor.storage_classes import (
    StorageHandle,
    TypedStorage,
    UntypedStorage,
    is_count,
    over_private_memory,
    typed,
)

File: TypeAlias = str | os.PathLike[str] | IO[bytes]
MapLocation: TypeAlias = str | devices.device | Mapping[str, str] | Callable[[Any, str], Any] | None
# Takes the file, the bytes that are left in it, and what to call for each reference.
Unpickle: TypeAlias = Callable[[IO[bytes], int, Callable[[Any], Any]], Any]


def load(
    f: File,
    map_location: MapLocation = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Read what `save` or PyTorch has written.

    By default the file may hold only tensors and plain containers, and none of its code is run. With
    `weights_only=False` it may hold anything, and can do anything. `mmap` reads each tensor's pages on first use.
    """
    weights_only = _is_weights_only(weights_only, pickle_module)
    options = {"encoding": "utf-8", **pickle_load_args}
    if mmap and not isinstance(f, str | os.PathLike):
        raise ValueError("load: f must be a file path in order to use the mmap argument")
    if not (isinstance(map_location, str | devices.device | Mapping | None) or callable(map_location)):
        raise TypeError(f"load: map_location must be a device, a dict or a function, not {map_location!r}")
    if isinstance(map_location, str | devices.device):
        map_location = devices.parse(map_location)

    def unpickle(file: IO[bytes], size: int, persistent_load: Callable[[Any], Any]) -> Any:
        if weights_only:
            return unpickler.Unpickler(file, size, persistent_load, **options).load()
        return _trusting_unpickler(pickle_module or pickle, persistent_load)(file, **options).load()

    with _opened(f) as (file, end, is_zip):
        if is_zip:
            records = archive.Archive(file, end)
            if weights_only:
                unpickler.check_size(records.size("data.pkl"))
            return _load_archive(records, unpickle, map_location, bool(mmap))
        if mmap:
            raise UnreadableFileError("it has the format before PyTorch 1.6, and mmap can only be used with zip files")
        return _load_sequential(file, end, unpickle, map_location)


def get_unsafe_globals_in_checkpoint(f: File) -> list[str]:
    """The classes and functions in a file that `weights_only` would refuse. Nothing is run."""
    with _opened(f) as (file, end, is_zip):
        if not is_zip:
            raise ValueError("get_unsafe_globals_in_checkpoint: the file has the format before PyTorch 1.6")
        records = archive.Archive(file, end)
        unpickler.check_size(records.size("data.pkl"))
        found = unpickler.named_globals(records.open("data.pkl"), records.size("data.pkl"))
    return sorted(found.difference(allowed.CALLABLES, allowed.CONSTANTS, allowed.added()))


def default_restore_location(storage: StorageHandle, location: str) -> Any:
    try:
        return storage.to(device=location)
    except NotImplementedError:
        raise UnreadableFileError(
            f"Attempting to deserialize object on a device that is not available: {location!r}. Pass "
            "map_location='cpu' to load it on the CPU"
        ) from None


def _is_weights_only(given: bool | None, pickle_module: Any) -> bool:
    def is_set(variable: str) -> bool:
        return os.environ.get(variable, "").lower() in ("1", "y", "yes", "true")

    if given is None:
        given = pickle_module is None and not is_set("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")
    weights_only = given or is_set("TORCH_FORCE_WEIGHTS_ONLY_LOAD")
    if weights_only and pickle_module is not None:
        raise RuntimeError("load: Can not safely load weights when explicit pickle_module is specified")
    return weights_only


def _trusting_unpickler(pickle_module: Any, resolve: Callable[[Any], Any]) -> Any:
    class Unpickler(pickle_module.Unpickler):  # type: ignore[misc]
        def find_class(self, module: str, name: str) -> Any:
            return names.find(module, name) if names.is_theirs(module) else super().find_class(module, name)

        def persistent_load(self, reference: Any) -> Any:
            return resolve(reference)

    return Unpickler


@contextlib.contextmanager
def _opened(f: File) -> Iterator[tuple[IO[bytes], int, bool]]:
    """The file, the position of its end, and whether it is a zip archive. Errors inside are given its name."""
    with open(f, "rb") if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as file:
        try:
            start = file.tell()
            file.seek(0, os.SEEK_END)
            end = file.tell()
            file.seek(start)
        except (AttributeError, OSError) as error:
            raise type(error)(f"load: needs a path or a file that can seek, such as io.BytesIO ({error})") from None
        head = file.read(errors.HEAD)
        if not isinstance(head, bytes):
            raise TypeError("load: the file is open as text. Open it with mode 'rb'")
        file.seek(start)
        try:
            if not head.startswith(archive.SIGNATURE) and not sequential.matches(head):
                if start and not head:
                    raise errors.EmptyFileError("it is positioned at its end. After writing to it, call seek(0)")
                raise errors.foreign(head)
            yield file, end, head.startswith(archive.SIGNATURE)
        except UnreadableFileError as error:
            name = getattr(file, "name", None)
            error.args = (f"load: cannot read {repr(name) if isinstance(name, str) else 'the file'}: {error}",)
            raise


class _Claim(NamedTuple):
    """What a pickle says of a storage."""

    dtype: dtypes.dtype
    key: str
    location: str
    numel: int

    @staticmethod
    def of(reference: Any) -> _Claim:
        match reference:
            case "storage", type() as kind, str(key), str(location), numel, *_:
                if kind in allowed.STORAGE_TYPES.values() and is_count(numel):
                    return _Claim(kind.dtype, key, location, numel)  # type: ignore[attr-defined]
        raise damaged(f"it refers to a storage as {reprlib.repr(reference)}")

    @property
    def nbytes(self) -> int:
        return self.numel * self.dtype.itemsize


def _relocate(storage: UntypedStorage, location: str, map_location: MapLocation) -> UntypedStorage:
    if isinstance(map_location, Mapping):
        location = map_location.get(location, location)
    elif isinstance(map_location, devices.device):
        location = str(map_location)
    elif callable(map_location) and (moved := map_location(storage, location)) is not None:
        return moved.untyped()  # type: ignore[no-any-return]
    return default_restore_location(storage, location)  # type: ignore[no-any-return]


def _fill(storage: UntypedStorage, read: Callable[[Any], None], dtype: dtypes.dtype, is_swapped: bool) -> None:
    buffer = storage._storage.expose()  # For as long as this function runs.
    read(buffer)
    if is_swapped:
        buffer.view(f"u{dtype.to_real().itemsize}").byteswap(inplace=True)


def _load_archive(records: archive.Archive, unpickle: Unpickle, map_location: MapLocation, mmap: bool) -> Any:
    storages: dict[str, UntypedStorage] = {}

    def fetch(name: str, claim: _Claim) -> UntypedStorage:
        if map_location is devices.META:
            return UntypedStorage(claim.nbytes, device=devices.META)
        pages = records.map(name) if mmap and claim.numel else None
        if pages is not None:
            return over_private_memory(pages)
        storage = UntypedStorage(claim.nbytes, device=devices.CPU)
        _fill(storage, lambda buffer: records.read_into(name, buffer), claim.dtype, records.is_swapped)
        return storage

    def resolve(reference: Any) -> TypedStorage:
        claim = _Claim.of(reference)
        name = f"data/{claim.key}"
        if claim.nbytes != records.size(name):
            raise damaged(f"a storage claims {claim.nbytes} bytes, but its record has {records.size(name)}")
        if name not in storages:
            storages[name] = _relocate(fetch(name, claim), claim.location, map_location)
        return typed(storages[name], claim.dtype)

    return unpickle(records.open("data.pkl"), records.size("data.pkl"), resolve)


def _load_sequential(file: IO[bytes], end: int, unpickle: Unpickle, map_location: MapLocation) -> Any:
    """The bytes come after the object, so its storages are made empty and filled at the end."""
    unfilled: dict[str, tuple[_Claim, UntypedStorage, UntypedStorage]] = {}  # As it is read, and where it belongs.
    room = end - file.tell()

    def resolve(reference: Any) -> Any:
        nonlocal room
        match reference:
            case "module", cls, *_:  # With its source code, which is not compared.
                return cls
        claim = _Claim.of(reference)
        if claim.key not in unfilled:
            room -= claim.nbytes
            if room < 0:
                raise truncated(f"its storages claim more bytes than the {end} that it has")
            storage = UntypedStorage(claim.nbytes, device=devices.CPU)
            unfilled[claim.key] = claim, storage, _relocate(storage, claim.location, map_location)
        whole = typed(unfilled[claim.key][2], claim.dtype)
        match reference[5:]:
            case [(_, offset, size)] if is_count(offset) and is_count(size):  # Before 0.4, storages had views.
                return whole[offset : offset + size]
        return whole

    def plain() -> Any:
        return unpickler.Unpickler(file, end - file.tell(), _Claim.of, "utf-8").load()

    _, version, _ = plain(), plain(), plain()
    if version != sequential.VERSION:
        raise damaged(f"its format has version {reprlib.repr(version)}, and not {sequential.VERSION}")
    result, keys = unpickle(file, end - file.tell(), resolve), plain()
    if type(keys) is not list or not all(type(key) is str for key in keys) or sorted(keys) != sorted(unfilled):
        raise damaged("its list of storages is not the list of those that it refers to")
    for key in keys:
        claim, storage, placed = unfilled.pop(key)
        count = bytearray(sequential.COUNT.size)
        read_into(file, count)
        if count != sequential.COUNT.pack(claim.numel):
            raise damaged(f"a storage claims both {claim.numel} and {sequential.COUNT.unpack(count)[0]} elements")
        _fill(storage, lambda buffer: read_into(file, buffer), claim.dtype, sys.byteorder == "big")
        if placed is not storage:
            placed.copy_(storage)
    return result

"""The classes and functions that a file may name under `weights_only`."""

from __future__ import annotations

import contextlib
import re
from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any

from rushlight.core import devices, dtypes, formats
from rushlight.core.spec import Size
from rushlight.nn.parameter import Parameter
from rushlight.serialization import names, rebuild
from rushlight.serialization.errors import UnreadableFileError, lacking
from rushlight.tensor import Tensor
from rushlight.tensor.storage_classes import TypedStorage, UntypedStorage

_added: list[Any] = []


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let files call these classes and functions. An entry may also be `(object, "the name that files use")`."""
    _added.extend(safe_globals)


def get_safe_globals() -> list[Any]:
    return list(dict.fromkeys(_added))


def clear_safe_globals() -> None:
    _added.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals`, until the end of the block."""
    entries = list(safe_globals)
    add_safe_globals(entries)
    try:
        yield
    finally:
        for entry in entries:
            with contextlib.suppress(ValueError):  # The block may have cleared them.
                _added.remove(entry)


def added() -> dict[str, Any]:
    """What the user has allowed, by the names that files use."""
    table = {}
    for entry in _added:
        if isinstance(entry, tuple):
            table[entry[1]] = entry[0]
        else:
            table[".".join(names.pytorch_name(entry) or (entry.__module__, entry.__qualname__))] = entry
    return table


# The real functions would import any codec that the file names, or allocate any size.


def _encode(text: str, encoding: str) -> bytes:
    if encoding not in ("latin1", "latin-1"):
        raise ValueError("bytes must be encoded as latin1")
    return str.encode(text, "latin1")


def _bytes(data: bytes | str = b"", encoding: str = "") -> bytes:
    return _encode(data, encoding) if isinstance(data, str) else bytes(memoryview(data))


def _bytearray(data: bytes | str = b"", encoding: str = "") -> bytearray:
    return bytearray(_bytes(data, encoding))


STORAGE_TYPES: dict[str, Any] = {
    "torch.storage.UntypedStorage": UntypedStorage,
    **{f"torch.{kind.__name__}": kind for kind in TypedStorage.by_dtype.values()},
    **{f"torch.cuda.{kind.__name__}": kind for kind in TypedStorage.by_dtype.values()},
}

# A file may call these, and may only mention the constants.
CALLABLES: dict[str, Any] = {
    "_codecs.encode": _encode,
    "builtins.bytearray": _bytearray,
    "builtins.bytes": _bytes,
    "builtins.complex": complex,
    "builtins.frozenset": frozenset,
    "builtins.set": set,
    "collections.Counter": Counter,
    "collections.OrderedDict": OrderedDict,
    "torch.Size": Size,
    "torch.Tensor": Tensor,
    "torch.device": devices.device,
    "torch.nn.parameter.Parameter": Parameter,
    **{f"torch.{dtype.legacy_name}Tensor": Tensor for dtype in dtypes.ALL},  # Their state gives them the dtype.
    **rebuild.FUNCTIONS,
}
CONSTANTS: dict[str, Any] = {
    **STORAGE_TYPES,
    **{str(each): each for each in (*dtypes.ALL, *formats.memory_format)},
}

_PYTHON_2 = {"__builtin__": "builtins", "copy_reg": "copyreg"}
_UNSUPPORTED = re.compile(r"torch\.(_utils\._rebuild_\w+|\w+Storage|[a-z][a-z0-9_]*)")  # Kinds of tensor, and dtypes.


def full_name(module: str, name: str) -> str:
    return f"{_PYTHON_2.get(module, module)}.{name}"


def refusal(name: str) -> UnreadableFileError:
    if _UNSUPPORTED.fullmatch(name):
        return lacking(name)
    shown = ascii(name[:200])[1:-1]
    return UnreadableFileError(
        f"Weights only load failed. Unsupported global: GLOBAL {shown} is not an allowed global, and using it could "
        f"run code from the file. If you trust {shown}, allow it with `torch.serialization.add_safe_globals` or "
        "`with torch.serialization.safe_globals`. If you trust the whole file, pass `weights_only=False`"
    )

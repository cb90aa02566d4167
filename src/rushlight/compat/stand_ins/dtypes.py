"""Element types that libraries list in their tables. They can be described, but no tensor can have one."""

from __future__ import annotations

import functools
from typing import Any

from rushlight.core.dtypes import Kind, dtype


class _Unsupported(dtype):
    def __init__(self, name: str, kind: Kind) -> None:
        self._described = dtype(name, name.capitalize(), kind)
        vars(self).update({field: value for field, value in vars(self._described).items() if field != "numpy"})

    @functools.cached_property
    def numpy(self) -> Any:
        """Whatever makes a tensor asks for this."""
        raise NotImplementedError(f"Rushlight lacks tensors of {self}; use a wider type")

    def to_real(self) -> dtype:
        """`finfo` reads the limits from this."""
        return self._described


DTYPES = {name: _Unsupported(name, Kind.INTEGER) for name in ("uint16", "uint32", "uint64")} | {
    name: _Unsupported(name, Kind.FLOATING) for name in ("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu")
}

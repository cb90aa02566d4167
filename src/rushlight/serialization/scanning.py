"""Reading a pickle's instructions, without carrying them out."""

from __future__ import annotations

import pickletools
from collections import deque
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from rushlight.core import dtypes
from rushlight.serialization import allowed
from rushlight.serialization.errors import damaged, truncated

TEXTS = {"UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"}
OLD_STRINGS = {"STRING", "BINSTRING", "SHORT_BINSTRING"}  # Python 2's, which pickletools reads as Latin-1.
PUTS, GETS = {"PUT", "BINPUT", "LONG_BINPUT"}, {"GET", "BINGET", "LONG_BINGET"}


class Source:
    """The next `size` bytes of a file. A length that the pickle claims is checked before it is read."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file, self._size, self.consumed = file, size, 0

    def read(self, count: int) -> bytes:
        self.consumed += count
        if self.consumed > self._size:
            raise truncated("its pickle stops in the middle")
        return self._file.read(count)

    def readline(self) -> bytes:
        line = self._file.readline()
        self.consumed += len(line)
        if not line.endswith(b"\n"):
            raise truncated("its pickle stops in the middle")
        return line

    def instructions(self) -> Iterator[tuple[str, Any]]:
        try:
            for opcode, argument, _ in pickletools.genops(self):  # type: ignore[arg-type]
                yield opcode.name, argument
        except ValueError as error:
            raise damaged(f"its pickle cannot be parsed at byte {self.consumed}: {str(error)[:200]}") from error


class _Global(NamedTuple):
    name: str


class Contents(NamedTuple):
    globals: set[str]
    storages: dict[str, dtypes.dtype]  # By key.


def scan(file: IO[bytes], size: int) -> Contents:
    """Pass over one pickle, following only its strings and its names."""
    found = Contents(set(), {})
    memo: dict[int, str | _Global | None] = {}
    recent: deque[str | _Global | None] = deque([None] * 3, maxlen=4)  # The last few values that were pushed.
    for opcode, argument in Source(file, size).instructions():
        value: str | _Global | None = None
        if opcode in PUTS or opcode == "MEMOIZE":
            memo[len(memo) if argument is None else argument] = recent[-1]
            continue
        if opcode == "FRAME":
            continue
        if opcode in GETS:
            value = memo.get(argument)
        elif opcode in TEXTS or opcode in OLD_STRINGS:
            value = argument
        elif opcode in ("GLOBAL", "INST", "STACK_GLOBAL"):
            if argument is None:
                recent.rotate(2)
                argument, recent[0], recent[1] = f"{recent[0]} {recent[1]}"[:1000], None, None
            value = _Global(allowed.full_name(*argument.split(" ", 1)))
            found.globals.add(value.name)
        match recent[-2], recent[-1], value:
            case "storage", _Global(kind), str(key) if kind in allowed.STORAGE_TYPES:
                found.storages[key] = allowed.STORAGE_TYPES[kind].dtype
        recent.append(value)
    return found

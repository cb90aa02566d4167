"""The format before PyTorch 1.6.

It is five pickles in a row: a magic number, a version, facts about the machine, the object, and the keys of its
storages. Then comes each storage, as its count of elements and its bytes, both little-endian.
"""

from __future__ import annotations

import pickle
import struct
from collections.abc import Iterable
from typing import IO

from rushlight.backends.interface import Array
from rushlight.serialization.streams import Tally, chunks

MAGIC, VERSION = 0x1950A86A20F9469CFC6C, 1001
COUNT = struct.Struct("<q")
_MACHINE = {"protocol_version": VERSION, "little_endian": True, "type_sizes": {"short": 2, "int": 4, "long": 4}}


def matches(head: bytes) -> bool:
    return any(head.startswith(pickle.dumps(MAGIC, protocol)) for protocol in range(pickle.HIGHEST_PROTOCOL + 1))


def write(file: IO[bytes], pickled: bytes, counts: dict[str, int], storages: Iterable[tuple[str, Array]]) -> None:
    sink = Tally(file)
    for part in MAGIC, VERSION, _MACHINE:
        sink.write(pickle.dumps(part, 2))
    sink.write(pickled)
    sink.write(pickle.dumps(list(counts), 2))
    for key, buffer in storages:
        sink.write(COUNT.pack(counts[key]))
        for chunk in chunks(buffer):
            sink.write(chunk)
            del chunk
        del buffer
    sink.flush()

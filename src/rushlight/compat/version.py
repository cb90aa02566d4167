"""`torch.__version__`."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

API_VERSION = "2.13.0"  # The release of PyTorch whose behaviour Rushlight has.

_VERSION = re.compile(r"v?(?P<release>\d+(\.\d+)*)(?P<suffix>.*)")


def _ordering(version: object) -> tuple[list[int], int] | None:
    """A key that sorts a pre-release before its release, and a local build after it."""
    match = _VERSION.fullmatch(".".join(map(str, version)) if isinstance(version, tuple | list) else str(version))
    if not match:
        return None
    release, suffix = [int(part) for part in match["release"].split(".")], match["suffix"]
    return release + [0] * (3 - len(release)), 0 if not suffix else 1 if suffix.startswith(("+", ".post")) else -1


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[[str, object], bool]:
    def method(self: str, other: object) -> bool:
        ours, theirs = _ordering(self), _ordering(other)
        return compare(ours, theirs) if theirs and ours != theirs else compare(str(self), str(other))

    return method


class TorchVersion(str):
    """A string that compares as a version, with strings and tuples. As plain text, "2.13" comes before "2.2"."""

    __slots__ = ()
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

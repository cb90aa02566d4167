"""A finding, and how it is told: once, unless the user has silenced it."""

from __future__ import annotations

import linecache
import re
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from rushlight.diagnose.source import printable, say
from rushlight.memory.origin import Site, place, source_name

KINDS = ("leak", "view", "cycle", "idle", "cut", "untrained", "typo")
NUMPY_WRITE = "numpy-write"  # An error and not a finding, but it is silenced in the same ways.

_SILENCER = re.compile(r"#.*\brushlight:\s*ignore\b(?:\[([^\]]*)\])?")


def kinds_named(options: Iterable[str]) -> set[str]:
    """Each option is a kind, several with commas between them, or "all"."""
    known = *KINDS, NUMPY_WRITE
    words = {word.strip().lower() for option in options for word in str(option).split(",")}
    if unknown := words - {*known, "all"}:
        raise ValueError(f"{min(unknown)!r} is none of {', '.join(known)} and all")
    return set(known) if "all" in words else words


class Finding(NamedTuple):
    kind: str
    site: Site
    holder: str
    size: int
    message: str
    fix: str

    def __str__(self) -> str:
        where = place(source_name(self.site.file) or "<unknown>", self.site.line)
        return f"{printable(f'{where}: {self.kind}: {self.message}')}\n    fix: {printable(self.fix)}"


class Findings:
    def __init__(self, ignored: Collection[str]) -> None:
        self.told: list[Finding] = []
        self.announce: Callable[[Finding], None] = lambda finding: say(str(finding))
        self._ignored = ignored
        self._settled: set[tuple[str, Site]] = set()

    def wants(self, kind: str, site: Site) -> bool:
        if kind in self._ignored or (kind, site) in self._settled:
            return False
        silencer = _SILENCER.search(linecache.getline(*site))
        return not silencer or (silencer[1] is not None and kind not in map(str.strip, silencer[1].split(",")))

    def tell(self, finding: Finding) -> None:
        if self.wants(finding.kind, finding.site):
            self._settled.add((finding.kind, finding.site))
            self.told.append(finding)
            self.announce(finding)

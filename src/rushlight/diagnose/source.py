"""The user's source and names, made fit to show on a terminal or a page."""

from __future__ import annotations

import contextlib
import linecache
import re
import sys
from collections.abc import Sequence

from rushlight.memory.origin import Site, ipython_shell

LISTED = 3
_LONGEST_LINE = 200
# Controls, line separators, the marks that reorder the text around them, and what UTF-8 or XML cannot hold.
_UNSHOWABLE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str, limit: int = sys.maxsize) -> str:
    """`text` as one line, cut after `limit` characters, with Python's escapes for those that cannot be shown."""
    shown = _UNSHOWABLE.sub(lambda match: ascii(match[0])[1:-1], text[:limit])
    return shown + "…" if len(text) > limit else shown


def listed(names: Sequence[str], count: int | None = None) -> str:
    """Such as "a, b, c and 2 more". `count` is how many there are, if `names` has only the first."""
    rest = (len(names) if count is None else count) - LISTED
    *others, last = [*names[:LISTED], f"{rest:,} more"] if rest > 0 else names
    return f"{', '.join(others)} and {last}" if others else last


def say(text: str) -> None:
    """To the process's own stream, which the program may have closed, or be in the middle of writing to.

    In a notebook, that goes to the server's log, so the cell's stream is used.
    """
    output, errors = (sys.__stdout__, sys.__stderr__) if ipython_shell() is None else (sys.stdout, sys.stderr)
    if output is not None:
        with contextlib.suppress(OSError, RuntimeError, ValueError):
            output.flush()  # This keeps the order where both go to one file.
    if errors is not None:
        with contextlib.suppress(OSError, RuntimeError, ValueError):
            print(text, file=errors, flush=True)


def source_line(site: Site) -> str:
    return _shortened(linecache.getline(site.file, site.line).strip())


def source_around(site: Site, margin: int = 2) -> list[tuple[int, str]]:
    lines = linecache.getlines(site.file)
    numbers = range(max(site.line - margin, 1), min(site.line + margin, len(lines)) + 1) if site.line else ()
    return [(number, _shortened(lines[number - 1].rstrip())) for number in numbers]


def _shortened(line: str) -> str:
    line = line.expandtabs(4)
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..."

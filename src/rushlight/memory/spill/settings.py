"""Whether to spill, where to, and how much. The environment carries these to child processes."""

from __future__ import annotations

import fcntl
import functools
import os
from pathlib import Path

from rushlight.memory.sizes import format_size, parse_size

PLACE, LIMIT = "RUSHLIGHT_SPILL", "RUSHLIGHT_SPILL_LIMIT"

# By default, spilling may hold this many budgets, and at least this many bytes.
_BUDGETS, _LEAST_LIMIT = 16, 4 << 30
_IN_MEMORY = {"tmpfs", "ramfs", "devtmpfs", "hugetlbfs", "rootfs"}


class Settings:
    def __init__(self) -> None:
        place, limit = os.environ.get(PLACE) or "auto", os.environ.get(LIMIT, "")
        self.is_on = place.lower() != "off"
        self.directory = None if place.lower() in ("auto", "off") else os.path.abspath(os.path.expanduser(place))
        self.limit: int | None = None
        self.bad_limit = ""  # An import is no place to fail, so this waits until there is something to spill.
        try:
            self.limit = parse_size(limit, 0) if limit else None
        except ValueError:
            self.bad_limit = limit

    def require_room(self, size: int, budget: int) -> None:
        """Raise OSError if a store may not grow to `size`."""
        if self.bad_limit:
            raise OSError(f"{LIMIT} must be a size such as 20GiB, not {self.bad_limit!r:.40}")
        limit = self.limit or max(_BUDGETS * budget, _LEAST_LIMIT)
        if size > limit:
            raise OSError(f"it has reached its limit of {format_size(limit)}, which --spill-limit sets")


settings = Settings()


def open_nameless(directory: str) -> int:
    """A new file that only this user could open, if it had a name. On Linux it never has one."""
    import tempfile  # Slow to import, and few programs get here.

    with tempfile.TemporaryFile(prefix="rushlight-", dir=directory) as file:
        return fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 3)  # Never that of a closed stdout, to which others write.


def checked_directory(given: str | os.PathLike[str]) -> str:
    if not os.fspath(given):
        raise ValueError("cannot spill to a directory with an empty name")
    directory = os.path.abspath(os.path.expanduser(given))
    try:
        os.close(open_nameless(directory))
    except OSError as error:
        raise ValueError(f"cannot spill to {os.fspath(given)!r}: {error.strerror}") from None
    return directory


@functools.cache
def default_directory() -> str | None:
    """The first of the usual places that is on a disk and takes a file. A file in memory would save none."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    for place in filter(None, [os.environ.get("TMPDIR"), "/var/tmp", "/tmp", cache, os.path.expanduser("~"), "."]):
        try:
            if not is_in_memory(place):
                return checked_directory(place)
        except (OSError, ValueError):
            continue
    return None


def is_in_memory(directory: str, mounts: Path = Path("/proc/self/mountinfo")) -> bool:
    device = os.stat(directory).st_dev
    for line in mounts.read_text(errors="replace").splitlines() if mounts.exists() else ():
        own, _, of_file_system = line.partition(" - ")
        if own.split()[2] == f"{os.major(device)}:{os.minor(device)}":
            kind, source = of_file_system.split(" ")[:2]
            return kind in _IN_MEMORY or source.startswith(("/dev/zram", "/dev/ram"))
    return False

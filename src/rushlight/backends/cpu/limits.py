"""How much memory and how many cores this process may use, under control groups of either version."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

from rushlight.backends import placement

ROOT = Path("/")


def default_threads(root: Path = ROOT) -> int:
    """OMP_NUM_THREADS if it is set; else this rank's share of the physical cores, within the CPU quota."""
    if asked := _asked_threads():
        return asked
    cores, ranks = _physical_cores(root), placement.sharers()
    # A launcher may have bound each rank to cores of its own, so it is the launcher's that are divided.
    shared = max(cores, _physical_cores(root, os.getppid())) if ranks > 1 else cores
    return max(1, min(cores, min([shared, *_cpu_quotas(root)]) // ranks))


def threads_for_each(children: int) -> int:
    return _asked_threads() or max(1, default_threads() // max(children, 1))


def _asked_threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return int(asked) if asked.isdecimal() else 0


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def total_memory(root: Path = ROOT) -> int:
    machine = _fields(root / "proc/meminfo").get("MemTotal", 0) * 1024 or _physical_memory()
    return min([machine, *(limit for limit, _ in _memory_limits(root))])


def available_memory(root: Path = ROOT) -> int | None:
    """The bytes that can still be had without swapping or being killed, if the system says."""
    machine = _fields(root / "proc/meminfo").get("MemAvailable")
    rooms = [] if machine is None else [machine * 1024]
    for limit, group in _memory_limits(root):
        used = _words(group / "memory.current") or _words(group / "memory.usage_in_bytes") or ["0"]
        # Usage includes the page cache, which the kernel gives up before it kills anything.
        stat = _fields(group / "memory.stat")
        cache = sum(stat.get(f"total_{kind}", stat.get(kind, 0)) for kind in ("inactive_file", "active_file"))
        rooms.append(max(0, limit - int(used[0]) + cache))
    return min(rooms, default=None)


def _physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _physical_cores(root: Path, process: int = 0) -> int:
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    topology = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    try:
        cpus = os.sched_getaffinity(process)
    except OSError:
        return 0
    return len({tuple(_words(root / topology.format(cpu))) or cpu for cpu in cpus})


def _cpu_quotas(root: Path) -> Iterator[int]:
    for group in _groups(root, "cpu"):
        words = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdecimal():
            yield math.ceil(int(words[0]) / int(words[1]))


def _memory_limits(root: Path) -> Iterator[tuple[int, Path]]:
    for group in _groups(root, "memory"):
        words = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if words and words[0].isdecimal() and int(words[0]) < 2**62:  # Version 1 spells "none" as a huge number.
            yield int(words[0]), group


@functools.cache
def _groups(root: Path, controller: str) -> list[Path]:
    """The folders of our control group and of its ancestors, whose limits bind us too."""
    found = []
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            # Inside a container, only the top of this path exists.
            path = Path(name.lstrip("/"))
            found += [root / "sys/fs/cgroup" / controllers / part for part in (path, *path.parents)]
    return [folder for folder in found if folder.is_dir()]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _words(path: Path) -> list[str]:
    return _text(path).split()


def _fields(path: Path) -> dict[str, int]:
    rows = (line.split() for line in _text(path).splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}

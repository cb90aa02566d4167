"""A control group for one worker, whose limit leaves the page cache no room to hold what is spilled."""

import os
from pathlib import Path


class NoGroupError(Exception):
    pass


def _own_group():
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if "memory" in controllers.split(","):
            return Path("/sys/fs/cgroup", controllers, name.lstrip("/"))
    # In version 2, a group that has processes, as ours has, cannot give its children a memory limit.
    raise NoGroupError("the benchmark needs a memory control group of version 1, and this machine has none")


class MemoryGroup:
    """It lies beneath this process's own group, whose limits are untouched and still hold."""

    def __init__(self):
        self._folder = _own_group() / f"rushlight-curves-{os.getpid()}"

    def __enter__(self):
        try:
            self._folder.mkdir()
        except OSError as error:
            raise NoGroupError(f"the benchmark has no right to make a control group ({error.strerror})") from None
        return self

    def __exit__(self, *error):
        self._folder.rmdir()

    def around(self, command):
        """The same command, joining the group before it allocates anything."""
        return "sh", "-c", 'echo $$ > "$0" && exec "$@"', str(self._folder / "cgroup.procs"), *command

    def allow(self, more):
        """Limit the group to what it holds now but for cached files, and `more` bytes."""
        stat = dict(line.split() for line in (self._folder / "memory.stat").read_text().splitlines())
        held = int((self._folder / "memory.usage_in_bytes").read_text()) - int(stat["cache"]) + int(stat["mapped_file"])
        (self._folder / "memory.swappiness").write_text("0")  # Or the system would swap tensors to cache the file.
        (self._folder / "memory.limit_in_bytes").write_text(str(held + more))

    def has_killed(self):
        counts = dict(line.split() for line in (self._folder / "memory.oom_control").read_text().splitlines())
        return int(counts.get("oom_kill", 0)) > 0

"""Running a command to its end, and reading what it printed."""

import os
import subprocess
import sys

RUN = sys.executable, "-m", "rushlight", "run"


def launch(*command, stdin="", cwd=None, timeout=None, **variables):
    """`variables` are added to the environment."""
    options = {"cwd": cwd, "timeout": timeout, "env": os.environ | variables}
    return subprocess.run(list(map(str, command)), input=stdin, capture_output=True, encoding="utf-8", **options)


def succeed(*command, **options):
    """As `launch`, but a failure fails the test and shows the output."""
    result = launch(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result

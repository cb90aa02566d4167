"""Worker processes, and timing them in turn so that the machine's drift falls on all alike."""

import json
import math
import os
import select
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

BENCHMARKS = Path(__file__).parent.parent
_WORKER = "-m", "timing.worker"
PYTORCH = sys.executable, *_WORKER
IMPORTED = *PYTORCH, "--install"
_SETTLE = 0.02  # Seconds for the last worker's threads to stop spinning.


def under_run(budget):
    return sys.executable, "-m", "rushlight", "run", "--budget", budget, *_WORKER


class WorkerError(Exception):
    pass


class Worker:
    """A process that runs the functions of worker.py. It starts on the first call, and again after a stop."""

    def __init__(self, command, environment=None):
        self._command, self._environment = command, os.environ | (environment or {})
        self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stop()

    def call(self, function, *arguments, timeout=None):
        if self._process is None:
            self._process = subprocess.Popen(
                self._command,
                cwd=BENCHMARKS,
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                process_group=0,  # So that stopping it stops its compilers too.
            )
        print(json.dumps([function, *arguments]), file=self._process.stdin, flush=True)
        if not select.select([self._process.stdout], [], [], timeout)[0]:
            self.stop()
            raise WorkerError(f"stopped at the cap of {timeout:g} s")
        if not (line := self._process.stdout.readline()):
            self.stop()
            raise WorkerError(f"the worker died in {function}")
        reply = json.loads(line)
        if "error" in reply:
            raise WorkerError(reply["error"])
        return reply["result"]

    def forget(self, key):
        if self._process is not None:
            self.call("forget", key)

    def stop(self):
        if self._process is not None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.communicate()
            self._process = None


class Job:
    """Something that a worker has prepared, and can repeat."""

    def __init__(self, worker, kind, name, *, timeout=None, **options):
        self.worker = worker
        self.key = worker.call("prepare", kind, name, options, timeout=timeout)

    def seconds(self, count=1):
        """For one repetition, over `count` of them."""
        time.sleep(_SETTLE)
        return self.worker.call("repeat", self.key, count) / count

    def forget(self):
        self.worker.forget(self.key)


def interleave(timers, count, rounds):
    """Each timer's results, by name. The order reverses from round to round, so that none always goes first."""
    times = {name: [] for name in timers}
    for number in range(rounds):
        for name in reversed(timers) if number % 2 else timers:
            times[name].append(timers[name](count))
    return times


def ratios(ours, theirs):
    return [a / b for a, b in zip(ours, theirs, strict=True)]


def ratio(ours, theirs):
    return statistics.median(ratios(ours, theirs))


def median_interval(samples):
    """A 95% confidence interval for the median, by ranks."""
    ordered = sorted(samples)
    rank = max(math.floor(len(ordered) / 2 - 0.98 * math.sqrt(len(ordered))) - 1, 0)
    return ordered[rank], ordered[-1 - rank]

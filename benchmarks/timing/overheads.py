"""Fixed costs: the import, one tiny operation, and a budget that evicts nothing."""

import functools
import os
import statistics
import subprocess
import sys
import time

from timing.tables import heading, row
from timing.turns import IMPORTED, PYTORCH, Job, Worker, interleave, median_interval, ratio, ratios, under_run

_IMPORT = """
import resource, sys, time
start = time.perf_counter()
import {}
seconds = time.perf_counter() - start
print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
"""
# An expression, and how many times it is chained before one `backward()`.
_TINY_FORMS = (
    *((form, 1) for form in ("x * w", "x * 1.01", "x.tanh()", "(x * w).sum()")),
    *((form, 100) for form in ("x * w", "x + w", "x * 1.01", "x + 1", "x.tanh()", "x.relu()")),
)
_AUTO_WORKLOADS = "mlp", "lstm", "tree", "pinn"
_AUTO_PRECISION = 0.01  # Timing ends once the interval reaches no further than this from its middle.


def _import(module, _count):
    command, start = [sys.executable, "-c", _IMPORT.format(module)], time.perf_counter()
    seconds, mib = map(
        float, subprocess.check_output(command, env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""}).split()
    )
    return seconds, time.perf_counter() - start, mib


def imports(options):
    timers = {module: functools.partial(_import, module) for module in ("rushlight", "torch")}
    interleave(timers, 1, rounds=1)  # Caches the files, and compiles them as `pip install` would.
    ours, theirs = (zip(*runs, strict=True) for runs in interleave(timers, 1, options.rounds or 5).values())
    heading("Import", "In a fresh process", "Rushlight", "PyTorch", "Ratio")
    for label, a, b in zip(("The statement, s", "The whole process, s", "Peak memory, MiB"), ours, theirs, strict=True):
        row(label, f"{statistics.median(a):.3g}", f"{statistics.median(b):.3g}", f"{ratio(a, b):.3f}")


def tiny(options):
    columns = "Operation", "Chained", "PyTorch, µs", "Rushlight, µs", "Ratio", "Under `rushlight run`"
    heading("A tiny operation, forward and backward", *columns)
    with Worker(PYTORCH) as pytorch, Worker(IMPORTED) as imported, Worker(under_run("auto")) as run:
        for form, length in _TINY_FORMS:
            timers = {worker: Job(worker, "tiny", form, length=length).seconds for worker in (pytorch, imported, run)}
            times = interleave(timers, max(500 // length, 10), options.rounds or 9)
            each = [f"{statistics.median(times[worker]) / length * 1e6:.1f}" for worker in (pytorch, imported)]
            row(f"`{form}`", length, *each, *(ratio(times[worker], times[pytorch]) for worker in (imported, run)))


def auto(options):
    """One process switches its budget, since two that are alike can differ by more than the cost that is sought."""
    heading("`--budget auto` against `off`", "Workload", "Median ratio", "95% interval", "Ratio of sums", "Pairs")
    with Worker(under_run("off")) as worker:
        for name in options.workloads or _AUTO_WORKLOADS:
            job = Job(worker, "training", name)
            automatic, off = _with_and_without_a_budget(job, options.seconds)
            if worker.call("evicted_bytes"):
                sys.exit(f"{name} does not fit in this machine's free memory")
            low, high = median_interval(ratios(automatic, off))
            total = sum(automatic) / sum(off)
            row(name, f"{ratio(automatic, off):.3f}", f"{low:.3f} to {high:.3f}", f"{total:.3f}", len(off))
            job.forget()


def _with_and_without_a_budget(job, seconds):
    def under(budget, count):
        job.worker.call("set_budget", budget)
        return job.worker.call("repeat", job.key, count)

    timers = {budget: functools.partial(under, budget) for budget in ("auto", "off")}
    count = max(round(0.01 / min(interleave(timers, 1, rounds=2)["off"])), 1)
    automatic, off, deadline = [], [], time.perf_counter() + seconds
    while True:
        times = interleave(timers, count, rounds=2)
        automatic += times["auto"]
        off += times["off"]
        low, high = median_interval(ratios(automatic, off))
        if time.perf_counter() > deadline or (len(off) >= 20 and high - low < 2 * _AUTO_PRECISION):
            return automatic, off

"""Measuring one point, in a fresh process, by the figures that Linux keeps on it."""

import statistics
from pathlib import Path

from compare import STEPS
from timing import turns
from timing.training import compiled_variant
from timing.turns import Job, Worker, WorkerError

from tradeoff.groups import MemoryGroup, NoGroupError
from tradeoff.points import BY_HAND, COMPILED, ON_DISK, OURS

MIB = 1 << 20
SPARE = 0.03  # What a control group adds, for page tables and for data on its way to and from the disk.


class _Process:
    def __init__(self, worker):
        self._folder = Path("/proc", str(worker.call("finish_importing")))

    def memory(self, field):
        return int(self._field("status", field).split()[0]) / 1024

    def transferred(self, field):
        return int(self._field("io", field)) / MIB

    def reset_peak(self):
        (self._folder / "clear_refs").write_text("5")

    def _field(self, file, name):
        return dict(line.split(":", 1) for line in (self._folder / file).read_text().splitlines())[name]


def measure(point, cached, options):
    """Fill in the figures of `point`, or its fault. For a point on disk, `cached` is its run with the page cache."""
    try:
        if point.series == ON_DISK:
            _measure_on_disk(point, cached, options)
        else:
            with _worker(point, options) as worker:
                _train(point, worker, options)
    except (WorkerError, NoGroupError) as error:
        point.fault = str(error).rstrip(".")


def fill_cache(point, options):
    with _worker(point, options) as worker:
        _first_step(point, worker, options)


def _command(point):
    if point.series in (OURS, ON_DISK):
        return turns.under_run(f"{point.setting}MiB" if point.setting else "off")
    return turns.PYTORCH


def _worker(point, options):
    return Worker(_command(point), {"TORCHINDUCTOR_CACHE_DIR": str(options.compile_cache.resolve())})


def _measure_on_disk(point, cached, options):
    if cached is None or cached.fault:
        raise WorkerError("its limit comes from the run with the page cache, which has no figures")
    with MemoryGroup() as group, Worker(group.around(_command(point))) as worker:
        worker.call("ready")
        group.allow(round(cached.memory * (1 + SPARE) * MIB))
        try:
            _train(point, worker, options)
        except WorkerError:
            if group.has_killed():
                raise WorkerError("the system killed it at the group's limit") from None
            raise


def _first_step(point, worker, options):
    how = {"by_hand": point.series == BY_HAND}
    if point.series == COMPILED:
        point.variant, how = compiled_variant(point.workload, options)
        how["activation_share"] = point.setting
    return Job(worker, "training", point.workload, timeout=options.cap, **how)


def _train(point, worker, options):
    process = _Process(worker)
    point.imported = process.memory("VmRSS")
    job, count = _first_step(point, worker, options), STEPS[point.workload] - 1
    if point.series == COMPILED:
        # Whatever is resident now and is no tensor is put down to the compiler, as is the peak so far.
        worker.call("release_memory")
        point.compiler = process.memory("VmRSS") - point.imported - worker.call("tensor_bytes", job.key) / MIB
        process.reset_peak()

    def totals():
        return worker.call("spilled_bytes") / MIB, process.transferred("rchar"), process.transferred("read_bytes")

    before = totals()
    point.seconds = statistics.median(worker.call("time_each", job.key, count, timeout=options.cap))
    after = totals()
    point.memory = process.memory("VmHWM") - point.imported - point.compiler
    point.has_spilled = after[0] > 0
    point.spilled, point.read_back, point.read_from_disk = ((b - a) / count for a, b in zip(before, after, strict=True))

"""Measure step time against process memory, print tables in Markdown, and draw the plot of docs/budget.md.

    python curves.py                                           # all three stages
    python curves.py compile
    python curves.py measure draw --workloads deep --series rushlight on-disk
    python curves.py draw

compile  fills torch.compile's cache, which needs no quiet machine
measure  trains each point in a fresh process, and keeps its figures in a file, in place of any earlier ones
draw     prints and plots all that the file holds; it needs the extra `benchmark`

It runs on Linux. The series `on-disk` is Rushlight without the page cache: each of its processes gets a memory
control group (version 1) beneath the present one. Without the right to make one, the tables say so.
"""

import argparse
import importlib.util
import signal
import sys
import time
from pathlib import Path

from speed import machine
from timing.training import REFERENCE
from timing.turns import BENCHMARKS, WorkerError
from tradeoff import measuring, report
from tradeoff.points import COMPILED, ON_DISK, OURS, SERIES, Measurements, Point, settings

ROOT = BENCHMARKS.parent


def chosen_points(options):
    for name in options.workloads:
        for series in filter(options.series.__contains__, SERIES):
            for setting in settings(name, series):
                yield Point(name, series, setting, machine())


def tell(point, outcome, start):
    print(f"{point.workload}, {report.label(point)}: {outcome} ({time.perf_counter() - start:.0f} s)", file=sys.stderr)


def fill_cache(_, options):
    for point in chosen_points(options):
        if point.series == COMPILED:
            start = time.perf_counter()
            try:
                measuring.fill_cache(point, options)
                tell(point, point.variant, start)
            except WorkerError as error:
                tell(point, error, start)


def measure(measurements, options):
    for point in chosen_points(options):
        earlier = measurements.get(point.workload, point.series, point.setting)
        if options.missing and earlier is not None and not earlier.fault:
            continue
        cached = measurements.get(point.workload, OURS, point.setting)
        if point.series == ON_DISK and cached is not None and not cached.fault and not cached.has_spilled:
            continue
        start = time.perf_counter()
        measuring.measure(point, cached, options)
        measurements.add(point)
        tell(point, point.fault or report.figures(point), start)


def draw(measurements, options):
    from tradeoff import plot  # Only this stage needs Matplotlib.

    workloads = [name for name in REFERENCE if measurements.tried(name, *SERIES)]
    if not workloads:
        sys.exit(f"{options.file} holds no measurements: run the stage `measure` first")
    report.print_report(measurements, workloads)
    plot.draw(measurements, workloads, options.plot)


STAGES = {"compile": fill_cache, "measure": measure, "draw": draw}


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("stages", nargs="*", default=list(STAGES), metavar="STAGE")
    for option, names in ("--workloads", REFERENCE), ("--series", list(SERIES)):
        parser.add_argument(option, nargs="+", choices=names, default=names, metavar="NAME", help=" ".join(names))
    parser.add_argument("--missing", action="store_true", help="measure only the points that have no figures yet")
    parser.add_argument(
        "--cap", type=float, default=900, metavar="SECONDS", help="for a point's first step, and for the rest (900)"
    )
    parser.add_argument("--compile", choices=("blocks", "whole"), default="blocks", help="as for speed.py")
    parser.add_argument("--compile-cache", type=Path, default=ROOT / "build" / "inductor", metavar="DIR")
    parser.add_argument("--file", type=Path, default=ROOT / "build" / "curves.json", help="(build/curves.json)")
    parser.add_argument("--plot", type=Path, default=ROOT / "docs" / "curves.svg", help="(docs/curves.svg)")
    options = parser.parse_args()
    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"{min(unknown)!r} is none of {', '.join(STAGES)}")
    if not options.cap > 0:
        parser.error("--cap must be above 0")
    if "measure" in options.stages and sys.platform != "linux":
        parser.error("`measure` reads /proc, so it needs Linux")
    if "draw" in options.stages and importlib.util.find_spec("matplotlib") is None:
        parser.error("`draw` needs Matplotlib: pip install '.[benchmark]'")
    return options


def main():
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the worker and its group are removed.
    try:
        measurements = Measurements(options.file)
    except (OSError, ValueError, TypeError) as error:
        sys.exit(f"cannot read measurements from {options.file}: {error}")
    for stage in options.stages:
        STAGES[stage](measurements, options)


if __name__ == "__main__":
    main()

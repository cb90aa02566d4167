"""What watching for findings, and recording a report, add to a training step.

    python diagnosis.py [WORKLOAD ...]

One process runs each workload in three ways in turn, a few steps at a time: unwatched, watched, and watched and
recorded. Each figure is the median, over the rounds, of the ratio to the unwatched steps beside it. The surveys of a
run's first steps are paid once, and are shown apart. The exit status is 1 if a target is missed.

    python diagnosis.py --million      # the size of the page, and the recorder's memory, for a million operations
"""

import argparse
import gc
import os
import resource
import statistics
import sys
import tempfile
import time

import rushlight
from rushlight.core import events
from rushlight.diagnose.ending import Ending
from rushlight.diagnose.observation import Observation
from rushlight.memory.keeper import keeper

rushlight.install()
from models import WORKLOADS  # noqa: E402

TARGETS = {"watched": 1.05, "report": 1.15}
WARM_UP = 10  # Steps, by which a correct program's surveys and tracing have ended. Slow workloads need fewer.
PAGE_LIMIT = 10_000_000


def stepper(name):
    rushlight.manual_seed(0)
    model, batch, optimizer = WORKLOADS[name]()

    def steps(count):
        if hasattr(model, "shapes"):
            model.shapes.seed(0)  # The same trees each time.
        start = time.perf_counter()
        for _ in range(count):
            optimizer.zero_grad()
            loss = model(*batch)
            loss.backward()
            optimizer.step()
            loss.item()
        return time.perf_counter() - start

    return steps


class Paused:
    """An observation that keeps what it has learnt while its listeners are taken out of the engine."""

    def __init__(self, reports):
        self.observation = Observation([], reports, ignored=())
        self.lists = [each for each in vars(events).values() if isinstance(each, list)]
        self.lists.append(gc.callbacks)
        self.allocator = keeper.allocators["cpu"]
        self.observation.start()
        self.__exit__()

    def __enter__(self):
        for listeners, own in zip(self.lists, self.listeners, strict=True):
            listeners += own
        for lease in self.allocator.leases() if self.journal else ():
            if not hasattr(lease, "note"):
                self.journal.allocated(lease)
        self.allocator.journal = self.journal

    def __exit__(self, *exception):
        self.listeners = [list(each) for each in self.lists]
        for listeners in self.lists:
            listeners.clear()
        self.journal, self.allocator.journal = self.allocator.journal, None


def measure(name, seconds):
    steps = stepper(name)
    steps(1)
    step = steps(1)
    count, warm_up = max(1, round(0.1 / step)), WARM_UP if step < 0.3 else 2
    ways, first = {}, {}
    for way, reports in {"watched": [], "report": ["unwritten.html"]}.items():
        ways[way] = Paused(reports)
        with ways[way]:
            steps(warm_up)
        first[way] = ways[way].observation._watch.inspector._spent
    ratios = {way: [] for way in ways}
    for _ in range(max(7, round(seconds / (3 * count * step)))):
        plain = steps(count)
        for way, paused in ways.items():
            with paused:
                ratios[way].append(steps(count) / plain)
        ways = dict(reversed(ways.items()))
    for paused in ways.values():
        paused.observation.stop()
    medians = {way: statistics.median(each) for way, each in ratios.items()}
    missed = [way for way in medians if medians[way] >= TARGETS[way]]
    print(
        f"{name:7} {step:8.4f} s   watched {medians['watched']:5.3f}   report {medians['report']:5.3f}   "
        f"surveys, once: {first['report']:4.2f} s   {'; '.join(f'{way} is too slow' for way in missed)}",
        flush=True,
    )
    return not missed


def million():
    def resident_mib():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)

    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "report.html")
        observation = Observation(["million"], [path], ignored=())
        observation.start()
        steps, recorder = stepper("mlp"), observation._recorder
        for operations in (250_000, 500_000, 1_000_000):
            while recorder.operations < operations:
                steps(50)
            print(f"{recorder.operations:9,} operations: the process has {resident_mib():.0f} MiB", flush=True)
        start = time.perf_counter()
        observation.conclude(Ending("finished"))
        size = os.path.getsize(path)
    print(f"the page has {size:,} bytes, and took {time.perf_counter() - start:.1f} s to write")
    return size < PAGE_LIMIT


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), metavar="WORKLOAD")
    parser.add_argument("--seconds", type=float, default=15, help="for each workload, if that gives seven rounds")
    parser.add_argument("--million", action="store_true")
    args = parser.parse_args()
    rushlight.memory.set_budget("auto")  # As under `rushlight run`.
    results = [million()] if args.million else [measure(name, args.seconds) for name in args.workloads]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()

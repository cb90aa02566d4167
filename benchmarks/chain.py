"""Train a long chain in a twentieth of its activation memory, and time the choice of victims.

    python chain.py                   # 1,000 and 10,000 layers, with spilling on and off
    python chain.py --layers 500

Each layer has its own Linear and a tanh. The budget holds the weights and gradients too. Each case has a fresh
process, and its times are the means of the steps after the first. The exit status is 1 when a case fails, passes
its budget, or differs in any bit of its losses or gradients from the run without a budget.
"""

import argparse
import gc
import hashlib
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from timing.tables import heading, row

import rushlight as torch
from rushlight import nn
from rushlight.memory.eviction import Evictor

SHARE = 20
MIB = 1 << 20


class Stopwatch:
    """Adds up the time spent in some functions. One that is called from another is not counted twice.

    Python's collector is counted apart: it walks the whole graph, and starts in whichever function allocates next.
    """

    def __init__(self):
        self.seconds, self.collecting, self._is_running = 0.0, 0.0, False
        gc.callbacks.append(self._on_collection)

    def _on_collection(self, phase, _):
        if self._is_running:
            change = time.perf_counter() * (-1 if phase == "start" else 1)
            self.collecting += change
            self.seconds -= change

    def around(self, function):
        def timed(*arguments):
            if self._is_running:
                return function(*arguments)
            self._is_running, start = True, time.perf_counter()
            try:
                return function(*arguments)
            finally:
                self._is_running = False
                self.seconds += time.perf_counter() - start

        return timed


@dataclass
class Run:
    steps: list[
        tuple[float, ...]
    ]  # Of each: seconds, seconds of choosing and of collecting in it, bytes recomputed, bytes spilled.
    peak: int
    results: tuple[list[float], str]  # The losses, and a digest of the last gradients.

    def means(self):
        return [sum(column) / len(column) for column in zip(*self.steps[1:], strict=True)]


def layer(width):
    """With PyTorch's default weights the gradient would vanish, and any two runs would agree."""
    linear = nn.Linear(width, width)
    nn.init.orthogonal_(linear.weight)
    nn.init.zeros_(linear.bias)
    return linear, nn.Tanh()


def train(layers, options, budget=None, spill="off"):
    choosing = Stopwatch()
    Evictor.best, Evictor.any = choosing.around(Evictor.best), choosing.around(Evictor.any)
    torch.memory.set_spill(spill)
    torch.memory.set_budget(budget)
    torch.manual_seed(0)
    model = nn.Sequential(*(module for _ in range(layers) for module in layer(options.width)))
    x, wanted = (torch.randn(options.batch, options.width) for _ in range(2))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-2 / layers)

    def totals():
        stats = torch.memory.stats()
        return time.perf_counter(), choosing.seconds, choosing.collecting, stats.recomputed_bytes, stats.spilled_bytes

    losses, steps = [], []
    for _ in range(options.steps):
        before = totals()
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(x), wanted)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        steps.append(tuple(now - then for now, then in zip(totals(), before, strict=True)))
    peak, digest = torch.memory.stats().peak_reserved, hashlib.sha256()
    for parameter in model.parameters():
        digest.update(parameter.grad.numpy().tobytes())
    return Run(steps, peak, (losses, digest.hexdigest()))


def in_fresh_process(*arguments):
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        return pool.submit(train, *arguments).result()


def report(layers, budget, spilling, run):
    seconds, choosing, collecting, recomputed, spilled = run.means()
    first_seconds, first_choosing, *_ = run.steps[0]
    shares = (
        f"{choosing / seconds:.1%}",
        f"{(choosing + collecting) / seconds:.1%}",
        f"{first_choosing / first_seconds:.1%}",
    )
    sizes = f"{budget / MIB:.1f}" if budget else "none", f"{run.peak / MIB:.1f}"
    moved = round(recomputed / MIB), round(spilled / MIB)
    row(f"{layers:,}", spilling, *sizes, seconds, f"{choosing * 1e3:.1f}", *shares, *moved)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--layers", type=int, nargs="+", default=[1000, 10000], metavar="COUNT")
    parser.add_argument("--spilling", nargs="+", choices=("on", "off"), default=["on", "off"])
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--batch", type=int, default=2048)
    parser.add_argument("--steps", type=int, default=3)
    options = parser.parse_args()
    if min(*options.layers, options.width, options.batch) < 1 or options.steps < 2:
        parser.error("sizes must be at least 1, and --steps at least 2")
    return options


def main():
    options, faults, choosing = parse_options(), [], {}
    sizes, moved = ("Budget, MiB", "Peak, MiB"), ("Recomputed, MiB", "Spilled, MiB")
    times = "Step, s", "Choosing, ms", "Share of the step", "With the collector", "Of the first step"
    heading(f"A chain of {options.batch} x {options.width} activations", "Layers", "Spilling", *sizes, *times, *moved)
    for layers in options.layers:
        budget = layers * options.batch * options.width * 4 // SHARE  # A layer keeps only the result of its tanh.
        unlimited = in_fresh_process(layers, options)
        report(layers, None, "-", unlimited)
        for spilling in options.spilling:
            case = f"{layers:,} layers with spilling {spilling}"
            try:
                run = in_fresh_process(layers, options, budget, "auto" if spilling == "on" else "off")
            except torch.OutOfMemoryError as error:
                faults.append(f"- {case}: {str(error).splitlines()[0]}")
                continue
            report(layers, budget, spilling, run)
            choosing[layers, spilling] = run.means()[1]
            if run.results != unlimited.results:
                faults.append(f"- {case}: the budget changed the results.")
            if run.peak > budget:
                faults.append(f"- {case}: over budget.")
    print()
    few, many = min(options.layers), max(options.layers)
    for spilling in options.spilling:
        if few < many and choosing.get((few, spilling)) and (many, spilling) in choosing:
            growth = choosing[many, spilling] / choosing[few, spilling]
            print(f"- With spilling {spilling}, {many / few:g} times the layers take {growth:.1f} times the choosing.")
    print(*faults or ["- The losses and gradients are those of the run without a budget, bit for bit."], sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()

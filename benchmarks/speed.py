"""Time Rushlight against PyTorch, and print tables in Markdown.

    python speed.py                                 # import, tiny, auto and training
    python speed.py tiny auto
    python speed.py training --workloads mlp vit
    python speed.py compile --compile-cap 600       # only fill torch.compile's cache, which needs no quiet machine

import    the time and memory of the import, in fresh processes
tiny      one operation on four elements, forward and backward
auto      `--budget auto` against `off`, when nothing is evicted
training  a step against PyTorch as installed and at its best, its share of the machine's peak for matrix
          products, and one thread against all

Each contender has a process of its own, and they take turns. A ratio is the median over the rounds of Rushlight's
time to that of the turn beside it.
"""

import argparse
import importlib.metadata
import os
import platform
import re
import time
from pathlib import Path

from timing import overheads, training
from timing.turns import BENCHMARKS

PARTS = {"import": overheads.imports, "tiny": overheads.tiny, "auto": overheads.auto, "training": training.training}
ON_REQUEST = {"compile": training.fill_cache}


def machine():
    description = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", description.read_text()) if description.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    versions = f"Python {platform.python_version()}, PyTorch {importlib.metadata.version('torch')}"
    return f"{model[1] if model else platform.machine()}, {cores} cores, {versions}"


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART")
    workloads = *training.REFERENCE, *training.FURTHER
    parser.add_argument("--workloads", nargs="+", choices=workloads, metavar="NAME", help=" ".join(workloads))
    parser.add_argument("--rounds", type=int, help="turns for each contender (default: 3 to 9, fewer if slow)")
    parser.add_argument("--seconds", type=float, default=12, help="the most that `auto` spends on a workload (12)")
    parser.add_argument(
        "--compile",
        choices=("blocks", "whole", "off"),
        default="blocks",
        help="`blocks` compiles a transformer's repeated block, which is much quicker, and other models whole",
    )
    parser.add_argument("--compile-cap", type=float, default=45, metavar="SECONDS", help="for each workload (45)")
    parser.add_argument(
        "--compile-total", type=float, default=180, metavar="SECONDS", help="after which `training` starts none (180)"
    )
    parser.add_argument("--compile-cache", type=Path, default=BENCHMARKS.parent / "build" / "inductor", metavar="DIR")
    options = parser.parse_args()
    if unknown := set(options.parts) - {*PARTS, *ON_REQUEST}:
        parser.error(f"{min(unknown)!r} is none of {', '.join(PARTS | ON_REQUEST)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def main():
    options, start = parse_options(), time.perf_counter()
    print(machine())
    for part in options.parts:
        (PARTS | ON_REQUEST)[part](options)
    print(f"\nThis took {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()

"""Run examples/finetune_lora.py on PyTorch and on Rushlight in turn, and print a table in Markdown.

    python lora.py [--budget SIZE ...] [--steps N] [--rounds N] [--text FILE] [--torch-dtype float32]

Batches are 4 x 512 tokens, with no dropout. A step's time is the median gap between the losses that a run logs, and a
ratio is the median over the rounds. Memory is the operating system's peak for the whole process, imports included.
The exit status is 1 if, under the first budget, a loss is more than 2% from PyTorch's, the memory is more than a third
of its, or a step takes longer; or if two budgets give different losses.

Without AVX-512, PyTorch's bfloat16 can take a quarter of an hour for each step. Its float32 is then the real rival.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

from speed import machine
from timing.tables import heading, row

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/finetune_lora.py"


class Run(NamedTuple):
    losses: list[float]
    seconds: float
    mib: float


def run(launcher, dtype, text, steps):
    with tempfile.TemporaryDirectory() as output, tempfile.TemporaryFile("w+") as errors:
        options = f"--dropout 0 --batch-size 4 --length 512 --steps {steps} --save-steps {steps}".split()
        command = [sys.executable, "-u", *launcher, EXAMPLE, text, "--dtype", dtype, "--output", output, *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as process:
            moments = [time.perf_counter() for line in process.stdout if line.startswith("{'loss'")]
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            errors.seek(0)
            sys.exit(errors.read())
        history = json.loads(Path(output, f"checkpoint-{steps}", "trainer_state.json").read_text())["log_history"]
    seconds = statistics.median(later - earlier for earlier, later in itertools.pairwise(moments))
    mib = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 2**20
    return Run([entry["loss"] for entry in history if "loss" in entry], seconds, mib)


def report(name, runs, theirs):
    """Print a row, and return whether it meets the targets."""
    pairs = list(zip(runs, theirs, strict=True))
    gap = max(abs(a / b - 1) for one, other in pairs for a, b in zip(one.losses, other.losses, strict=True))
    speed = statistics.median(one.seconds / other.seconds for one, other in pairs)
    size = statistics.median(one.mib / other.mib for one, other in pairs)
    losses, seconds, mib = zip(*runs, strict=True)
    ends = f"{losses[0][0]:.3f}, {losses[0][-1]:.3f}"
    row(name, statistics.median(seconds), speed, f"{statistics.median(mib):,.0f}", size, ends, f"{gap:.2%}")
    return gap <= 0.02 and size <= 1 / 3 and speed <= 1


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--budget", nargs="+", default=["768MiB", "off"], metavar="SIZE", help="(768MiB off)")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--text", type=Path, metavar="FILE", help="(the topics of Python's help)")
    parser.add_argument("--torch-dtype", choices=["bfloat16", "float32"], default="bfloat16")
    options = parser.parse_args()
    if options.steps < 2 or options.rounds < 1:
        parser.error("--steps must be at least 2, and --rounds at least 1")

    contenders = {f"PyTorch in {options.torch_dtype}": ([], options.torch_dtype)}
    for size in options.budget:
        contenders[f"`--budget {size}`"] = ["-m", "rushlight", "run", "--budget", size], "bfloat16"
    with tempfile.TemporaryDirectory() as folder:
        if (text := options.text) is None:
            (text := Path(folder, "topics.txt")).write_text("\n".join(topics.values()), "utf-8")
        rounds = [[run(*each, text, options.steps) for each in contenders.values()] for _ in range(options.rounds)]
    theirs, *ours = zip(*rounds, strict=True)

    print(machine())
    columns = "Step, s", "Ratio", "Process, MiB", "Ratio", "First and last loss", "Largest gap"
    heading(f"{options.steps} steps of GPT-2 with LoRA", "Run", *columns)
    _, is_met, *_ = [report(name, runs, theirs) for name, runs in zip(contenders, (theirs, *ours), strict=True)]
    if any(each.losses != ours[0][0].losses for runs in ours for each in runs):
        sys.exit("Rushlight's losses differ between its runs")
    sys.exit(not is_met)


if __name__ == "__main__":
    main()

"""`rushlight demo`: train an ordinary PyTorch script, then show that a quarter of the memory changes no bit."""

from __future__ import annotations

import math
import os
import runpy
import statistics
import sys
import tempfile
import textwrap
import time
from pathlib import Path
from pydoc_data.topics import topics
from types import SimpleNamespace
from typing import Any, NamedTuple

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from rushlight import memory
from rushlight.cli.run import report_paths
from rushlight.cli.text import read_text, tolerate_any_character, without_controls
from rushlight.compat import install
from rushlight.diagnose.ending import Ending
from rushlight.diagnose.observation import Observation
from rushlight.memory.sizes import format_size

# Run as a file and not imported, because it is a user's kind of program: it imports `torch`.
SCRIPT = Path(__file__).with_name("scripts") / "char_gpt.py"

_STEPS, _SECONDS = 2000, 45  # Whichever runs out first.
_REPORTS = 10
_COMPARED_STEPS = 3
_COMPARED_BATCH = 96  # Large enough that activations, which can be recomputed, are nearly all of the memory.


class _Trial(NamedTuple):
    losses: list[float]
    peak: int
    recomputed: int
    spilled: int
    seconds: float


def demo(path: str | None, steps: int | None, report: str | None) -> None:
    observation = Observation(["rushlight", "demo"], report_paths([report or _default_report()]), ignored=())
    tolerate_any_character()
    console = Console(markup=False, emoji=False, highlight=False)
    try:
        install()
        script = SimpleNamespace(**runpy.run_path(str(SCRIPT)))
        text, source = "\n".join(topics.values()), "Python's help topics"
        if path is not None:
            text, encoding = read_text(path, least=script.CONTEXT + 1)
            source = f"{without_controls(Path(path).name)}, read as {encoding}"
        corpus = script.Corpus(text)
        console.print(f"{source}: {len(text):,} characters, {len(set(text)):,} different ones", soft_wrap=True)
        _show_training(console, script, corpus, steps)
        observation.start()
        identical = _show_comparison(console, script, corpus)
        written = observation.conclude(Ending("finished"))
    except KeyboardInterrupt:
        sys.exit(130)
    console.print(f"\nThe model and its training loop are plain PyTorch: {SCRIPT}", soft_wrap=True)
    for each in written:
        console.print(f"Where the memory went in those two runs: {without_controls(each)}", soft_wrap=True)
    if not identical:
        sys.exit("rushlight: the budget changed the losses, which is a bug in Rushlight")


def _default_report() -> str:
    return os.path.join("." if os.access(".", os.W_OK) else tempfile.mkdtemp(), "rushlight-demo.html")


def _show_training(console: Console, script: Any, corpus: Any, steps: int | None) -> None:
    model = script.new_model(corpus)
    size = sum(parameter.numel() for parameter in model.parameters())
    console.print(f"\nTraining a GPT of {size:,} parameters", style="bold")
    columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with progress:
        bar, recent, reports = progress.add_task("", total=1), [], 0
        training = script.train(model, corpus, steps or _STEPS, math.inf if steps else _SECONDS)
        for step, (loss, done) in enumerate(training, 1):
            recent.append(loss)
            progress.update(bar, completed=done, description=f"step {step}, loss {loss:.3f}")
            if done * _REPORTS >= reports:
                console.print(f"  {done:4.0%}   step {step:4}   loss {statistics.fmean(recent):.3f}")
                recent, reports = [], int(done * _REPORTS) + 1

    console.print("\nWhat it writes", style="bold")
    console.print(textwrap.indent(without_controls(script.generate(model, corpus)).strip("\n"), "  "), soft_wrap=True)


def _show_comparison(console: Console, script: Any, corpus: Any) -> bool:
    console.print(f"\nThe first {_COMPARED_STEPS} steps on larger batches, twice", style="bold")
    free = _trial(script, corpus, budget=None)
    budget = free.peak // 4
    capped = _trial(script, corpus, budget)

    table = Table("", box=box.SIMPLE_HEAD, show_edge=False)
    table.add_column("No budget", justify="right")
    table.add_column(f"Budget of {format_size(budget)}", justify="right")
    for step, losses in enumerate(zip(free.losses, capped.losses, strict=True), 1):
        table.add_row(f"Loss {step}", *(f"{loss:#.9g}" for loss in losses))  # Nine digits tell any two float32s apart.
    table.add_row("Peak memory", format_size(free.peak), format_size(capped.peak))
    table.add_row("Recomputed", format_size(free.recomputed), format_size(capped.recomputed))
    table.add_row("Spilled to disk", format_size(free.spilled), format_size(capped.spilled))
    table.add_row("Time", f"{free.seconds:.2f} s", f"{capped.seconds:.2f} s")
    console.print(table)
    if free.losses == capped.losses:
        console.print("\nThe same losses, bit for bit, in a quarter of the memory.", style="bold green")
    return free.losses == capped.losses


def _trial(script: Any, corpus: Any, budget: int | None) -> _Trial:
    memory.empty_cache()
    with memory.budget(budget):
        memory.reset_peak_stats()
        before, start = memory.stats(), time.perf_counter()
        training = script.train(script.new_model(corpus), corpus, _COMPARED_STEPS, batch_size=_COMPARED_BATCH)
        losses = [loss for loss, _ in training]
        seconds, after = time.perf_counter() - start, memory.stats()
    recomputed, spilled = after.recomputed_bytes - before.recomputed_bytes, after.spilled_bytes - before.spilled_bytes
    return _Trial(losses, after.peak_reserved, recomputed, spilled, seconds)

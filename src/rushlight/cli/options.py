"""The command's options."""

from __future__ import annotations

import argparse
from typing import NoReturn

from rushlight.cli.errors import UsageError


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a positive whole number, not {text!r}")
    return int(text)


def parser() -> _Parser:
    main = _Parser(prog="rushlight", description="Train PyTorch programs in the memory that you have.")
    commands = main.add_subparsers(dest="command", required=True, metavar="COMMAND")

    runner = commands.add_parser(
        "run",
        help="run a PyTorch script under a memory budget",
        usage="%(prog)s [OPTIONS] SCRIPT [ARGS]\n       %(prog)s [OPTIONS] -m MODULE [ARGS]",
        description="Run a script or a module as `python` would. Inside it, `import torch` gives Rushlight.",
        allow_abbrev=False,
    )
    runner.add_argument(
        "--budget",
        action="append",
        default=[],
        metavar="SIZE|auto|off",
        help="the most memory to use on each CUDA device, or with none on the CPU, such as 2GiB, 500MB or 50%%; "
        "cpu=4GiB or cuda:1=4GiB names a device (default: auto, which is what the device, or the cgroup, has free)",
    )
    runner.add_argument(
        "--spill",
        metavar="DIR|off",
        help="where to put what neither fits in the budget nor is cheap to recompute; CUDA devices use pinned host "
        "memory (default: the first of $TMPDIR, /var/tmp, /tmp and ~/.cache that is on a disk)",
    )
    runner.add_argument(
        "--spill-limit",
        metavar="SIZE",
        help="the most to spill from each device (default: 16 budgets or 4GiB, whichever is more, and at most half of "
        "the room that there is)",
    )
    runner.add_argument(
        "--emulate-cuda",
        metavar="[COUNTx]SIZE",
        help="give the script CUDA devices of this size, such as 8GiB or 2x8GiB, that compute on the CPU",
    )
    runner.add_argument(
        "--nproc",
        type=_count,
        metavar="N",
        help="start N ranks with the variables that torchrun sets. Each has its own budget and its own reports, and "
        "they divide the threads and an automatic budget",
    )
    runner.add_argument(
        "--report",
        action="append",
        default=[],
        metavar="FILE",
        help="write a report, also if the script fails: a page (.html), data (.json), the graph for Graphviz (.dot), "
        "or a snapshot for PyTorch's memory_viz (.pickle); may be repeated",
    )
    runner.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="KIND[,KIND]|all",
        help="do not look for these kinds of finding; to silence one line, end it with `# rushlight: ignore`",
    )

    estimator = commands.add_parser(
        "estimate",
        help="size a PyTorch script without running its arithmetic",
        usage="%(prog)s [OPTIONS] SCRIPT [ARGS]\n       %(prog)s [OPTIONS] -m MODULE [ARGS]",
        description="Run the first training steps on shapes alone, and print the peak memory by kind, the least "
        "budget that would work with spilling and without, and the cost of several budgets. None of the script's "
        "files is written.",
        allow_abbrev=False,
    )
    estimator.add_argument(
        "--steps",
        type=_count,
        metavar="N",
        help="stop after this many optimizer steps, or backward passes if there is no optimizer (default: 3, and "
        "up to 20 if they are quick)",
    )
    estimator.add_argument(
        "--device",
        choices=("cpu", "cuda"),
        help="the device to size; cuda gives the script one of any size, and needs no GPU (default: cuda if this "
        "machine has one)",
    )
    estimator.add_argument(
        "--spill",
        metavar="DIR|off",
        help="as for run; off tries budgets only without spilling. Nothing is spilled to DIR",
    )
    estimator.add_argument("--spill-limit", metavar="SIZE", help="as for run")
    estimator.add_argument(
        "--timeout",
        type=_count,
        default=45,
        metavar="SECONDS",
        help="the time allowed for the script, and then again for trying budgets (default: 45)",
    )

    demo = commands.add_parser(
        "demo",
        help="train a small GPT, then again in a quarter of the memory",
        description="Train a character-level GPT, and show that a quarter of the memory gives the same losses.",
    )
    demo.add_argument("file", nargs="?", metavar="TEXT_FILE", help="up to 16 MiB of text (default: Python's help)")
    demo.add_argument("--steps", type=_count, help="train for this many steps (default: for about 45 seconds)")
    demo.add_argument(
        "--report",
        metavar="FILE",
        help="where to write the memory report (default: rushlight-demo.html)",
    )
    return main


def split_off_program(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Cut the arguments at the script or `-m`. What follows is the program's, however much it looks like ours."""
    if arguments[:1] not in (["run"], ["estimate"]):
        return arguments, []
    end = 1
    while end < len(arguments) and (word := arguments[end]).startswith("-") and word != "-" and word[:2] != "-m":
        if word == "--":
            return arguments[:end], arguments[end + 1 :]
        end += 1 if "=" in word else 2  # Every option takes a value, but for --help, which ends the command.
    return arguments[:end], arguments[end:]

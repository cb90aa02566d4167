"""`python -m torch.distributed.run`: torchrun's options for one machine, as a spelling of `rushlight run --nproc`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from rushlight import _family
from rushlight.backends.cpu import limits
from rushlight.backends.cuda import discovery


def get_args_parser() -> argparse.ArgumentParser:
    """`accelerate launch` fills in these options by their names, and gives them to `run`."""
    parser = argparse.ArgumentParser("torch.distributed.run", description="Start ranks by `rushlight run --nproc`.")

    def option(name: str, **settings: object) -> None:
        parser.add_argument(*{f"--{name}": 0, f"--{name.replace('-', '_')}": 0}, **settings)  # type: ignore[arg-type]

    option("nproc-per-node", default="1", help="a number, or cpu, gpu or auto for one on each")
    option("nnodes", default="1")
    option("node-rank", default="0", choices=["0"])
    option("master-addr")
    option("master-port", type=int)
    option("standalone", action="store_true", help="a job always is")
    option("use-env", action="store_true", help="for torch.distributed.launch: pass no --local-rank")
    option("max-restarts", type=int, default=0, help="only 0: a job ends when a rank fails")
    option("no-python", action="store_true", help="refused: a rank is a Python program")
    parser.add_argument("-m", "--module", action="store_true")
    parser.add_argument("training_script", metavar="script")
    parser.add_argument("training_script_args", metavar="arguments", nargs=argparse.REMAINDER)
    return parser


def run(args: argparse.Namespace) -> NoReturn:
    parser = get_args_parser()
    if args.max_restarts:
        parser.error("--max-restarts must be 0: a job ends when a rank fails")
    if args.no_python:
        parser.error("--no-python cannot be used: a rank is a Python script or module")
    if args.nnodes not in ("1", "1:1"):
        parser.error("start ranks on several machines with `mpiexec -n N -hosts HOST1,HOST2 rushlight run SCRIPT`")
    count = args.nproc_per_node
    if count in ("cpu", "gpu", "auto"):
        gpus = 0 if count == "cpu" else discovery.count()
        if count == "gpu" and not gpus:
            parser.error("--nproc-per-node is gpu, but there is none")
        count = str(gpus or limits.usable_cpus())
    for name, value in ("MASTER_ADDR", args.master_addr), ("MASTER_PORT", args.master_port):
        if value is not None:
            os.environ[name] = str(value)
    program = ["-m"] * bool(args.module) + [args.training_script, *args.training_script_args]
    os.execv(sys.executable, [sys.executable, "-m", "rushlight", *_family.run_words, "--nproc", count, "--", *program])


def main(args: Sequence[str] | None = None, *, passes_local_rank: bool = False) -> NoReturn:
    options = get_args_parser().parse_args(args)
    if passes_local_rank and not options.use_env:
        os.environ[_family.PASS_LOCAL_RANK] = "1"
    run(options)


if __name__ == "__main__":
    main()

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


def main(args: Sequence[str] | None = None, *, passes_local_rank: bool = False) -> NoReturn:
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
    parser.add_argument("-m", "--module", action="store_true")
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args(args)
    if options.nnodes not in ("1", "1:1"):
        parser.error("start ranks on several machines with `mpiexec -n N -hosts HOST1,HOST2 rushlight run SCRIPT`")
    count = options.nproc_per_node
    if count in ("cpu", "gpu", "auto"):
        gpus = 0 if count == "cpu" else discovery.count()
        if count == "gpu" and not gpus:
            parser.error("--nproc-per-node is gpu, but there is none")
        count = str(gpus or limits.usable_cpus())
    for name, value in ("MASTER_ADDR", options.master_addr), ("MASTER_PORT", options.master_port):
        if value is not None:
            os.environ[name] = str(value)
    if passes_local_rank and not options.use_env:
        os.environ[_family.PASS_LOCAL_RANK] = "1"
    program = ["-m"] * options.module + [options.script, *options.arguments]
    os.execv(sys.executable, [sys.executable, "-m", "rushlight", "run", "--nproc", count, "--", *program])


if __name__ == "__main__":
    main()

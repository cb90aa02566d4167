"""Time DistributedDataParallel against PyTorch's on gloo, and print a table in Markdown.

    python distributed.py                       # every workload
    python distributed.py mlp gpt2 --rounds 5

Each framework has two ranks with one thread each, and every rank has the workload's whole batch. The jobs take turns,
and sleep on a socket between them. A turn's time is that of its slower rank, and a ratio is the median over the rounds
of Rushlight's time to that of the turn beside it. Peaks are the operating system's, for each rank's whole process.
"""

import argparse
import contextlib
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from speed import machine
from timing.tables import heading, row
from timing.turns import BENCHMARKS, interleave, ratio

WORKLOADS = "mlp", "lstm", "tree", "pinn", "deep", "resnet", "unet", "gpt2"
LAUNCHERS = {
    "PyTorch": ("-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node"),
    "Rushlight": ("-m", "rushlight", "run", "--nproc"),
}
_PATIENCE = 300  # Seconds.


class Ranks:
    """A job whose ranks each run the steps that they are asked for."""

    def __init__(self, framework, workload, count, folder, stack):
        self._listener, self._count = stack.enter_context(socket.socket(socket.AF_UNIX)), count
        self._listener.bind(address := str(Path(folder, framework)))
        self._listener.listen()
        self._calls, self.replies = [], []
        command = sys.executable, *LAUNCHERS[framework], str(count), "-m", "timing.ranks", workload, address
        environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
        self._process = subprocess.Popen(command, cwd=BENCHMARKS, env=environment, stdout=sys.stderr)
        stack.callback(self._stop)

    def connect(self):
        self._listener.settimeout(1)
        while len(self._calls) < self._count:
            if self._process.poll() is not None:
                sys.exit(f"{' '.join(self._process.args)} ended with status {self._process.returncode}")
            with contextlib.suppress(TimeoutError), self._listener.accept()[0] as connection:
                connection.settimeout(_PATIENCE)
                self._calls.append(connection.makefile("rw"))

    def seconds(self, steps):
        """For one step, over `steps` of them."""
        for calls in self._calls:
            print(steps, file=calls, flush=True)
        self.replies = sorted((json.loads(calls.readline()) for calls in self._calls), key=lambda reply: reply["rank"])
        return max(reply["seconds"] for reply in self.replies) / steps

    def peaks(self):
        return ", ".join(f"{reply['peak']:.0f}" for reply in self.replies)

    def _stop(self):
        for calls in self._calls:
            calls.close()
        try:
            self._process.wait(10)
        except subprocess.TimeoutExpired:
            self._process.terminate()
            self._process.wait()


def compare(workload, options):
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        jobs = {name: Ranks(name, workload, options.ranks, folder, stack) for name in LAUNCHERS}
        for job in jobs.values():
            job.connect()
            job.seconds(2)  # Both arrange their buckets after the first step.
        theirs, ours = jobs.values()
        steps = max(round(options.turn / ours.seconds(1)), 1)
        theirs.seconds(1)
        times = interleave({name: job.seconds for name, job in jobs.items()}, steps, options.rounds)
        losses = [job.replies[0]["loss"] for job in jobs.values()]
        milliseconds = (1000 * statistics.median(each) for each in times.values())
        speed = ratio(times["Rushlight"], times["PyTorch"])
        row(workload, *milliseconds, speed, theirs.peaks(), ours.peaks(), "{:.4g}, {:.4g}".format(*losses))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, metavar="NAME", help=" ".join(WORKLOADS))
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="turns for each framework (5)")
    parser.add_argument("--turn", type=float, default=0.3, metavar="SECONDS", help="the least length of a turn (0.3)")
    options, start = parser.parse_args(), time.perf_counter()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"{min(unknown)!r} is none of {', '.join(WORKLOADS)}")
    if min(options.rounds, options.ranks) < 1:
        parser.error("--rounds and --ranks must be at least 1")
    print(machine())
    columns = "PyTorch, ms", "Rushlight, ms", "Ratio", "PyTorch's peaks, MiB", "Rushlight's peaks, MiB", "Last losses"
    heading(f"A step of {options.ranks} ranks with one thread each", "Workload", *columns)
    for workload in options.workloads:
        compare(workload, options)
    print(f"\nThis took {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()

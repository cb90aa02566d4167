"""Check `rushlight estimate` against real runs, and on a model of 7 billion parameters.

    python estimate.py                 # everything
    python estimate.py deep 7b         # some of it

For each workload: the estimated peak against `peak_allocated` of a real run; a real run at the least budget that was
printed; and the predicted slowdown against the measured one, there and at one larger budget. The exit status is 1 when
a peak is off by more than 5%, a printed budget fails, or the large model takes a minute or 1 GiB. It needs Linux.
"""

import argparse
import contextlib
import json
import re
import subprocess
import sys
import time
from pathlib import Path

from rushlight.memory.sizes import parse_size

HERE = Path(__file__).parent
RUSHLIGHT = [sys.executable, "-m", "rushlight"]
WORKLOADS = "resnet", "deep", "unet", "gpt2"
TOLERANCE, MOST_SECONDS, MOST_BYTES = 0.05, 60, 2**30
SIZE = r"[\d.]+ [KMGT]?i?B"

MEASURE = """
import runpy, sys, torch
sys.argv = ["train.py", *sys.argv[1:]]
runpy.run_path("train.py", run_name="__main__")
print(torch.memory.stats().peak_allocated)
"""

LARGE = """
import torch
from models import language_model
model, batch, optimizer = language_model(4, 50257, 2048, width=4096, depth=34, heads=32, dropout=0.1, fused=True)
assert sum(parameter.numel() for parameter in model.parameters()) > 7e9
while True:
    optimizer.zero_grad()
    loss = model(*batch)
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    print(loss.item())
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "large.pt")
"""


def read(printed: str) -> tuple[int, str, dict[str, float]]:
    """The peak, the least budget, and the slowdown by budget."""
    peak, least = (re.search(rf"{label}: ({SIZE})", printed)[1] for label in ("Peak tensor memory", "Least budget"))
    first_table = printed.partition("Least budget without spilling")[0]
    slowdowns = {budget: float(ratio) for budget, ratio in re.findall(rf"({SIZE}) +([\d.]+)x", first_table)}
    return parse_size(peak, 0), least, slowdowns


def train(name: str, budget: str, steps: int) -> tuple[float, int] | None:
    """The time of a step and the peak of a real run; None if it fails."""
    command = [*RUSHLIGHT, "run", "--budget", budget, "-", name, "--steps", str(steps)]
    done = subprocess.run(command, input=MEASURE, capture_output=True, text=True, cwd=HERE)
    if done.returncode:
        print(done.stderr, file=sys.stderr)
        return None
    result, peak = done.stdout.splitlines()
    return json.loads(result)["step_s"], int(peak)


def check_workload(name: str, steps: int) -> list[str]:
    start = time.perf_counter()
    printed = subprocess.check_output([*RUSHLIGHT, "estimate", "train.py", name], text=True, cwd=HERE)
    seconds = time.perf_counter() - start
    peak, least, slowdowns = read(printed)
    free_seconds, real_peak = train(name, "off", steps)
    error = peak / real_peak - 1
    print(f"{name}: {peak / 2**20:.0f} MiB against {real_peak / 2**20:.0f} MiB ({error:+.1%}), in {seconds:.1f} s")
    faults = [f"{name}: the peak is off by {error:+.1%}"] * (abs(error) > TOLERANCE)
    for budget in list(slowdowns)[-2:]:
        real = train(name, budget, steps)
        measured = "FAILED" if real is None else f"measured {real[0] / free_seconds:.2f}x"
        print(f"  at {budget}{' (least)' * (budget == least)}: predicted {slowdowns[budget]:.2f}x, {measured}")
        faults += [f"{name}: a budget of {budget} fails"] * (real is None)
    return faults


def session_memory(session: int) -> int:
    """Of all processes in the session, with shared pages counted once."""
    total = 0
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if int((process / "stat").read_text().rpartition(")")[2].split()[3]) == session:
                sizes = re.findall(r"^Pss: +(\d+)", (process / "smaps_rollup").read_text(), re.MULTILINE)
                sizes += re.findall(r"^VmPTE:\s+(\d+)", (process / "status").read_text(), re.MULTILINE)
                total += 1024 * sum(map(int, sizes))
    return total


def check_large_model() -> list[str]:
    start, most = time.perf_counter(), 0
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*RUSHLIGHT, "estimate", "-"], cwd=HERE, start_new_session=True, **pipes) as process:
        process.stdin.write(LARGE)
        process.stdin.close()
        while process.poll() is None:
            most = max(most, session_memory(process.pid))
            time.sleep(0.05)
        printed = process.stdout.read()
    seconds = time.perf_counter() - start
    if process.returncode:
        return ["7b: there was no estimate"]
    peak, least, _ = read(printed)
    print(f"7b: a peak of {peak / 2**30:.1f} GiB, a least budget of {least}, in {seconds:.1f} s and {most >> 20} MiB")
    return ["7b: too slow"] * (seconds >= MOST_SECONDS) + ["7b: too much memory"] * (most >= MOST_BYTES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=[*WORKLOADS, "7b"], metavar="WORKLOAD|7b")
    parser.add_argument("--steps", type=int, default=5, help="of each real run")
    args = parser.parse_args()

    faults = []
    for case in args.cases:
        faults += check_large_model() if case == "7b" else check_workload(case, args.steps)
    print("; ".join(faults) or "all targets met")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()

"""`rushlight estimate`, against real runs of the same scripts."""

import importlib.util
import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from rushlight.diagnose.estimate.results import Ending, Outcome, Progress
from rushlight.diagnose.estimate.search import search
from rushlight.memory.sizes import parse_size

RUSHLIGHT = [sys.executable, "-m", "rushlight"]
SIZE = r"[\d.]+ [KMGT]?i?B"
MIB = 2**20

MODEL = """
import torch
from torch import nn
model = nn.Sequential(*(layer for _ in range(8) for layer in (nn.Linear(160, 160), nn.Tanh(), nn.Dropout())))
x = torch.randn(1024, 160)
optimizer = torch.optim.Adam(model.parameters())
def step():
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    return loss
"""


@pytest.fixture(autouse=True)
def in_a_directory_of_its_own(tmp_path, monkeypatch):
    for name in "work", "temporary":
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    yield
    assert not os.listdir(tmp_path / "temporary")


def launch(*command):
    return subprocess.run(command, input="", capture_output=True, text=True, timeout=100)


def estimate(*parts, options=("--steps=3",), status=0, launcher=RUSHLIGHT):
    Path("train.py").write_text("".join(map(textwrap.dedent, parts)))
    done = launch(*launcher, "estimate", *options, "train.py")
    assert done.returncode == status, done.stdout + done.stderr
    return done


def size(label, done):
    return parse_size(re.search(rf"{label}:? +({SIZE})", done.stdout)[1], 0)


def marked(mark):
    return {number for number, line in enumerate(Path("train.py").read_text().splitlines(), 1) if line.endswith(mark)}


def named(kind, done):
    return set(map(int, re.findall(rf"^  train.py:(\d+): {kind} depends on data", done.stdout, re.MULTILINE)))


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*") if path.name != "train.py"}


def test_the_peak_and_the_least_budget_are_those_of_a_real_run():
    done = estimate(
        MODEL,
        """
        from torch.utils.data import DataLoader, TensorDataset
        data = TensorDataset(torch.randn(32, 64, 160), torch.randint(160, (32, 64)))
        start = lambda _: torch.utils.data.get_worker_info().id
        loader = DataLoader(data, 8, shuffle=True, num_workers=1, worker_init_fn=start)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
        for epoch in range(2):
            for index, (inputs, labels) in enumerate(loader):
                logits, labels = model(inputs).flatten(0, 1), labels.flatten()
                loss = nn.functional.cross_entropy(logits, labels)
                loss.backward()
                print("logged", loss.item(), (logits.argmax(1).numpy() == labels.numpy()).mean())
                if index % 2:
                    nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True)
                    optimizer.step()
                    scheduler.step()
                    optimizer.zero_grad()
        print(torch.memory.stats().peak_allocated)
        """,
        options=[],
    )
    assert "whole script on shapes alone. It took 4 optimizer steps" in done.stdout
    assert not re.search("logged|depend|grew|Not written", done.stdout + done.stderr)

    peak, least = size("Peak tensor memory", done), size("Least budget", done)
    assert peak == pytest.approx(int(launch(*RUSHLIGHT, "run", "train.py").stdout.split()[-1]), rel=0.01)
    kinds = [size(kind, done) for kind in ("weights", "gradients", "optimizer state", "saved for backward", "other")]
    assert sum(kinds) == pytest.approx(peak, rel=0.01)
    assert kinds[0] == pytest.approx(8 * 161 * 160 * 4, rel=0.02)

    typed = re.search(r"--budget (\S+)", done.stdout)[1]
    assert parse_size(typed, 0) == least < 0.8 * peak
    assert launch(*RUSHLIGHT, "run", "--budget", typed, "train.py").returncode == 0
    assert "out of memory" in launch(*RUSHLIGHT, "run", "--budget", str(int(0.9 * least)), "train.py").stderr
    slowdowns = list(map(float, re.findall(r"B +([\d.]+)x", done.stdout)))
    assert len(slowdowns) >= 3
    assert 1 <= slowdowns[0] < slowdowns[-1]


def test_a_model_larger_than_any_machine_is_saved_loaded_and_trained_by_hand():
    done = estimate(
        """
        import copy, pickle, resource, torch
        model = torch.nn.Sequential(*(torch.nn.Linear(2**17, 2**17, bias=False) for _ in range(4)))
        torch.nn.init.trunc_normal_(model[0].weight)
        torch.save(model.state_dict(), "huge.pt")
        model.load_state_dict(torch.load("huge.pt"))
        assert pickle.loads(pickle.dumps(model))[3].weight.shape == copy.deepcopy(model[3]).weight.shape
        while True:
            try:
                model(torch.randn(4096, 2**17)).relu_().sum().backward()
                with torch.no_grad():
                    for parameter in model.parameters():
                        parameter -= 0.1 * parameter.grad
            except BaseException:
                pass
        """,
        options=["--steps", "2"],
    )
    assert "first 2 backward passes" in done.stdout
    assert size("weights", done) >= 256 * 2**30
    assert size("Least budget", done) > 512 * 2**30
    assert not files()


def test_a_script_that_swallows_the_error_does_not_lower_the_least_budget():
    plain = estimate(MODEL, "for _ in range(9): step()")
    forgiving = estimate(
        MODEL,
        """
        import threading
        threading.Thread(target=threading.Event().wait, daemon=True).start()  # Each trial must start from the top.
        for _ in range(9):
            try:
                step()
            except RuntimeError:
                x = x[: len(x) // 2].clone()
        """,
    )
    assert size("Least budget", forgiving) == size("Least budget", plain)


def test_lines_that_depend_on_data_are_named_and_no_others():
    done = estimate(
        MODEL,
        """
        import math
        class Stopper:
            def __call__(self, value):
                if value > 1e9:  # flow
                    raise SystemExit
        class Meter:
            count = sum = 0
            def update(self, value):
                self.sum += value
                self.count += 1
        @torch.no_grad()
        def validate():
            return (model(x)
                .mean().item())
        stopper, meter, history, best, total = Stopper(), Meter(), [], math.inf, 0
        for index, _ in enumerate(range(9)):
            loss = step()
            if torch.isnan(loss) or not torch.isfinite(x).all():  # flow
                raise ValueError
            assert loss < 1e9
            total, seen = total + loss.item(), index
            history.append(float(loss))
            meter.update(loss.item())
            if history and len(history) > 1 and seen % 2 and meter.count and x.sum is not None:
                print(f"{loss:.3f}", total, loss.detach().numpy(), max(loss, loss))
            stopper(loss.item())
            score = validate()
            if score < best:  # flow
                best = score
            count = torch.randint(1, 4, ())
            for _ in range(count):  # flow
                pass
            while x.norm().item() > 1e9:  # flow
                pass
            for start in torch.randint(9, (2,)):
                x[start : start + 4], x[int(start) : int(start) + 4], x[start]
            x[:count]  # shape
            x[: count.item()]  # shape
            assert len(x[x[:, 0] > 0]) > 0  # shape
            count.unique()  # shape
            x.nonzero()  # shape
        """,
    )
    assert named("control flow", done) == marked("# flow")
    assert named("a shape", done) == marked("# shape")


WRITER = """
import glob, logging, os, pickle, shutil, sqlite3, subprocess, sys, tempfile
from pathlib import Path
import numpy as np
from torch.utils.tensorboard import SummaryWriter
shutil.rmtree("old")
assert not os.path.exists("old/log.txt")
os.mkdir("old")
os.makedirs("new/deeper")
logging.basicConfig(filename="log.txt", level="INFO")
writer = SummaryWriter("runs") if sys.flags.optimize else None
with sqlite3.connect("trials.db") as database:
    database.execute("create table trials (loss)")
with tempfile.NamedTemporaryFile(dir="."), tempfile.TemporaryDirectory() as folder:
    Path(folder, "note").write_text("note")
for index in range(9):
    logging.info("%s", loss := step())
    writer and writer.add_scalar("loss", loss, index)
    torch.save({"index": index, "model": model.state_dict()}, "partial.pt")
    os.replace("partial.pt", "best.pt")
    assert torch.load("best.pt")["index"] == index
    os.mkdir(f"new/{index}")
    shutil.copy2("best.pt", f"new/{index}")
    assert len(glob.glob("new/*/best.pt")) == index + 1
    np.save("array.npy", np.arange(3))
    np.load("array.npy", mmap_mode="r+")[0] = 7
    with open("link.pkl", "wb") as file:
        pickle.dump(index, file)
    assert Path("log.txt").read_text().startswith("precious")
    Path("gone.txt").unlink(missing_ok=True)
    os.chmod("best.pt", 0)
    for attempt in lambda: open(__import__("posix").open("best.pt", os.O_WRONLY)), lambda: os.system("rm best.pt"):
        try:
            attempt()
        except PermissionError:
            pass
"""

WITHOUT_LANDLOCK = """
from rushlight.diagnose.estimate import confinement
from rushlight.cli import main
confinement._ask_the_kernel = lambda folders: False
main()
"""


@pytest.mark.parametrize("launcher", [RUSHLIGHT, [sys.executable, "-c", WITHOUT_LANDLOCK]], ids=["kernel", "python"])
def test_the_script_reads_back_what_it_writes_and_no_file_changes(launcher):
    os.mkdir("old")
    for name in "old/log.txt", "log.txt", "best.pt", "gone.txt", "target.pkl":
        Path(name).write_text("precious")
    os.symlink("target.pkl", "link.pkl")
    before, mode = files(), os.stat("best.pt").st_mode
    # TensorBoard's writer has a thread, so with it each trial starts from the top. Without it they share a start.
    writer = WRITER.replace("sys.flags.optimize", str(launcher is not RUSHLIGHT))
    done = estimate(MODEL.replace("1024", "8"), writer, launcher=launcher)
    assert (files(), os.stat("best.pt").st_mode) == (before, mode)
    assert "Least budget" in done.stdout
    listed = set(done.stdout.partition("Not written")[2].split())
    assert {"best.pt", "log.txt", "gone.txt", "target.pkl", "array.npy", "new/0/best.pt", "old"} <= listed
    assert "partial.pt" not in listed


@pytest.mark.skipif(not importlib.util.find_spec("safetensors"), reason="safetensors is not installed")
def test_safetensors_writes_nothing():
    Path("model.safetensors").write_text("precious")
    done = estimate(
        MODEL,
        """
        from safetensors.torch import load_file, save_file
        save_file(model.state_dict(), "model.safetensors")
        model.load_state_dict(load_file("model.safetensors"))
        """,
    )
    assert files() == {Path("model.safetensors"): b"precious"}
    assert "It took no training step" in done.stdout
    assert "  model.safetensors" in done.stdout


def test_later_optimizers_and_growth_are_seen():
    done = estimate(
        MODEL.replace("1024", "8"),
        """
        slow = torch.optim.Adam([late := torch.zeros(2**20, requires_grad=True)])
        unused = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
        kept = []
        for index in range(1, 99):
            step()
            kept.append(torch.zeros(2**18))
            if not index % 5:
                late.sum().backward()
                slow.step()
        """,
    )
    assert size("optimizer state", done) > 8 * MIB
    assert size("Memory grew by", done) == MIB
    assert re.findall(r"No step was taken by the (\w+) of train.py:\d+", done.stdout) == ["SGD"]


def test_a_quick_script_that_never_ends_is_stopped():
    done = estimate(
        """
        import torch
        optimizer = torch.optim.SGD([weight := torch.ones(3, requires_grad=True)])
        try:
            while True:
                weight.sum().backward()
                optimizer.step()
        finally:
            torch.zeros(2**20)
        """,
        options=[],
    )
    assert "first 20 optimizer steps" in done.stdout
    assert size("Least budget", done) < MIB


def test_a_failure_is_shown_from_the_scripts_first_line():
    done = estimate(
        """
        import sys, torch
        print("a last word", file=sys.stderr)
        torch.nn.functional.embedding(torch.tensor([7]), torch.ones(3, 2))
        """,
        status=1,
    )
    assert re.match(r'a last word\nTraceback \(most recent call last\):\n  File ".*train.py", line 4', done.stderr)
    assert "IndexError: index 7 is out of bounds" in done.stderr
    assert not done.stdout


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import os; os._exit(3)", "ended abruptly, with exit status 3"),
        ("import time\nwhile True: time.sleep(0.01)", "time ran out at train.py:2"),
    ],
)
def test_a_script_that_does_not_come_to_its_steps_is_reported(code, expected):
    done = estimate(code, options=["--timeout=1"], status=1)
    assert expected in done.stdout + done.stderr


def test_a_loop_that_waits_for_data_is_given_up():
    done = estimate("import torch\nerror = torch.randn(2**20).norm()\nwhile error.item() > 1e-3: pass", status=1)
    assert "in a loop at train.py:3" in done.stdout


def test_a_missing_script_is_a_usage_error():
    done = launch(*RUSHLIGHT, "estimate", "absent.py")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == "rushlight: cannot open script 'absent.py': No such file or directory\n"


def test_the_search_passes_over_budgets_that_work_by_luck():
    free = Outcome(Ending.STOPPED, progress=Progress(3, seconds=1), peak=1000 * MIB, floor=MIB)

    def attempt(budget):
        return free if budget > 310 * MIB or 300 * MIB < budget < 304 * MIB else Outcome(Ending.OUT_OF_MEMORY)

    budgets = search(free, attempt, free.floor)
    assert budgets.is_settled
    assert 310 * MIB < budgets.least < 322 * MIB

    hurried = search(free, lambda budget: free if budget > 600 * MIB else Outcome(Ending.OUT_OF_TIME), free.floor)
    assert (hurried.least, hurried.is_settled) == (750 * MIB, False)


def test_a_cuda_script_is_sized_with_no_gpu():
    program = MODEL.replace("optimizer = ", "model, x = model.cuda(), x.cuda()\noptimizer = ")
    ending = (
        "import pickle\nassert pickle.loads(pickle.dumps(x)).is_cuda\n"
        "for _ in range(3):\n    with torch.autocast('cuda'): step().item()\n"
        "print(torch.cuda.max_memory_allocated())"
    )
    done = estimate(program, ending, options=("--steps=3", "--device=cuda"))
    real = launch(*RUSHLIGHT, "run", "--emulate-cuda=1GiB", "train.py")
    assert size("Peak tensor memory", done) == pytest.approx(int(real.stdout), rel=0.02)
    assert "--device cuda" in estimate(program, ending, options=("--device=cpu",), status=1).stderr


def test_the_least_budget_with_spilling_is_that_of_a_real_run(spilling):
    # The count is spilled and read back, and the operation before the first node is the largest.
    done = estimate(
        """
        import torch
        count = torch.full((20_000,), 3)
        torch.ones(3 * 2**18).add(1)
        """,
        MODEL,
        """
        for _ in range(3):
            step()
            assert count.sum() == 60_000
        """,
    )
    least = size("Least budget", done)
    assert 6 * MIB <= least < 6.3 * MIB and least != size("Least budget without spilling", done)
    per_step = parse_size(re.findall(rf"x +({SIZE}) +{SIZE}", done.stdout)[-1], 0)
    real = launch(*RUSHLIGHT, "run", "--budget", str(least), "--report", "r.json", "train.py")
    assert real.returncode == 0, real.stderr
    assert 2 * per_step < json.loads(Path("r.json").read_text())["devices"][0]["spilled_bytes"] < 5 * per_step

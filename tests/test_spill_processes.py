"""Spilling as a whole process meets it: options, signals and a real limit on memory."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from spills import MIB, on_linux, open_files

from rushlight import cli
from rushlight.memory.spill.settings import LIMIT, PLACE

RUN = [sys.executable, "-m", "rushlight", "run"]
pytestmark = pytest.mark.usefixtures("spilling")


@pytest.fixture
def script(tmp_path):
    def write(code):
        (tmp_path / "main.py").write_text(textwrap.dedent(code))
        return str(tmp_path / "main.py")

    return write


@contextlib.contextmanager
def started(*command):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("options", "variables", "message"),
    [
        (["--spill", "/dev/null/nowhere"], {}, "--spill: cannot spill to '/dev/null/nowhere'"),
        (["--spill="], {}, "--spill: cannot spill to a directory with an empty name"),
        (["--spill-limit", "lots"], {}, "--spill-limit: cannot read 'lots'"),
        (["--spill-limit", "50%"], {}, "--spill-limit: a limit on spilling is a size"),
        (["--spill-limit=0"], {}, "--spill-limit: a size must be between"),
        ([], {PLACE: "/dev/null/nowhere"}, f"{PLACE}: cannot spill to"),
        ([], {LIMIT: "lots"}, f"{LIMIT}: cannot read 'lots'"),
    ],
)
def test_a_bad_option_is_named(monkeypatch, capsys, options, variables, message):
    monkeypatch.setattr(os, "environ", os.environ | variables)
    monkeypatch.setattr(cli, "run", lambda *arguments: None)
    with pytest.raises(SystemExit, match="2"):
        cli.main(["run", *options, "main.py"])
    assert capsys.readouterr().err.startswith(f"rushlight: {message}")


@on_linux
def test_a_child_inherits_the_options_and_sigkill_leaves_nothing(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("chosen")
    main = script("""
        import os, sys, torch
        if len(sys.argv) == 1:
            os.chdir("/")
            os.execv(sys.executable, [sys.executable, __file__, "again"])
        torch.memory.set_budget("1MiB")
        tensors = []
        try:
            for _ in range(100):
                tensors.append(torch.ones(1 << 16))
        except torch.OutOfMemoryError:
            print(len(tensors), flush=True)
        input()
    """)
    with started(*RUN, "--spill", "chosen", "--spill-limit", "2MiB", main) as process:
        assert process.stdout.readline() == "12\n"
        (path,) = open_files("chosen", process.pid)
        assert os.path.getsize(path) == 2 * MIB and os.stat(path).st_nlink == 0
    assert process.returncode == -signal.SIGKILL and not os.listdir("chosen")


INTERRUPTED = """
    import select, signal, sys, torch

    def gradients():
        x = torch.ones(8, 512)
        for weight in weights:
            x = (x @ weight).tanh()
        return [grad.sum().item() for grad in torch.autograd.grad(x.sum(), weights)]

    def interrupt(number, frame):
        global is_armed
        if is_armed:
            is_armed = False
            raise KeyboardInterrupt

    weights = [(torch.randn(512, 512) / 20).requires_grad_() for _ in range(8)]
    expected, is_armed, interrupts, whole = gradients(), False, 0, 0
    signal.signal(signal.SIGINT, interrupt)
    torch.memory.set_budget("5MiB")
    torch.memory.reset_peak_stats()
    print(flush=True)
    while interrupts < int(sys.argv[1]):
        try:
            is_armed = True
            with torch.enable_grad():
                assert gradients() == expected
            is_armed = False
        except KeyboardInterrupt:
            interrupts += 1
    assert gradients() == gradients() == expected
    del weights
    stats = torch.memory.stats()
    assert stats.spilled_bytes > 8 << 20 and stats.peak_reserved <= 5 << 20 and stats.allocated == 0, stats
    signal.signal(signal.SIGINT, signal.SIG_IGN)
"""


def test_ctrl_c_at_random_times(script, interrupts=40):
    rng, deadline = random.Random(0), time.monotonic() + 120
    with started(*RUN, "--budget", "off", "--ignore", "all", script(INTERRUPTED), str(interrupts)) as process:
        process.stdout.readline()
        while process.poll() is None and time.monotonic() < deadline:
            process.send_signal(signal.SIGINT)
            time.sleep(rng.uniform(0, 0.015))
        assert process.returncode == 0


@pytest.fixture
def limited():
    """Runs a command under a limit on memory, in a new control group beneath this process's."""
    lines = Path("/proc/self/cgroup").read_text().splitlines() if sys.platform == "linux" else []
    ours = {controllers: name for _, controllers, name in (line.split(":", 2) for line in lines)}
    is_old = "memory" in ours
    parent = f"/sys/fs/cgroup/memory{ours['memory']}" if is_old else f"/sys/fs/cgroup{ours.get('', '')}"
    group = Path(parent, f"rushlight-test-{os.getpid()}")
    limit, swap = ("memory.limit_in_bytes", "memory.swappiness") if is_old else ("memory.max", "memory.swap.max")

    def run(size, *command):
        (group / limit).write_text(str(size))
        if (group / swap).exists():
            (group / swap).write_text("0")
        joining = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', group / "cgroup.procs"]
        return subprocess.run([*joining, *command], capture_output=True, text=True, timeout=300)

    try:
        group.mkdir()
    except OSError as error:
        pytest.skip(f"cannot make a control group: {error}")
    try:
        if not (group / limit).exists():
            pytest.skip("a new control group cannot limit memory")
        yield run
    finally:
        group.rmdir()


def test_auto_finishes_what_would_be_killed(script, limited):
    main = script("""
        import torch
        weights = [torch.full((1 << 20,), 1.0, requires_grad=True) for _ in range(16)]
        for step in range(2):
            x = torch.ones(1 << 20)
            for weight in weights:
                x = (x * weight).relu()
            x.sum().backward()
        print({weight.grad.mean().item() for weight in weights})
    """)
    assert limited(128 * MIB, *RUN, "--budget", "off", main).returncode == -signal.SIGKILL
    result = limited(128 * MIB, *RUN, main)
    assert (result.returncode, result.stdout) == (0, "{2.0}\n"), result.stderr
    assert result.stderr.count("from here on") == 1 and result.stderr.endswith(" spilled\n")

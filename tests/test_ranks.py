"""How ranks start, become one job, and end. The jobs mostly wait, so they all run at once."""

import contextlib
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest

import rushlight.multiprocessing as mp
from rushlight.backends import placement
from rushlight.backends.cpu import limits
from rushlight.distributed import job

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PROGRAMS = str(Path(__file__).with_name("rank_programs.py"))
MPIEXEC = shutil.which("mpiexec.hydra", path=sysconfig.get_path("scripts")) or "mpiexec"
RUN = [sys.executable, "-m", "rushlight", "run"]
MPI_RUN = [MPIEXEC, "-n", "2", *RUN]
NPROC_RUN = [*RUN, "--nproc", "2"]
SHARING = ["--emulate-cuda", "1GiB", "--report", "memory.json", PROGRAMS]


class Job(NamedTuple):
    command: list
    target: str = ""  # Once both ranks are under way: "launcher", or "rank" for rank 1.
    signal: int = signal.SIGKILL


class Outcome(NamedTuple):
    status: int
    ranks: list
    errors: str
    seconds_to_end: float
    survivors: list
    folder: Path


JOBS = {
    "nproc": Job([*NPROC_RUN, *SHARING, "here", "work", "leak", "linger"]),
    "mpiexec": Job([*MPI_RUN, *SHARING, "here", "work", "linger"]),
    "spawn": Job([*RUN, "--budget", "cpu=200MiB", *SHARING, "spawn", "work"]),
    "launch": Job([*RUN, "-m", "torch.distributed.launch", "--master_port=77", "--use-env", PROGRAMS, "here", "work"]),
    "nproc raise": Job([*NPROC_RUN, PROGRAMS, "here", "fail", "raise"]),
    "nproc kill": Job([*NPROC_RUN, PROGRAMS, "here", "fail", "never"], "rank"),
    "nproc ctrl-c": Job([*NPROC_RUN, PROGRAMS, "here", "fail", "never"], "launcher", signal.SIGINT),
    "nproc orphans": Job([*NPROC_RUN, PROGRAMS, "here", "fail", "never"], "launcher"),
    "mpiexec raise": Job([*MPI_RUN, PROGRAMS, "here", "fail", "raise"]),
    "mpiexec kill": Job([*MPI_RUN, PROGRAMS, "here", "fail", "never"], "rank"),
    "mpiexec exit": Job([*MPI_RUN, PROGRAMS, "here", "fail", "exit"]),
    "mpiexec early": Job([*MPI_RUN, PROGRAMS, "here", "fail", "before3"]),
    "fork early": Job([sys.executable, PROGRAMS, "fork", "fail", "before0"]),
    "fork ctrl-c": Job([sys.executable, PROGRAMS, "fork", "fail", "never"], "launcher", signal.SIGINT),
    "fork orphans": Job([sys.executable, PROGRAMS, "fork", "fail", "never"], "launcher"),
    "plain kill": Job([sys.executable, PROGRAMS, "plain", "fail", "never"], "rank"),
}


def marked_processes(mark):
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if mark.encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


def perform(planned, folder):
    mark = uuid.uuid4().hex
    (source := folder / "stdin").write_text("for rank 0")
    with source.open() as stdin, (folder / "out").open("w") as out, (folder / "err").open("w") as err:
        environment = os.environ | {"MARK": mark}
        process = subprocess.Popen(
            planned.command, stdin=stdin, stdout=out, stderr=err, cwd=folder, env=environment, start_new_session=True
        )

    def ranks():
        lines = (folder / "out").read_text().splitlines()
        return sorted((json.loads(line) for line in lines if line.endswith("}")), key=lambda facts: facts["rank"])

    def wait_until(condition, seconds):
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.05)

    try:
        if planned.target:
            wait_until(lambda: len(ranks()) == 2 or process.poll() is not None, 120)
            assert len(ranks()) == 2, (folder / "err").read_text()
            os.kill(process.pid if planned.target == "launcher" else ranks()[1]["pid"], planned.signal)
        status = process.wait(120)
        seconds = time.monotonic() - max((facts.get("time", 0) for facts in ranks()), default=0)
        wait_until(lambda: not marked_processes(mark), 10)
        return Outcome(status, ranks(), (folder / "err").read_text(), seconds, marked_processes(mark), folder)
    finally:
        for survivor in marked_processes(mark):
            with contextlib.suppress(ProcessLookupError):
                os.kill(survivor, signal.SIGKILL)
        process.wait()


@pytest.fixture(scope="module")
def outcome_of(tmp_path_factory):
    pytest.importorskip("mpi4py")
    with ThreadPoolExecutor(5) as pool:
        slow_first = sorted(JOBS, key=lambda name: name not in ("nproc", "mpiexec", "mpiexec exit", "plain kill"))
        futures = {name: pool.submit(perform, JOBS[name], tmp_path_factory.mktemp("job")) for name in slow_first}
    return lambda name: futures[name].result()


@pytest.mark.parametrize("name", ["nproc", "mpiexec", "spawn"])
def test_ranks_become_one_job_and_divide_the_machine(outcome_of, name):
    outcome = outcome_of(name)
    assert outcome.status == 0, outcome.errors
    assert [facts["rank"] for facts in outcome.ranks] == [0, 1]
    for rank, facts in enumerate(outcome.ranks):
        assert facts["totals"] == [3, 3]
        assert facts["named_segments"] == []
        assert facts["threads"] == limits.threads_for_each(2)
        assert 400 << 20 < facts["gpu_budget"] <= 512 << 20
        assert f"rushlight: rank {rank}: cpu: peak" in outcome.errors
        assert (outcome.folder / f"memory.rank{rank}.json").exists()
        if name == "spawn":
            assert facts["budget"] == 200 << 20
        else:
            assert facts["budget"] <= limits.total_memory() // 2
            assert list(facts["variables"].values())[:5] == [str(rank), str(rank), "2", "2", "127.0.0.1"]
            assert facts["stdin"] == ("" if rank else "for rank 0")


def test_a_finding_is_told_once(outcome_of):
    assert outcome_of("nproc").errors.count(": leak: ") == 1


def test_a_world_of_one_under_pytorchs_launcher(outcome_of):
    outcome = outcome_of("launch")
    (facts,) = outcome.ranks
    assert (outcome.status, facts["totals"], facts["variables"]["MASTER_PORT"]) == (0, [1, 1], "77")
    assert facts["named_segments"] == []


@pytest.mark.parametrize(
    "name, statuses, words",
    [
        ("nproc raise", [1], ['raise ValueError("planted")', "rank 1 (process"]),
        ("nproc kill", [137], ["rank 1 (process", "signal SIGKILL"]),
        ("nproc ctrl-c", [-signal.SIGINT], ["KeyboardInterrupt"]),
        ("nproc orphans", [-signal.SIGKILL], []),
        ("mpiexec raise", range(1, 256), ['raise ValueError("planted")', "rank 1 has failed"]),
        ("mpiexec kill", range(1, 256), ["rank 1 (process", "has died"]),
        ("mpiexec exit", range(1, 256), ["rank 1 has exited"]),
        ("mpiexec early", range(1, 256), ["rank 1 has failed"]),
        ("fork early", [1], ["ProcessRaisedException", "rank 1 has exited without calling it"]),
        ("fork ctrl-c", [-signal.SIGINT], ["KeyboardInterrupt"]),
        ("fork orphans", [-signal.SIGKILL], []),
        ("plain kill", [1], ["rank 1 has exited or been killed"]),
    ],
)
def test_a_fault_ends_the_job_and_leaves_nothing(outcome_of, name, statuses, words):
    outcome = outcome_of(name)
    assert outcome.status in statuses, outcome.errors
    assert [each for each in words if each not in outcome.errors] == [], outcome.errors
    assert outcome.survivors == []
    assert "early" in name or outcome.seconds_to_end < 10
    assert sorted(os.listdir(outcome.folder)) == ["err", "out", "stdin"]


CLEANS_UP = """
import os, signal, time
heard = []
signal.signal(int(os.environ["NUMBER"]), lambda *_: heard.append(1))
print("ready")
while not heard:
    time.sleep(0.01)
time.sleep(0.5)
print(len(heard))
"""


@pytest.mark.parametrize("send, number", [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_a_signal_reaches_each_rank_once(tmp_path, send, number):
    (script := tmp_path / "script.py").write_text(CLEANS_UP)
    environment = os.environ | {"NUMBER": str(int(number))}
    command = [*NPROC_RUN, script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, start_new_session=True) as launcher:
        try:
            assert [launcher.stdout.readline() for _ in range(2)] == [b"ready\n"] * 2
            send(launcher.pid, number)
            assert launcher.communicate(timeout=60)[0].split() == [b"1", b"1"]
        finally:
            launcher.kill()
    assert launcher.returncode == 0


def misbehave(index, how):
    if index == 0:
        time.sleep(0 if how is None else 60)
    elif how == "raise":
        raise KeyError("x" * 1_000_000)  # More than a pipe holds.
    elif how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    else:
        sys.exit(how)


@pytest.mark.parametrize(
    "how, kind, words, fields",
    [
        ("raise", "Raised", "Process 1 terminated with the following error:\nTraceback", {}),
        ("kill", "Exited", "process 1 terminated with signal SIGKILL", {"exit_code": -9, "signal_name": "SIGKILL"}),
        (3, "Exited", "process 1 terminated with exit code 3", {"exit_code": 3, "signal_name": None}),
    ],
)
def test_spawn_raises_the_first_failure_and_ends_the_rest(how, kind, words, fields):
    context = mp.start_processes(misbehave, (how,), nprocs=2, join=False, start_method="fork")
    with pytest.raises(getattr(mp, f"Process{kind}Exception"), match=words) as caught:
        context.join()
    error = pickle.loads(pickle.dumps(caught.value))
    assert vars(error) == {"msg": str(error), "error_index": 1, "error_pid": context.pids()[1], **fields}
    assert context.processes[0].exitcode == -signal.SIGTERM


def test_spawn_returns_when_all_have_finished():
    assert mp.spawn(misbehave, (None,), nprocs=2, start_method="fork") is None


SLURM = {"SLURM_PROCID": "9", "SLURM_STEP_NUM_TASKS": "11", "SLURM_LOCALID": "1", "SLURM_NODEID": "2"}
SLURM |= {"SLURM_STEP_TASKS_PER_NODE": "4(x2),3"}


@pytest.mark.parametrize(
    "variables, place",
    [
        (SLURM, (9, 11, 1, 3)),
        (SLURM | {"SLURM_NODEID": "1"}, (9, 11, 1, 4)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, None),
        ({f"OMPI_COMM_WORLD_{name}": "2" for name in ("RANK", "LOCAL_SIZE")} | {"PMI_SIZE": "4"}, (2, 4, 0, 2)),
    ],
)
def test_launchers_variables_are_read(monkeypatch, variables, place):
    monkeypatch.setattr(os, "environ", variables)
    assert placement.from_launcher() == place


def test_ranks_share_a_gpu_unless_each_is_shown_its_own(monkeypatch):
    monkeypatch.setattr(os, "environ", {"LOCAL_WORLD_SIZE": "5"})
    assert [placement.sharers_of_gpu(count) for count in (1, 2, 8)] == [5, 3, 1]
    os.environ["CUDA_VISIBLE_DEVICES"] = "GPU-ours"
    assert placement.sharers_of_gpu(1) == 1


@pytest.mark.parametrize(
    "arguments, variables, kind, words",
    [
        ((None, None, None), {}, ValueError, "RANK is expected"),
        ((0, 2, None), {"MASTER_ADDR": "localhost"}, ValueError, "MASTER_PORT is expected"),
        ((None, 2, None), {"RANK": "one"}, ValueError, "RANK must be a whole number"),
        ((None, None, "tcp://localhost:1?rank=2&world_size=2"), {}, ValueError, "they are 2 and 2"),
        ((0, 2, "tcp://localhost"), {}, ValueError, "needs a port"),
        ((0, 2, "udp://localhost:1"), {}, RuntimeError, "must be env://"),
        ((0, 4, "file:///job"), {"LOCAL_WORLD_SIZE": "2"}, RuntimeError, "only 2 of the 4 .* `mpiexec -n 4 -hosts"),
        ((None, None, "tcp://localhost:1"), SLURM, RuntimeError, "only 3 of the 11 .* `srun --mpi=pmi2"),
        ((0, 3, f"file:///{uuid.uuid4()}"), {}, RuntimeError, "timed out after 0.05 s of waiting for ranks 1, 2"),
        ((1, 3, f"file:///{uuid.uuid4()}"), {}, RuntimeError, "waiting for rank 0"),
    ],
)
def test_a_job_that_cannot_form_says_why(monkeypatch, arguments, variables, kind, words):
    pytest.importorskip("mpi4py")
    if job.library.load().Is_initialized():
        pytest.skip("another test has started MPI in this process")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(kind, match=words):
        job.join(*arguments, timeout=0.05)


def test_without_mpi4py_the_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "mpi4py.MPI", raising=False)
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(RuntimeError, match=r"rushlight\[distributed\]"):
        job.join(0, 1, None, 1)

"""`rushlight run --report`: what is recorded, and the files that are written. test_report_page.py has the page."""

import inspect
import json
import pickle
import pickletools
import random
import re
import signal
import subprocess
import sys
import textwrap
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from torch.cuda import _memory_viz

import rushlight as torch
from rushlight import memory, nn
from rushlight.diagnose.findings.watch import Watch
from rushlight.diagnose.report import assembly, journal
from rushlight.diagnose.report.recorder import Recorder

RUN = [sys.executable, "-m", "rushlight", "run"]
MIB = 2**20
TRAIN = """
    import os, sys, time, torch
    model = torch.nn.Sequential(torch.nn.Linear(512, 512, bias=False), torch.nn.Tanh())
    optimizer, total = torch.optim.Adam(model.parameters()), 0
    for _ in range(50):
        optimizer.zero_grad()
        loss = model(torch.ones(64, 512)).mean()
        loss.backward()
        optimizer.step()
        total += loss
"""


@pytest.fixture(autouse=True)
def in_a_directory_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(ending, *options):
    Path("train.py").write_text(textwrap.dedent(TRAIN) + ending)
    return subprocess.run([*RUN, *options, "train.py"], capture_output=True, text=True)


def test_every_format_from_one_run():
    names = ["r.json", "r.HTML", "r.dot", "r.pickle"]
    result = run("os.mkdir('elsewhere'); os.chdir('elsewhere')", *(f"--report={name}" for name in names))
    assert result.returncode == 0, result.stderr

    report = json.loads(Path("r.json").read_text())
    (finding,), (device,) = report["findings"], report["devices"]
    assert (report["version"], report["outcome"], report["steps"]) == (1, "finished", 50)
    assert (finding["kind"], finding["line"], finding["holder"]) == ("leak", 10, "total")
    assert Path(finding["file"]).samefile("train.py") and [10, "    total += loss"] in finding["source"]
    assert f"train.py:10: leak: {finding['message']}\n    fix: {finding['fix']}\n" in result.stderr
    assert report["peak_bytes"] == sum(device["peak_by_kind"].values()) <= device["peak_reserved_bytes"]
    assert [device["peak_by_kind"][kind] // MIB for kind in ("weights", "optimizer state")] == [1, 2]
    assert "total += loss" in Path("r.HTML").read_text("utf-8")
    assert all(word in Path("r.dot").read_text("utf-8") for word in ("digraph", "TanhBackward0", "model[0].weight"))

    data = Path("r.pickle").read_bytes()
    snapshot = pickle.loads(data)
    operations = [(operation.name, argument) for operation, argument, _ in pickletools.genops(data)]
    assert operations[0] == ("PROTO", 4) and not any("GLOBAL" in name for name, _ in operations)
    assert "total_allocated: 4.0MiB" in _memory_viz.segsum(snapshot)
    assert "train.py:3" in _memory_viz.memory(snapshot, format_flamegraph=str)
    assert "cudaMalloc" in _memory_viz.trace(snapshot)
    level = peak = 0
    for event in snapshot["device_traces"][0]:
        level += {"alloc": 1, "free_completed": -1}.get(event["action"], 0) * event["size"]
        peak = max(peak, level)
    assert (peak, level) == (report["peak_bytes"], sum(each["total_size"] for each in snapshot["segments"]))


def test_a_stored_report_has_no_key_that_a_new_one_lacks():
    def keys(data):
        if isinstance(data, dict):
            return {(name, *rest) for name, value in data.items() for rest in {(), *keys(value)}}
        return {key for item in data for key in keys(item)} if isinstance(data, list) else set()

    run("", "--report", "r.json")
    stored = json.loads((Path(__file__).parent / "fixtures/report_version_1.json").read_text())
    assert ("findings", "holder") in keys(stored) and keys(stored) <= keys(json.loads(Path("r.json").read_text()))


@pytest.mark.parametrize(
    ("ending", "status", "outcome", "error"),
    [
        ("1 / 0", 1, "failed", "ZeroDivisionError"),
        ("sys.exit(3)", 3, "failed", "SystemExit: 3"),
        ("sys.exit()", 0, "finished", None),
        ("torch.ones(2**45)", 1, "failed", "Likely cause"),
        ("os.kill(os.getpid(), 2); time.sleep(60)", -signal.SIGINT, "interrupted", "KeyboardInterrupt"),
        ("os.kill(os.getpid(), 15); time.sleep(60)", -signal.SIGTERM, "interrupted", "SIGTERM"),
    ],
)
def test_a_report_is_written_however_the_script_ends(ending, status, outcome, error):
    result = run(ending, "--report", "r.json")
    report = json.loads(Path("r.json").read_text())
    assert (result.returncode, report["outcome"], len(report["findings"])) == (status, outcome, 1)
    assert report["error"] is None if error is None else error in report["error"]


def test_cuda_devices_keep_their_numbers_in_the_snapshot():
    Path("second.py").write_text("import torch; kept = torch.empty(1024, device='cuda:1')")
    subprocess.run([*RUN, "--emulate-cuda", "2x64MiB", "--report", "r.pickle", "second.py"], check=True)
    snapshot = pickle.loads(Path("r.pickle").read_bytes())
    assert [bool(trace) for trace in snapshot["device_traces"]] == [False, True, False]
    assert [segment["device"] for segment in snapshot["segments"]] == [1]


def test_a_step_counts_while_another_thread_is_in_one():
    def program():
        first, second = (torch.optim.SGD([torch.ones(1, requires_grad=True)]) for _ in range(2))
        with ThreadPoolExecutor() as pool:
            first.step(lambda: pool.submit(second.step).result())

    assert record(program)[0].steps == 2


def test_a_forked_child_writes_no_report():
    fork = "if not os.fork(): sys.exit()\nos.wait(); print(os.path.exists('r.json'))"
    result = run(fork, "--report", "r.json")
    assert result.stdout == "False\n" and result.stderr.count("rushlight: wrote r.json") == 1


@pytest.mark.parametrize(
    ("path", "complaint"), [("r.txt", "must end in .html"), ("absent/r.json", "no folder"), ("d.json", "is a folder")]
)
def test_a_bad_path_is_refused_before_the_run(path, complaint):
    Path("d.json").mkdir()
    result = run("print('ran')", "--report", path)
    assert (result.returncode, result.stdout) == (2, "") and complaint in result.stderr


def test_one_report_that_cannot_be_written_costs_no_other():
    Path("gone").mkdir()
    result = run("os.rmdir('gone')", "--report", "gone/r.html", "--report", "r.json")
    assert "cannot write gone/r.html" in result.stderr and "Traceback" not in result.stderr
    assert json.loads(Path("r.json").read_text())["outcome"] == "finished"


def record(program, inspector=None):
    memory.empty_cache()
    memory.reset_peak_stats()
    recorder = Recorder(inspector)
    recorder.start()
    try:
        program()
    finally:
        recorder.stop()
    return recorder, assembly.page(recorder, assembly.summary(recorder, [], [], assembly.Ending("finished")))


def test_the_timeline_has_phases_evictions_and_the_graph(books):
    def program():
        model = nn.Sequential(nn.Linear(256, 256), *(nn.Tanh() for _ in range(12)))
        optimizer = torch.optim.Adam(model.parameters())
        with books.cap(9 * MIB):
            for _ in range(2):
                model(torch.ones(1024, 256)).sum().backward()
                optimizer.step()

    before = memory.stats().evicted_bytes
    _, page = record(program, Watch().inspector)
    (timeline,), nodes = page["timelines"], page["graph"]["nodes"]
    assert max(map(sum, zip(*timeline["bytes"], strict=True))) == memory.stats().peak_allocated
    assert sum(timeline["evicted"]) == memory.stats().evicted_bytes - before > 0
    stages = list(dict.fromkeys(zip(timeline["step"], timeline["phase"], strict=True)))
    assert stages == [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1)]
    assert timeline["time"] == sorted(timeline["time"]) and all(timeline["exact"])
    assert [node["saved_bytes"] for node in nodes if node["name"] == "TanhBackward0"] == [MIB] * 12
    assert page["graph"]["saved_bytes"] == 13 * MIB and {"model[0].weight", "model[0].bias"} < {
        n["name"] for n in nodes
    }
    assert all(source < place for place, node in enumerate(nodes) for source in node["inputs"])


def test_a_long_run_keeps_its_peak_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(journal, "_CHUNK", 50)
    monkeypatch.setattr(journal, "_MAX_COARSE", 20)
    sizes = []

    def program():
        rng, live = random.Random(0), [None] * 10
        for count in range(6001):
            live[rng.randrange(10)] = torch.empty(MIB if count == 3333 else rng.choice([1, 30, 500]))
            if count in (2000, 6000):
                sizes.append(tracemalloc.get_traced_memory()[0])

    tracemalloc.start()
    try:
        _, page = record(program)
    finally:
        tracemalloc.stop()
    (timeline,) = page["timelines"]
    assert max(map(sum, zip(*timeline["bytes"], strict=True))) == memory.stats().peak_allocated > 4 * MIB
    assert len(timeline["time"]) <= 20 + 4 * 50 and timeline["exact"][0] == timeline["exact"][-1] == 1
    assert sizes[1] - sizes[0] < 4000 * 40  # Much less than an entry for each.
    assert all(held[1::2] == sorted(held[1::2], reverse=True) for held in timeline["held"])


def test_what_is_read_back_keeps_its_kind(books, spilling):
    def program():
        with books.cap(3 * MIB // 2):
            model = nn.Sequential(*(nn.Linear(256, 256, bias=False) for _ in range(8)))
            optimizer = torch.optim.Adam(model.parameters())
            for _ in range(12):
                optimizer.zero_grad()
                model(torch.ones(2, 256)).sum().backward()
                optimizer.step()

    before = memory.stats()
    _, page = record(program, Watch().inspector)
    (timeline,), (device,) = page["timelines"], page["report"]["devices"]
    late = [moment for moment, step in enumerate(timeline["step"]) if step >= 10]
    weights, gradients, state, saved, _ = (max(column[each] for each in late) for column in timeline["bytes"])
    assert min(weights, gradients, state) >= MIB / 2 and saved < MIB / 4
    held = [timeline["held"][each] for each in late]
    large = {key for each in held for key, size in zip(each[::2], each[1::2], strict=True) if size >= MIB / 4}
    others = [page["holdings"][key] for key in large if page["kinds"][page["holdings"][key]["kind"]] == "other"]
    assert all(each["line"] < 0 or "test_reports" not in page["lines"][each["line"]]["file"] for each in others)
    assert device["spilled_bytes"] == memory.stats().spilled_bytes - before.spilled_bytes > 25 * MIB


def leak(steps=40):
    model = nn.Linear(64, 64)
    optimizer, total = torch.optim.SGD(model.parameters()), 0
    for _ in range(steps):
        loss = model(torch.ones(4, 64)).mean()
        loss.backward()
        optimizer.step()
        total += loss


RECORDINGS = """
import os, pickle, rushlight, rushlight as torch
from rushlight import memory
{leak}
with memory.budget("3MiB"):  # None of this may count.
    rows = [torch.ones(2**18) for _ in range(8)]
del rows
torch.ones(2**24)
memory.empty_cache()
kept = torch.nn.Linear(512, 512, bias=False)
with memory.record("first.json", "first.html") as first:
    leak()
    if not os.fork():
        raise SystemExit
    os.wait()
try:
    with memory.record("failed.json", ignore="leak, view"):
        leak()
        raise KeyError("lost")
except KeyError:
    pass
later = torch.ones(2**20)
first.save("first.pickle")
memory.record("replaced.json")
memory.record("unstopped.json")
"""


def test_recordings_of_stretches(spilling):
    Path("train.py").write_text(RECORDINGS.format(leak="nn = torch.nn\n" + inspect.getsource(leak)))
    result = subprocess.run([*RUN, "train.py"], capture_output=True, text=True)
    assert result.returncode == 0 and result.stderr.count("leak: `total`") == 1, result.stderr
    first, failed, replaced, unstopped = (
        json.loads(Path(f"{name}.json").read_text()) for name in ("first", "failed", "replaced", "unstopped")
    )
    assert (first["outcome"], first["steps"], first["command"]) == ("finished", 40, ["train.py"])
    assert [each["holder"] for each in first["findings"]] == ["total"]
    assert re.fullmatch(r"From train.py:\d+", first["stretch"]) and first["stretch"] in Path("first.html").read_text()
    (device,) = first["devices"]
    assert device["spilled_bytes"] == device["evicted_bytes"] == 0 and " spilled\n" in result.stderr
    assert MIB < device["peak_by_kind"]["weights"] <= device["peak_reserved_bytes"] < 2 * MIB
    assert max(each["total_size"] for each in pickle.loads(Path("first.pickle").read_bytes())["segments"]) == MIB
    assert (failed["outcome"], failed["findings"]) == ("failed", []) and "KeyError: 'lost'" in failed["error"]
    assert replaced["operations"] == unstopped["operations"] == 0 and unstopped["peak_bytes"] == 5 * MIB


def test_a_recording_refuses_what_it_cannot_do():
    with pytest.raises(ValueError, match=r"must end in \.html"):
        memory.record(Path("run.txt"))
    with pytest.raises(ValueError, match="'leek' is none of"):
        memory.record(ignore=["leek"])
    result = run("import rushlight; rushlight.memory.record()", "--report", "r.json", "--ignore", "all")
    assert "is already recording" in result.stderr and json.loads(Path("r.json").read_text())["steps"] == 50

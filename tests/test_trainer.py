"""Trainer, accelerate and peft give PyTorch's results. docs/finetuning.md says how to install them."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from processes import RUN, succeed

pytestmark = pytest.mark.skipif(
    not all(importlib.util.find_spec(name) for name in ("transformers", "accelerate", "peft")),
    reason="the libraries are not installed",
)

PROGRAMS = Path(__file__).with_name("trainer_programs.py")
IN_FLOAT32 = [
    "uninterrupted",
    "accumulating_and_clipping",
    "adafactor",
    "activation_checkpointing",
    "loader_workers",
    "streamed_data",
    "evaluating_and_keeping_the_best",
    "spread_out",
    "adapters",
    "swapping_in_a_larger_adapter",
    "own_loop",
    "device_maps",
]
IN_BFLOAT16 = ["bfloat16_autocast", "bfloat16_weights", "example"]
ON_BOTH = [*IN_FLOAT32, *IN_BFLOAT16, "resumed_from_the_other_framework"]
ON_OURS = ["with_and_without_a_budget", "finding_a_batch_size"]
OF_THE_EXAMPLE = ["example", "example_on_other_files", "example_resumed", "example_on_bad_input"]

WITH_INSTALL = """
import importlib.metadata, importlib.util, runpy, site, sys
site.addsitedir(sys.argv.pop(1))
assert not importlib.util.find_spec("torch") and not list(importlib.metadata.distributions(name="torch"))
import rushlight
rushlight.install()
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def packages_without_pytorch(folder):
    folder.mkdir()
    for entry in Path(importlib.util.find_spec("torch").origin).parents[1].iterdir():
        if not entry.name.startswith(("torch", "functorch")):
            (folder / entry.name).symlink_to(entry)
    return folder


class Runs:
    """Few processes run all the programs, since importing the libraries takes most of the time."""

    def __init__(self, folder):
        self.folder, run = folder, ["-m", "rushlight", "run"]
        self.run_together(theirs=([], ON_BOTH), ours=(run, ON_OURS + ON_BOTH))
        self.run_together(
            alone=(["-S", "-c", WITH_INSTALL, packages_without_pytorch(folder / "packages")], OF_THE_EXAMPLE),
            cuda=([*run, "--emulate-cuda", "1GiB"], ["finding_a_batch_size", "spread_out", "example"]),
        )
        self.run_together(ranks=([*run, "--nproc", "2"], ["spread_out"]))

    def run_together(self, **runs):
        # A safe path keeps the modules of this folder from hiding the libraries' own.
        started, environment = {}, os.environ | {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "PYTHONSAFEPATH": "1"}
        for name, (words, programs) in runs.items():
            with (self.folder / f"{name}.log").open("w") as log:
                command = [sys.executable, *words, PROGRAMS, self.folder / name, *programs]
                started[name] = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        statuses = {name: process.wait() for name, process in started.items()}
        for name, status in statuses.items():
            assert status == 0, self.output(name)

    def output(self, name):
        return (self.folder / f"{name}.log").read_text()

    def result(self, name, program):
        if (error := self.folder / name / program / "error.txt").exists():
            pytest.fail(f"{name}: {error.read_text()}", pytrace=False)
        return json.loads(error.with_name("result.json").read_text())


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return Runs(tmp_path_factory.mktemp("trainer"))


def roughly(result, tolerance=1e-4):
    if isinstance(result, list):
        return [roughly(part, tolerance) for part in result]
    return pytest.approx(result, rel=tolerance, abs=1e-4) if isinstance(result, float) else result


@pytest.mark.parametrize("program", IN_FLOAT32 + IN_BFLOAT16)
def test_it_gives_what_pytorch_gives(runs, program):
    tolerance = 0.005 if program in IN_BFLOAT16 else 1e-4
    assert runs.result("ours", program) == roughly(runs.result("theirs", program), tolerance)


@pytest.mark.parametrize(("writer", "reader"), [("theirs", "ours"), ("ours", "theirs")])
def test_each_framework_goes_on_from_the_others_checkpoint(runs, writer, reader):
    assert runs.result(reader, "resumed_from_the_other_framework") == roughly(runs.result(writer, "uninterrupted"))


def test_an_emulated_device_trains_and_resumes(runs):
    history, _, _ = runs.result("theirs", "spread_out")
    assert runs.result("cuda", "spread_out") == [roughly(history), "cuda", 1]


def test_two_ranks_train_and_resume_as_one_does(runs):
    history, _, _ = runs.result("theirs", "spread_out")
    assert runs.result("ranks", "spread_out") == [roughly(history), "cpu", 2]


def test_a_budget_changes_no_bit(runs):
    free, capped, share_of_peak = runs.result("ours", "with_and_without_a_budget")
    assert capped == free and share_of_peak <= 0.75


@pytest.mark.parametrize("name", ["ours", "cuda"])
def test_trainer_takes_our_error_as_a_reason_to_shrink_the_batch(runs, name):
    batch_size, steps = runs.result(name, "finding_a_batch_size")
    assert 1 < batch_size < 64 and steps == 1


@pytest.mark.parametrize("name", ["ours", "cuda", "ranks"])
def test_run_finds_no_mistake(runs, name):
    assert "rushlight: " in runs.output(name) and "fix:" not in runs.output(name)


def test_the_example_needs_no_pytorch_and_runs_on_cuda(runs):
    losses = runs.result("ours", "example")
    assert len(losses) == 4
    assert runs.result("alone", "example") == losses
    assert runs.result("cuda", "example") == roughly(losses, 0.005)


def test_the_example_reads_what_windows_saves(runs):
    assert runs.result("alone", "example_on_other_files") == [runs.result("alone", "example")] * 3


def test_the_example_resumes_with_the_same_dropout(runs):
    whole, resumed = runs.result("alone", "example_resumed")
    assert resumed == whole[2:] and whole != runs.result("alone", "example")


def test_the_example_explains_bad_input(runs):
    of_files = ["No such file", "has 0 tokens", "has 10 tokens", *["save it as UTF-8"] * 3]
    of_options = ["no checkpoint", "from 2 to 64", "from 2 to 64", "less than 1", "at least 0", "cannot load ./no"]
    of_options += ["is a file", "holds an earlier run", "checkpoint-2 was left unfinished"]
    for complaint, words in zip(runs.result("alone", "example_on_bad_input"), of_files + of_options, strict=True):
        assert words in complaint


def test_accelerates_launcher_starts_ranks(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os, sys, torch\n"
        "budget = torch.memory.stats('cuda:1').budget\n"
        "print(os.environ['RANK'], os.environ['ACCELERATE_MIXED_PRECISION'], budget, sys.argv[1:])"
    )
    launcher = *RUN, "--budget", "64MiB", "--emulate-cuda", "2x1GiB", "-m", "accelerate.commands.launch"
    options = "--main_process_port", 0, "--multi_gpu", "--num_processes", 2, "--mixed_precision", "bf16"
    printed = succeed(*launcher, *options, script, "--steps", 3, cwd=tmp_path).stdout
    assert sorted(printed.splitlines()) == [f"{rank} bf16 {64 << 20} ['--steps', '3']" for rank in range(2)]

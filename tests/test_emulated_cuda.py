"""The library on emulated CUDA devices, in processes of their own, since the other tests must see none."""

import os
import subprocess
import sys
from pathlib import Path

import gpu
import pytest

from rushlight.backends.cuda.discovery import EMULATION

ROOT = Path(__file__).parents[1]


def python(*arguments, **variables):
    environment = os.environ | {EMULATION: "2x2000000000"} | variables
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=ROOT, env=environment)


def test_the_library_the_random_programs_and_part_of_the_table():
    names = "library_on_cuda", "test_operations", "test_random_programs", "test_spill"
    files = [f"tests/{name}.py" for name in names]
    options = "-q", "-p", "no:cacheprovider", "--device", "cuda:1", "--shard", "1/16"
    result = python("-m", "pytest", *options, *files, RUSHLIGHT_EXAMPLES="20")
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("variables", "reason"), [({}, "--emulated"), ({EMULATION: "", "CUDA_VISIBLE_DEVICES": ""}, "not available")]
)
def test_the_command_for_gpus_needs_one(variables, reason):
    result = python(gpu.__file__, **variables)
    assert result.returncode == 2 and reason in result.stderr


def test_the_command_for_gpus_goes_on_past_what_fails(tmp_path):
    options = "--emulated", "--workloads", "mlp", "lstm", "--minutes", "0.001", "--logs", tmp_path
    result = python(gpu.__file__, "programs", "results", *options)
    assert result.returncode == 1 and "0 of 3 passed" in result.stdout and "time ran out" in result.stdout

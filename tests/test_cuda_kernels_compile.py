"""Every kernel that the planners declare must compile with the real NVRTC, which needs no GPU."""

import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from processes import succeed
from real_cupy import require

import rushlight

KERNELS = Path(rushlight.__file__).with_name("backends") / "cuda" / "kernels"
FLOATS = {"float16", "bfloat16", "float32", "float64"}
PROGRAM_SIZE = 40
HINT = "add a call that reaches it to tests/cuda_paths.py"


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    result = tmp_path_factory.mktemp("survey") / "result.json"
    command = [sys.executable, "-m", "cuda_simulator", "-m", "cuda_simulator.survey", result]
    succeed(*command, PYTHONPATH=os.pathsep.join(sys.path))
    return json.loads(result.read_text())


def test_no_planner_crashes(survey):
    assert survey["crashes"] == []


def test_every_planner_is_reached_in_every_dtype(survey):
    missed = {}
    for name, planner in survey["planners"].items():
        asked = FLOATS & set(planner["asked"])
        if not planner["served"]:
            missed[name] = "never gave a kernel"
        elif asked and asked != FLOATS:
            missed[name] = f"was never asked for {sorted(FLOATS - asked)}"
    assert not missed, HINT


def test_every_kernel_function_is_reached(survey):
    """A function that no other calls is a kernel, or is dead."""
    sources = {path.name: re.sub(r"//.*", "", path.read_text()) for path in KERNELS.iterdir()}
    missed = []
    for file, source in sources.items():
        if file.endswith(".cu"):
            users = [text for text in sources.values() if f'"{file}"' in text or text is source]
            users += [each["function"] for each in survey["kernels"] if each["file"] == file]
            for name in set(re.findall(r"^(?:inline )?void (\w+)\(", source, re.MULTILINE)):
                mentions = sum(len(re.findall(rf"(?<!void )\b{name}\b", text)) for text in users)
                missed += [] if mentions else [f"{file}: {name}"]
    assert not missed, HINT


@pytest.mark.parametrize(("architecture", "is_optimized"), [(80, False), (90, False), (90, True)])
def test_kernels_compile(survey, architecture, is_optimized, monkeypatch):
    nvrtc = require("cupy_backends.cuda.libs.nvrtc")
    from rushlight.backends.cuda import compiler, launching

    kernels = [SimpleNamespace(**each) for each in survey["kernels"]]
    if is_optimized:  # The optimizer takes most of the time, so it gets one instance of each template.
        kernels = list({(each.file, each.function.partition("<")[0]): each for each in kernels}.values())
    elif nvrtc.getVersion() >= (12, 9):
        monkeypatch.setattr(compiler, "_OPTIONS", (*compiler._OPTIONS, "--Ofast-compile=max"))
    programs = []
    for file in sorted({each.file for each in kernels}):  # Files need not compile together.
        own = [each for each in kernels if each.file == file]
        programs += [own[start : start + PROGRAM_SIZE] for start in range(0, len(own), PROGRAM_SIZE)]
    assert programs

    def build(program):
        image = compiler.compile_source(launching.source_of(program), architecture)
        assert image.startswith(b"\x7fELF")
        assert all(re.search(r"kernel_\w{16}", each.entry)[0].encode() in image for each in program)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(build, programs))

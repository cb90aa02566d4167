"""Other libraries give PyTorch's results. docs/libraries.md says how to install them; absent ones are skipped."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = [
    "safetensors_files",
    "timm_models",
    "torchvision_data",
    "torchvision_models",
    "transformers_bert",
    "transformers_gpt2",
    "transformers_llama",
]
RUNNABLE = [name for name in PROGRAMS if importlib.util.find_spec(name.partition("_")[0])]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Each framework runs all the programs in one process, since importing the libraries takes most of the time."""
    folder, script = tmp_path_factory.mktemp("libraries"), Path(__file__).with_name("library_programs.py")
    launchers = {folder / "ours": ["-m", "rushlight", "run"], folder / "theirs": []}
    runs = [subprocess.Popen([sys.executable, *words, script, path, *RUNNABLE]) for path, words in launchers.items()]
    assert [run.wait() for run in runs] == [0, 0]
    return [json.loads(path.read_text()) for path in launchers]


def flattened(result):
    return [leaf for part in result for leaf in ["[", *flattened(part), "]"]] if isinstance(result, list) else [result]


@pytest.mark.parametrize("program", PROGRAMS)
def test_it_gives_what_pytorch_gives(program, request):
    if program not in RUNNABLE:
        pytest.skip("the library is not installed")
    ours, theirs = (each[program] for each in request.getfixturevalue("results"))
    for result in theirs, ours:
        if isinstance(result, str):
            pytest.fail(result, pytrace=False)
    assert flattened(ours) == pytest.approx(flattened(theirs), rel=1e-3, abs=1e-4)

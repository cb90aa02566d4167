"""Other libraries give PyTorch's results. docs/libraries.md says how to install them; absent ones are skipped."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rushlight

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
    python = sys.executable, "-P"  # So that no module of this folder hides one that the libraries import.
    runs = [subprocess.Popen([*python, *words, script, path, *RUNNABLE]) for path, words in launchers.items()]
    assert [run.wait() for run in runs] == [0, 0]
    return [json.loads(path.read_text()) for path in launchers]


def test_image_codecs_keep_what_pillow_reads_and_writes(tmp_path):
    pillow, codecs = pytest.importorskip("PIL.Image"), rushlight.ops.image
    pixels, path = rushlight.randint(256, (3, 5, 7), dtype=rushlight.uint8), str(tmp_path / "image")
    for encoded in codecs.encode_jpeg(pixels, 90), codecs.encode_png(pixels[:1], 6), codecs.encode_png(pixels, 6):
        codecs.write_file(path, encoded)
        with pillow.open(path) as picture:
            expected = np.array(picture.convert("RGB")).transpose(2, 0, 1)
        assert codecs.decode_image(codecs.read_file(path), 3).tolist() == expected.tolist()
    assert codecs.decode_image(encoded).tolist() == pixels.tolist()
    assert codecs.decode_image(encoded, 1).shape == (1, 5, 7)
    with pytest.raises(RuntimeError, match="not a whole"):
        codecs.decode_image(encoded[:60])


def roughly(result):
    if isinstance(result, list):
        return [roughly(part) for part in result]
    return pytest.approx(result, rel=1e-3, abs=1e-4) if isinstance(result, float) else result


@pytest.mark.parametrize("program", PROGRAMS)
def test_it_gives_what_pytorch_gives(program, request):
    if program not in RUNNABLE:
        pytest.skip("the library is not installed")
    ours, theirs = (each[program] for each in request.getfixturevalue("results"))
    for result in theirs, ours:
        if isinstance(result, str):
            pytest.fail(result, pytrace=False)
    assert ours == roughly(theirs)

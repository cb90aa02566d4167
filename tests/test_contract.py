"""The contract is written against `torch`. It must hold on Rushlight, and on PyTorch where it does not go beyond."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CONTRACT = Path(__file__).with_name("contract")
PYTEST = ["-m", "pytest", "-q", "-p", "no:cacheprovider", f"--confcutdir={CONTRACT}", str(CONTRACT)]


def check(*command, cwd=None):
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = subprocess.run([sys.executable, *command], cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("budget", ["auto", "off"])
def test_on_rushlight(budget):
    check("-m", "rushlight", "run", "--budget", budget, *PYTEST, "-m", "not cuda")


def test_on_emulated_devices():
    check("-m", "rushlight", "run", "--emulate-cuda", "3x1GiB", *PYTEST, "-m", "cuda")


def test_streams_and_books_on_simulated_gpus():
    """The real back end's pool, streams and events. The other tests would spend their time compiling kernels."""
    chosen = "test_cuda.py and (stream or books or fraction or ask or pins)"
    check("-m", "cuda_simulator", "-m", "rushlight", "run", *PYTEST, "-k", chosen, cwd=CONTRACT.parent)


def test_on_pytorch(tmp_path, monkeypatch):
    # Ten processes import PyTorch, and a third of that time would go on collecting garbage, as they start and end.
    (tmp_path / "sitecustomize.py").write_text("import atexit, gc; gc.set_threshold(10**6); atexit.register(gc.freeze)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    check(*PYTEST, "-m", "not beyond and not cuda")

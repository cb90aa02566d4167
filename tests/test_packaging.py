"""What the build lacks, it names. .ci/check-install tests the wheel itself."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def refusal(tmp_path):
    """Configures the build, which must fail with one error, and gives that on one line."""
    cmake = shutil.which("cmake", path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]))
    if not cmake:
        (pytest.fail if os.environ.get("RUSHLIGHT_REQUIRE_PROGRAMS") else pytest.skip)("cmake is not on PATH")

    def configure(*options, **environment):
        command = [cmake, "-S", ROOT, "-B", tmp_path / "build", f"-DPython_EXECUTABLE={sys.executable}", *options]
        path = {"PATH": os.pathsep.join([os.path.dirname(cmake), os.environ["PATH"]]), "CMAKE_GENERATOR": "Ninja"}
        result = subprocess.run(command, env=os.environ | path | environment, capture_output=True, text=True)
        assert result.returncode and result.stderr.count("CMake Error") == 1, result.stdout + result.stderr
        return " ".join(result.stderr.split())

    return configure


def test_an_unsupported_system(refusal):
    assert "this system is Windows. On Windows, run `wsl --install`" in refusal("-DCMAKE_SYSTEM_NAME=Windows")


def test_a_missing_compiler(refusal):
    assert "`absent++` is missing or does not work. Debian, Ubuntu: sudo apt install g++" in refusal(CXX="absent++")


def test_an_old_standard_library(refusal, tmp_path):
    (tmp_path / "bit").touch()
    assert "or its standard library is too old" in refusal(CXXFLAGS=f"-I{tmp_path}")


def test_missing_python_headers(refusal, tmp_path):
    assert "sudo apt install python{}.{}-dev".format(*sys.version_info) in refusal(f"-DPython_INCLUDE_DIR={tmp_path}")


def test_a_checkout_that_was_not_built(tmp_path):
    shutil.copytree(ROOT / "src", tmp_path / "src", ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    # Without `site`, an editable install cannot redirect the import.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "src"), *sys.path])}
    result = subprocess.run([sys.executable, "-S", "-c", "import rushlight"], env=environment, capture_output=True)
    last_line = result.stderr.decode().splitlines()[-1]
    assert last_line.startswith("ImportError: Rushlight's C++ kernels have not been built")
    assert "pip install ." in last_line

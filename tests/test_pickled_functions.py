"""Functions travel by name, as when one is an argument of a spawned worker or an attribute of a saved module."""

import importlib
import io
import pickle
from types import FunctionType

import pytest
import torch

import rushlight


def unpicklable(namespace):
    found = []
    for name in dir(namespace):
        function = getattr(namespace, name, None)
        # What Rushlight lacks has a stand-in from compat/, which only raises an error.
        if isinstance(function, FunctionType) and not function.__module__.startswith("rushlight.compat"):
            try:
                assert pickle.loads(pickle.dumps(function)) is function
            except (AttributeError, pickle.PicklingError):
                found.append(name)
    return found


@pytest.mark.parametrize("path", ["", ".nn.functional", ".nn.init", ".special", ".linalg", ".fft", ".signal.windows"])
def test_every_function(path):
    assert unpicklable(importlib.import_module(f"rushlight{path}")) == []


def test_every_method():
    assert unpicklable(rushlight.Tensor) == []


def test_pytorch_finds_its_own_in_a_saved_file():
    def functions(framework):
        return [framework.abs_, framework._foreach_add_, framework.special.legendre_polynomial_p]

    file = io.BytesIO()
    rushlight.save(functions(rushlight), file)
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=False) == functions(torch)

"""Run one function on Rushlight and on PyTorch, and compare what it returns."""

import functools

import numpy as np
import pytest
import torch

import rushlight


def assert_same(ours, theirs, path="result"):
    if isinstance(theirs, torch.Tensor):
        assert isinstance(ours, rushlight.Tensor), path
        describe = lambda tensor: (str(tensor.dtype), tuple(tensor.shape), tensor.requires_grad)  # noqa: E731
        assert describe(ours) == describe(theirs), path
        tolerance = {torch.float16: 4e-3, torch.float64: 1e-11}.get(theirs.dtype, 1e-5)
        np.testing.assert_allclose(ours.tolist(), theirs.tolist(), tolerance, tolerance / 10, err_msg=path)
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs), path
        for key in theirs:
            assert_same(ours[key], theirs[key], f"{path}[{key!r}]")
    elif isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs), path
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            assert_same(*pair, f"{path}[{index}]")
    else:
        assert ours == theirs, f"{path} is\n{ours}\nand not\n{theirs}"


def same_on_both(scenario):
    """Make a test of `scenario(torch, ...)`, which starts from the same seed on each framework."""

    def outcome(framework, arguments):
        framework.manual_seed(0)
        return scenario(framework, **arguments)

    # pytest reads the signature, which must not have the first parameter.
    @functools.wraps(functools.partial(scenario, None))
    def test(**arguments):
        expected = outcome(torch, arguments)
        assert expected is not None, "the scenario must return something to compare"
        assert_same(outcome(rushlight, arguments), expected)

    return test


def error_of(function, *args, **kwargs):
    """The name of the exception that the call must raise."""
    with pytest.raises(Exception) as caught:
        function(*args, **kwargs)
    return caught.type.__name__

"""Special functions over their whole range, against PyTorch in float64."""

import math

import numpy as np
import pytest
import torch

import rushlight

TINY_TO_HUGE = np.geomspace(1e-300, 1e300, 601)
MODERATE = np.linspace(-30.031, 30, 2001)
NEAR_ONE = 1 - np.geomspace(1e-16, 1, 200)
REALS = np.concatenate([MODERATE, TINY_TO_HUGE, -TINY_TO_HUGE[:300]])


def assert_agrees(name, *arrays, rtol=1e-12, atol=0.0):
    ours = getattr(rushlight.special, name)(*map(rushlight.tensor, arrays))
    theirs = getattr(torch.special, name)(*map(torch.tensor, arrays))
    np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol, atol + 1e-300)


@pytest.mark.parametrize("name", ["erf", "erfc", "erfcx", "log_ndtr", "i0", "i0e", "i1", "i1e"])
def test_relative_error(name):
    assert_agrees(name, REALS)


@pytest.mark.parametrize("name", ["gammaln", "digamma"])
def test_functions_with_roots_are_close_in_absolute_terms_there(name):
    assert_agrees(name, REALS, atol=2e-13)


def test_inverses():
    assert_agrees("erfinv", np.concatenate([NEAR_ONE, -NEAR_ONE, TINY_TO_HUGE]))
    assert_agrees("ndtri", np.concatenate([NEAR_ONE, TINY_TO_HUGE]))


def test_erfinv_in_float32():
    y = np.concatenate([NEAR_ONE, np.linspace(-1, 1, 2001), TINY_TO_HUGE[265:300]]).astype(np.float32)
    assert_agrees("erfinv", y, rtol=1e-6)


def test_zeta():
    assert_agrees("zeta", np.array([[0.5], [1], [1.01], [2], [4], [7.5], [60]]), np.append(MODERATE, [0, -3, 1e6]))


@pytest.mark.parametrize("name", ["gammainc", "gammaincc"])
def test_incomplete_gamma(name):
    grid = np.array([-1, 0, *np.geomspace(1e-3, 1e3, 40), math.inf])
    assert_agrees(name, grid[:, None], grid, rtol=1e-8)
    shapes = np.array([[1e5], [1e7], [1e20]])
    assert_agrees(name, shapes, shapes + np.sqrt(shapes) * np.linspace(-4, 4, 9), atol=1e-5)

"""Winograd's convolution: its error, its switch, and what it leaves to the direct kernel."""

import contextlib

import numpy as np
import pytest
from harness import threads

import rushlight
from rushlight.nn import functional as F

# Images and filters: several slices; several blocks of channels; several rounds of weights.
SHAPES = [((2, 16, 70, 140), 16), ((4, 150, 11, 12), 70), ((6, 272, 8, 8), 200)]


@contextlib.contextmanager
def directly():
    rushlight.set_winograd_enabled(False)
    try:
        yield
    finally:
        rushlight.set_winograd_enabled(True)


def operands(shape, filters):
    batch, channels, *size = shape
    random = np.random.default_rng(0)
    shapes = shape, (filters, channels, 3, 3), (batch, filters, *size)
    return [random.standard_normal(each, np.float32) for each in shapes]


def three_passes(arrays, dtype=rushlight.float32):
    x, weight, grad = (rushlight.tensor(each, dtype=dtype, requires_grad=True) for each in arrays)
    result = F.conv2d(x, weight, padding=1)
    return [each.detach().numpy() for each in (result, *rushlight.autograd.grad(result, (x, weight), grad))]


@pytest.mark.parametrize(("shape", "filters"), SHAPES)
def test_the_switch_changes_only_the_rounding(shape, filters):
    arrays = operands(shape, filters)
    assert rushlight.is_winograd_enabled()
    fast, exact = three_passes(arrays), three_passes(arrays, rushlight.float64)
    with directly():
        assert not rushlight.is_winograd_enabled()
        direct = three_passes(arrays)
    for ours, other, truth in zip(fast, direct, exact, strict=True):
        assert not np.array_equal(ours, other)
        assert abs(ours - truth).max() < 5e-6 * abs(truth).max()
    with threads(3):
        assert all(map(np.array_equal, three_passes(arrays), fast))


@pytest.mark.parametrize("value", [np.inf, np.nan, 1e37])
def test_nothing_smears_or_overflows(value):
    x, _, grad = arrays = operands((2, 32, 16, 16), 32)
    x[1, 5, 6, 7] = grad[0, 3, 9, 2] = value
    with directly():
        expected = three_passes(arrays)
    assert np.isfinite(expected[0]).mean() > 0.9
    for ours, direct in zip(three_passes(arrays), expected, strict=True):
        np.testing.assert_array_equal(ours, direct)


def test_small_integers_stay_exact():
    arrays = [np.sign(each) for each in operands((2, 32, 16, 16), 32)]
    assert all(map(np.array_equal, three_passes(arrays), three_passes(arrays, rushlight.float64)))


def test_the_switch_takes_only_a_bool():
    with pytest.raises(TypeError, match="expects a bool, but got 'off'"):
        rushlight.set_winograd_enabled("off")

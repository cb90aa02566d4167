"""Tensors print exactly as PyTorch's do."""

import math

import numpy as np
import pytest
import torch
from both import same_on_both

import rushlight

SHAPES = [(), (0,), (2, 0), (1,), (5,), (40,), (1001,), (3, 30), (2, 3, 4), (2, 600), (7, 1, 8, 20), (170, 6)]
OPTIONS = [
    {},
    {"sci_mode": True},
    {"sci_mode": False},
    {"profile": "short"},
    {"profile": "full", "linewidth": 200},
    {"precision": 8, "linewidth": 20},
    {"precision": 0, "threshold": 4, "edgeitems": 1},
    {"threshold": 4, "edgeitems": 0},
]


@pytest.fixture(autouse=True)
def default_options():
    yield
    for framework in (torch, rushlight):
        framework.set_printoptions(profile="default")


def arrays(shape):
    random = np.random.default_rng(0)
    normal = np.asarray(random.normal(size=shape))
    special = random.choice([0.0, -0.0, math.inf, -math.inf, math.nan], shape)
    sometimes_special = np.where(random.random(shape) < 0.3, special, 0)
    for values in (normal, 2 + np.abs(normal), normal * 1e-6, normal * 1e9, np.round(normal * 20), special):
        for dtype in ("float32", "float64"):
            yield np.array(values, dtype)
            yield np.array(values + sometimes_special, dtype)
    yield np.array(np.round(normal**5 * 1000), "float32")
    yield np.array(normal, "float16")
    yield np.array(normal > 0)
    for dtype in ("int64", "int32", "int8"):
        yield np.array(normal * 30).astype(dtype)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@same_on_both
def test_elements(torch, shape, options):
    torch.set_printoptions(**options)
    return [repr(torch.tensor(array)) for array in arrays(shape)]


@same_on_both
def test_notes_wrap_at_the_line_width(torch):
    leaves = [torch.ones(size, dtype=torch.float64, requires_grad=True) for size in range(22)]
    return [(repr(leaf), str(leaf.exp()), repr(torch.nn.Parameter(leaf.detach()))) for leaf in leaves]


@same_on_both
def test_a_subclass_prints_its_name(torch):
    class Frozen(torch.nn.Parameter):
        pass

    return repr(Frozen(torch.ones(2, 2), requires_grad=False))


@same_on_both
def test_the_default_dtype_goes_unsaid(torch):
    torch.set_default_dtype(torch.float64)
    try:
        return repr(torch.ones(1)), repr(torch.ones(1, dtype=torch.float32))
    finally:
        torch.set_default_dtype(torch.float32)


def test_only_the_visible_elements_are_read():
    huge = rushlight.ones(1).expand(10**6, 10**6)
    assert repr(huge) == repr(torch.ones(1).expand(10**6, 10**6))

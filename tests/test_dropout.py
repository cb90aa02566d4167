"""What dropout's masks must satisfy. They are not PyTorch's, so the table cannot compare them."""

import math

import numpy as np
import pytest
from both import same_on_both
from harness import instruction_set, to_array

import rushlight
from rushlight.backends.cpu.backend import cpu
from rushlight.backends.portable.philox import random_words
from rushlight.nn import functional as F


def seeded_dropout(x, *args, **kwargs):
    rushlight.manual_seed(0)
    return F.dropout(x, *args, **kwargs)


def test_philox_gives_its_published_answer():
    assert random_words(np, 0, 0, 64)[::16].tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@pytest.mark.parametrize("p", [0.001, 0.1, 0.5, 0.97])
def test_elements_are_dropped_independently_at_the_rate_asked_for(p):
    size = 1 << 20
    first, second = to_array(seeded_dropout(rushlight.ones(size), p)), to_array(F.dropout(rushlight.ones(size), p))
    assert np.unique(first).tolist() == [0, np.float32(1 / (1 - p))]
    assert abs((first == 0).mean() - p) < 5 * math.sqrt(p * (1 - p) / size)
    for other in (second, *(np.roll(first, lag) for lag in (1, 16, 64))):
        assert abs(np.corrcoef(first, other)[0, 1]) < 6 / math.sqrt(size)


@pytest.mark.parametrize("name", cpu.instruction_sets)
def test_the_mask_depends_on_the_index_alone(name):
    with instruction_set("portable"):
        expected = to_array(seeded_dropout(rushlight.ones(211, 173))) == 0
    inputs = rushlight.ones(211, 173), rushlight.ones(173, 211).t(), rushlight.ones(()).double().expand(211, 173)
    with instruction_set(name):
        for x in inputs:
            np.testing.assert_array_equal(to_array(seeded_dropout(x)) == 0, expected)


@pytest.mark.parametrize("inplace", [False, True])
def test_gradients_pass_through_the_same_mask(inplace):
    factors = seeded_dropout(rushlight.ones(30, 7), 0.3)
    x, weights = rushlight.randn(7, 30).t().requires_grad_(), rushlight.randn(30, 7, requires_grad=True)
    given = x.clone()
    y = seeded_dropout(given, 0.3, inplace=inplace)
    assert (y is given) == inplace
    assert rushlight.equal(y, x * factors)
    (first,) = rushlight.autograd.grad(y, x, weights, create_graph=True)
    assert rushlight.equal(first, weights * factors)
    assert rushlight.equal(rushlight.autograd.grad(first.sum(), weights)[0], factors)


def test_nothing_is_saved():
    x = rushlight.ones(1 << 20, requires_grad=True)
    before = rushlight.memory.stats().allocated
    loss = F.dropout(x * 2).sum()
    assert rushlight.memory.stats().allocated - before < 4096
    loss.backward()
    assert x.grad.max() == 4


@same_on_both
def test_edges_that_need_no_mask(torch):
    x, dropout = torch.tensor([1.0, math.inf, math.nan]), torch.nn.functional.dropout
    return dropout(x, 1.0), dropout(x, 0.0) is x, dropout(x, training=False) is x, torch.rand(1)

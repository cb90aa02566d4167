"""What the table of operations cannot say about attention."""

import math

import pytest
from harness import threads

import rushlight
from rushlight import memory
from rushlight.nn import functional as F


def written_out(query, key, value, dropout_p, is_causal):
    scores = query @ key.transpose(-2, -1) / math.sqrt(query.size(-1))
    if is_causal:
        scores = scores.masked_fill(rushlight.ones(scores.shape[-2:], dtype=bool).triu(1), -math.inf)
    return F.dropout(scores.softmax(-1), dropout_p) @ value


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("create_graph", [False, True])
def test_dropout_is_that_of_the_formula_written_out(is_causal, create_graph):
    found = []
    for attend in (F.scaled_dot_product_attention, written_out):
        rushlight.manual_seed(0)
        inputs = [rushlight.randn(2, 2, n, 9, dtype=rushlight.float64, requires_grad=True) for n in (280, 301, 301)]
        out = attend(*inputs, dropout_p=0.3, is_causal=is_causal)
        grads = rushlight.autograd.grad(out.sin().sum(), inputs, create_graph=create_graph)
        if create_graph:
            grads += rushlight.autograd.grad(sum(grad.sin().sum() for grad in grads), inputs)
        found.append([out, *grads])
    for ours, expected in zip(*found, strict=True):
        assert rushlight.allclose(ours, expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("settings", [{}, {"is_causal": True, "dropout_p": 0.1}])
def test_both_passes_fit_in_a_fraction_of_the_scores(settings):
    length = 4096
    inputs = [rushlight.randn(1, 1, length, 8, requires_grad=True) for _ in range(3)]
    with threads(2), memory.budget(memory.stats().allocated + length * length * 4 // 8):
        F.scaled_dot_product_attention(*inputs, **settings).sum().backward()
    assert all(x.grad.isfinite().all() for x in inputs)


def test_a_nan_in_a_query_reaches_its_row_alone():
    query, key, value = (rushlight.randn(1, 1, 3, 4) for _ in range(3))
    query[0, 0, 1, 2] = math.nan
    assert F.scaled_dot_product_attention(query, key, value).isnan().all(-1).tolist() == [[[False, True, False]]]

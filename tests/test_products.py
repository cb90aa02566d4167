"""What the table of operations cannot say about matrix products."""

import pytest
from both import same_on_both
from harness import threads

import rushlight
from rushlight import memory
from rushlight.nn import functional as F


@same_on_both
def test_node_names(torch):
    vector, matrix, batch = (torch.ones((2,) * ndim, requires_grad=True) for ndim in (1, 2, 3))
    results = [vector @ vector, matrix @ vector, matrix @ matrix, batch.bmm(batch), vector.baddbmm(batch, batch)]
    results += [torch.nn.functional.linear(matrix, matrix, bias) for bias in (None, vector)]
    return [type(result.grad_fn).__name__ for result in results]


@pytest.mark.parametrize("multiply", [F.linear, lambda x, weight: x @ weight.t()])
@pytest.mark.parametrize("batch", [(4,), (2, 2)])
def test_a_weights_gradient_needs_no_second_buffer(multiply, batch):
    weight = rushlight.zeros(4096, 2048, requires_grad=True)
    with threads(2), memory.budget(memory.stats().allocated + weight.nbytes * 3 // 2):
        multiply(rushlight.ones(*batch, 2048), weight).sum().backward()
    assert weight.grad.is_contiguous()
    assert (weight.grad == 4).all()


def test_the_gradient_of_split_heads_comes_in_their_layout():
    x = rushlight.randn(2, 5, 3, 4, requires_grad=True)
    heads = x.transpose(1, 2)
    keys = heads.transpose(-2, -1)
    grads = rushlight.autograd.grad((heads.clone() @ keys).sum(), keys)
    assert grads[0].stride() == keys.stride()


def test_linear_returns_no_view():
    assert F.linear(rushlight.ones(2, 3, 4), rushlight.ones(5, 4), rushlight.ones(5))._base is None

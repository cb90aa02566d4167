"""Kernels that work along one dimension, on arrays large and odd enough for several tasks and partial strips."""

import numpy as np
import pytest
import torch
from harness import instruction_set

import rushlight
from rushlight.backends.cpu.backend import cpu

SHAPE = 7, 45, 139


def places(framework, size, shape, low=0):
    return framework.tensor(np.random.default_rng(1).integers(low, size, shape))


def along(dim, size):
    return tuple(size if each == dim else 1 for each in range(len(SHAPE)))


PROGRAMS = {
    "gather": lambda t, x, dim: x.gather(dim, places(t, SHAPE[dim], (6, 44, 137))),
    "gather_expanded": lambda t, x, dim: x.gather(dim, places(t, SHAPE[dim], along(dim, SHAPE[dim])).expand(SHAPE)),
    "index_select": lambda t, x, dim: x.index_select(dim, places(t, SHAPE[dim], 150)[::2]),
    "index_from_the_end": lambda t, x, dim: x[(slice(None),) * dim + (places(t, SHAPE[dim], (5, 9), -SHAPE[dim]),)],
    "index_add": lambda t, x, dim: x.index_add(dim, places(t, SHAPE[dim], SHAPE[dim]), x * 2),
    "scatter_add": lambda t, x, dim: x.scatter_add(dim, places(t, SHAPE[dim], SHAPE), x * 2),
    "max_with_ties": lambda t, x, dim: (x + (x.round() - x).detach()).max(dim).values,
    "min": lambda t, x, dim: x.min(dim).values,
    "std": lambda t, x, dim: x.std(dim),
    "logsumexp": lambda t, x, dim: x.logsumexp(dim),
    "cumsum": lambda t, x, dim: x.cumsum(dim),
    "norm": lambda t, x, dim: x.norm(1, dim),
    "flip": lambda t, x, dim: x.flip(dim),
    "tril": lambda t, x, dim: x.transpose(dim, -1).tril(dim - 1),
}


def value_and_gradient(framework, name, dim, is_transposed):
    x = framework.tensor(np.random.default_rng(0).standard_normal(SHAPE, np.float32), requires_grad=True)
    y = PROGRAMS[name](framework, x.mT.contiguous().mT if is_transposed else x, dim)
    y.backward(framework.tensor(np.random.default_rng(2).standard_normal(tuple(y.shape), np.float32)))
    return y.detach().numpy(), x.grad.numpy()


@pytest.mark.parametrize("library", cpu.instruction_sets)
@pytest.mark.parametrize("name", PROGRAMS)
def test_against_pytorch(name, library):
    for dim, is_transposed in np.ndindex(len(SHAPE), 2):
        with instruction_set(library):
            ours = value_and_gradient(rushlight, name, dim, is_transposed)
        for found, wanted in zip(ours, value_and_gradient(torch, name, dim, is_transposed), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("bad", [-5, 4])
def test_a_bad_index_is_found_before_anything_is_written(bad):
    x, index = rushlight.zeros(4, 3), rushlight.tensor([0, 1, bad])
    with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
        x.index_put_((index,), rushlight.ones(3, 3), accumulate=True)
    assert not x.any()

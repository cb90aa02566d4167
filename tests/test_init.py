"""A seed gives PyTorch's initial weights."""

import pytest
from both import error_of, same_on_both

CASES = [
    ("uniform_", (5, 7), {"a": -2, "b": 3}),
    ("normal_", (5, 7), {"mean": 1, "std": 0.02}),
    ("trunc_normal_", (5, 7), {"std": 0.02}),
    ("trunc_normal_", (5, 7), {"a": 0, "b": 0.85}),
    ("trunc_normal_", (5, 7), {"a": 0, "b": 0.83}),
    ("trunc_normal_", (5, 7), {"mean": 1, "std": 2, "a": 4, "b": 9}),
    ("constant_", (2, 3), {"val": 0.3}),
    ("ones_", (2,), {}),
    ("zeros_", (), {}),
    ("eye_", (3, 5), {}),
    ("eye_", (5, 3), {}),
    ("dirac_", (6, 2, 3, 4), {"groups": 2}),
    ("dirac_", (2, 4, 3), {}),
    ("xavier_uniform_", (4, 6, 3), {"gain": 2}),
    ("xavier_normal_", (4, 6), {}),
    ("kaiming_uniform_", (4, 6, 2, 2), {"a": 0.2}),
    ("kaiming_normal_", (4, 6, 3), {"mode": "fan_out", "nonlinearity": "tanh"}),
    ("orthogonal_", (3, 2, 4), {"gain": 2}),
    ("orthogonal_", (7, 4), {}),
    ("orthogonal_", (0, 4), {}),
]


@pytest.mark.parametrize(("name", "shape", "kwargs"), CASES)
@same_on_both
def test_weights_and_the_next_draw(torch, name, shape, kwargs):
    weight = torch.nn.Parameter(torch.full(shape, 9.0, dtype=torch.float64 if name == "orthogonal_" else None))
    assert getattr(torch.nn.init, name)(weight, **kwargs) is weight
    return weight, torch.rand(1)


@pytest.mark.parametrize("name", ["normal_", "trunc_normal_", "xavier_uniform_", "kaiming_normal_", "orthogonal_"])
@same_on_both
def test_a_generator_leaves_the_default_one_alone(torch, name):
    weight = torch.empty(4, 4, dtype=torch.float64)
    return getattr(torch.nn.init, name)(weight, generator=torch.Generator().manual_seed(3)), torch.rand(1)


@same_on_both
def test_gains(torch):
    kinds = "linear", "conv_transpose2d", "sigmoid", "tanh", "relu", "selu", "leaky_relu"
    return [torch.nn.init.calculate_gain(kind, slope) for kind in kinds for slope in (None, 0.2)]


@same_on_both
def test_errors(torch):
    init, vector, matrix = torch.nn.init, torch.ones(3), torch.ones(3, 3)
    return [
        *(error_of(each, vector) for each in (init.eye_, init.dirac_, init.xavier_normal_, init.orthogonal_)),
        error_of(init.kaiming_uniform_, vector),
        error_of(init.kaiming_uniform_, matrix, mode="fan"),
        error_of(init.dirac_, torch.ones(3, 1, 1), groups=2),
        error_of(init.calculate_gain, "gelu"),
        error_of(init.calculate_gain, "leaky_relu", True),
    ]

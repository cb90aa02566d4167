"""The norms' layers, and the accuracy of their statistics."""

import numpy as np
import pytest
from both import error_of, same_on_both
from harness import forced_eviction, instruction_set, to_array

import rushlight
from rushlight import nn
from rushlight.backends.cpu.backend import cpu


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "shape"),
    [
        ("LayerNorm", [4], {}, (3, 4)),
        ("LayerNorm", [[3, 4]], {"bias": False, "eps": 0.1}, (2, 3, 4)),
        ("LayerNorm", [4], {"elementwise_affine": False}, (3, 4)),
        ("RMSNorm", [4], {}, (3, 4)),
        ("RMSNorm", [(4,), 0.1, False], {}, (3, 4)),
        ("GroupNorm", [2, 4], {}, (3, 4, 5)),
        ("GroupNorm", [2, 4], {"affine": False}, (3, 4, 5)),
        ("BatchNorm1d", [4], {}, (6, 4)),
        ("BatchNorm1d", [4], {"momentum": None, "affine": False}, (3, 4, 5)),
        ("BatchNorm2d", [4], {"track_running_stats": False}, (3, 4, 5, 2)),
        ("BatchNorm3d", [4, 0.1, 0.5], {"bias": False}, (3, 4, 2, 2, 2)),
    ],
)
@same_on_both
def test_layers_in_training_and_evaluation(torch, name, args, kwargs, shape):
    layer = getattr(torch.nn, name)(*args, **kwargs)
    outputs = [layer(torch.randn(shape) + step) for step in range(3)]
    return repr(layer), outputs, layer.eval()(torch.randn(shape)), dict(layer.state_dict())


@same_on_both
def test_bad_arguments(torch):
    return error_of(torch.nn.BatchNorm2d(3), torch.ones(2, 3, 4)), error_of(torch.nn.GroupNorm, 3, 4)


@same_on_both
def test_a_state_from_before_batches_were_counted_loads(torch):
    layer = torch.nn.BatchNorm1d(2)
    layer.load_state_dict({name: torch.rand(2) for name in ("weight", "bias", "running_mean", "running_var")})
    return dict(layer.state_dict())


@pytest.mark.parametrize("library", ["portable", *cpu.instruction_sets])
@pytest.mark.parametrize("shape", [(200000, 2), (2, 2, 100000)])
def test_a_large_mean_does_not_spoil_the_variance(library, shape):
    data = (np.random.default_rng(0).standard_normal(shape) + 1e4).astype(np.float32)
    x, layer = rushlight.tensor(data), nn.BatchNorm1d(2, momentum=1.0)
    with instruction_set(library):
        layer(x)
        normal = to_array(nn.functional.layer_norm(x, shape))
    axes = (0, *range(2, data.ndim))
    np.testing.assert_allclose(to_array(layer.running_var), data.var(axes, np.float64, ddof=1), rtol=1e-4)
    np.testing.assert_allclose(normal.var(dtype=np.float64), 1, rtol=1e-4)


@pytest.mark.parametrize("training", [True, False])
def test_a_later_training_step_leaves_an_earlier_graph_valid(training):
    def gradients(interrupted):
        rushlight.manual_seed(0)
        layer, x = nn.BatchNorm1d(3).train(training), rushlight.randn(5, 3, requires_grad=True)
        loss = layer(x).sin().sum()
        if interrupted:
            layer.train()(x * 10 + 5)
        return [each.tolist() for each in rushlight.autograd.grad(loss, (x, layer.weight))]

    assert gradients(interrupted=True) == gradients(interrupted=False)


def test_a_replay_does_not_move_the_running_statistics():
    layer, x = nn.BatchNorm1d(100), rushlight.full((500, 100), 10.0, requires_grad=True)
    before = rushlight.memory.stats().recomputed_bytes
    with forced_eviction():
        layer(x).sin().sin().sum().backward()
    assert rushlight.memory.stats().recomputed_bytes > before
    assert (layer.running_mean.tolist(), layer.num_batches_tracked.item()) == ([1.0] * 100, 1)

"""`nn.utils`, against PyTorch."""

import copy
from importlib import import_module

import pytest
from both import error_of, same_on_both

pytestmark = pytest.mark.filterwarnings("ignore:`torch.nn.utils.weight_norm` is deprecated")


def trained(torch, layer, x):
    """Two calls before one backward pass, as a discriminator gets."""
    (layer(x).sum() + layer(x * 2).square().mean()).backward()
    return copy.deepcopy(layer.state_dict()), [p.grad.clone() for p in layer.parameters()], repr(layer), layer.eval()(x)


@pytest.mark.parametrize("parametrized", [False, True])
@pytest.mark.parametrize("kind, options", [("weight", {}), ("weight", {"dim": None}), ("spectral", {})])
@pytest.mark.parametrize("name", ["Conv1d", "ConvTranspose1d"])
@same_on_both
def test_weight_and_spectral_norm(torch, name, kind, options, parametrized):
    utils, layer = torch.nn.utils, getattr(torch.nn, name)(2, 3, 2)
    getattr(utils.parametrizations if parametrized else utils, f"{kind}_norm")(layer, **options)
    found = trained(torch, layer, torch.rand(1, 2, 3) / 4), dict(layer.state_dict()._metadata)
    remove = utils.parametrize.remove_parametrizations if parametrized else getattr(utils, f"remove_{kind}_norm")
    remove(layer, "weight")
    return found, dict(layer.named_parameters()), repr(layer), error_of(remove, layer, "weight")


@same_on_both
def test_parametrize(torch):
    class Doubled(torch.nn.Module):
        def forward(self, x):
            return x * 2

        def right_inverse(self, x):
            return x / 2

    parametrize, layer = torch.nn.utils.parametrize, torch.nn.Linear(2, 2)
    original = layer.weight
    parametrize.register_parametrization(layer, "weight", Doubled())
    layer.weight = torch.eye(2)
    parametrize.register_parametrization(layer, "weight", torch.nn.Tanh())
    with parametrize.cached():
        shared = layer.weight is layer.weight
    found = trained(torch, copy.deepcopy(layer), torch.ones(2)), shared, layer.weight is layer.weight
    errors = [
        error_of(setattr, layer, "weight", torch.eye(2)),
        error_of(parametrize.register_parametrization, layer, "bias", torch.nn.Unflatten(0, (1, 2))),
        error_of(parametrize.register_parametrization, layer, "absent", Doubled()),
    ]
    parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)
    return found, errors, layer.weight, layer.weight is original, parametrize.is_parametrized(layer)


@pytest.mark.parametrize("sizes, kind", [((3, 3), None), ((2, 4), None), ((4, 2), "cayley")])
@same_on_both
def test_orthogonal(torch, sizes, kind):
    layer = torch.nn.utils.parametrizations.orthogonal(torch.nn.Linear(*sizes), orthogonal_map=kind)
    layer.parametrizations.weight.original.data -= torch.rand(sizes[::-1]) / 2
    return trained(torch, layer, torch.rand(sizes[0]) / 4)


@same_on_both
def test_new_weight_norm_loads_the_old_ones_state(torch):
    old = torch.nn.utils.weight_norm(torch.nn.Linear(2, 3))
    new = torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(2, 3))
    new.load_state_dict(old.state_dict())
    return new.weight


@same_on_both
def test_pruning(torch):
    prune = import_module(f"{torch.__name__}.nn.utils.prune")
    first, second, masks = torch.nn.Linear(5, 6), torch.nn.Linear(6, 4), []
    for step in (
        lambda: prune.l1_unstructured(first, "weight", 0.2),
        lambda: prune.ln_structured(first, "weight", 1, n=2, dim=0),
        lambda: prune.random_structured(first, "weight", 0.2, dim=1),
        lambda: prune.random_unstructured(first, "weight", 2),
        lambda: prune.global_unstructured([(first, "weight"), (second, "weight")], prune.L1Unstructured, amount=0.3),
    ):
        step()
        masks.append(first.weight_mask)
    found = trained(torch, torch.nn.Sequential(first, second), torch.ones(5)), prune.is_pruned(first)
    prune.remove(first, "weight")
    state = first.state_dict()
    errors = error_of(prune.remove, first, "weight"), error_of(prune.l1_unstructured, first, "bias", 7)
    return masks, found, state, prune.is_pruned(first), errors


@pytest.mark.parametrize("bias", [False, True])
@same_on_both
def test_fusion(torch, bias):
    conv, norm = torch.nn.Conv2d(2, 3, 2, bias=bias), torch.nn.BatchNorm2d(3)
    norm(conv(torch.randn(4, 2, 3, 3)))
    norm.weight.data.normal_()
    refused = error_of(torch.nn.utils.fuse_conv_bn_eval, conv, norm)
    return dict(torch.nn.utils.fusion.fuse_conv_bn_eval(conv.eval(), norm.eval()).named_parameters()), refused


@same_on_both
def test_parameters_as_a_vector(torch):
    utils, layer = torch.nn.utils, torch.nn.Linear(2, 3)
    vector = utils.parameters_to_vector(layer.parameters())
    utils.vector_to_parameters(vector * 2, layer.parameters())
    return vector, layer.state_dict(), error_of(utils.vector_to_parameters, vector[:4], layer.parameters())

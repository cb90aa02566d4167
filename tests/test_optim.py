"""Optimizers, against PyTorch's."""

import copy
import pickle

import numpy as np
import pytest
import torch
from both import assert_same, error_of, same_on_both

import rushlight

CONFIGURATIONS = [
    ("SGD", {}),
    ("SGD", {"weight_decay": 0.1, "maximize": True}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "foreach": True}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.3, 0.5), "eps": 0.01, "weight_decay": 0.1, "amsgrad": True, "maximize": True}),
    ("Adam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("AdamW", {"fused": True}),
    ("AdamW", {"betas": (0.0, 0.5), "weight_decay": 0.3, "amsgrad": True}),
]
each_configuration = pytest.mark.parametrize(("name", "options"), CONFIGURATIONS, ids=str)


def draw(torch, random, shape, dtype="float32"):
    """Away from zero, where the first step of Adam turns rounding errors into signs."""
    return torch.tensor(np.asarray(random.uniform(0.5, 1.5, shape) * random.choice([-1, 1], shape), dtype))


def step_with_random_gradients(torch, optimizer, seed):
    random = np.random.default_rng(seed)
    for group in optimizer.param_groups:
        for param in group["params"]:
            param.grad = torch.empty_like(param).copy_(draw(torch, random, tuple(param.shape)))
    optimizer.step()


@each_configuration
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@same_on_both
def test_steps_and_state(torch, name, options, dtype):
    random = np.random.default_rng(0)
    params = [draw(torch, random, shape, dtype) for shape in [(), (0, 3), (7,), (3, 11), (33000,)]]
    params[3] = params[3].T
    groups = [{"params": params[:3], "lr": 0.02}, {"params": params[3:]}]
    optimizer = getattr(torch.optim, name)(groups, lr=0.01, **options)
    for seed in range(4):
        step_with_random_gradients(torch, optimizer, seed)
        optimizer.param_groups[1]["lr"] *= 0.5
    state = optimizer.state_dict()
    return params, dict(sorted(state["state"].items())), state["param_groups"], repr(optimizer)


@each_configuration
@same_on_both
def test_gaps_broadcast_gradients_and_special_values(torch, name, options):
    memory = torch.ones(4, 6)
    params = [memory[:, ::2], torch.ones(3, 2), torch.tensor([1, 1, 1, float("inf")])]
    optimizer = getattr(torch.optim, name)(params, lr=0.1, **{**options, "fused": None})
    for first in (float("nan"), 1.0):
        params[0].grad, params[1].grad = torch.full((4, 3), 2.0), torch.tensor([2.0, 3.0]).expand(3, 2)
        params[2].grad = torch.tensor([first, 0, -2, 1])
        optimizer.step()
    return memory, params


@each_configuration
@same_on_both
def test_half_precision(torch, name, options):
    param = torch.ones(5, dtype=torch.float16)
    step_with_random_gradients(torch, getattr(torch.optim, name)([param], lr=0.1, **options), 0)
    return param


@pytest.mark.parametrize(("name", "options"), [("SGD", {"momentum": 0.9, "dampening": 0.5}), ("AdamW", {})])
@same_on_both
def test_a_parameter_without_a_gradient_waits(torch, name, options):
    early, late = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
    optimizer = getattr(torch.optim, name)([early], lr=torch.tensor(0.1), **options)
    optimizer.add_param_group({"params": late, "weight_decay": 0.5})
    sizes = []
    for used in ([early], [early, late], [late]):

        def closure(used=used):
            optimizer.zero_grad()
            loss = sum(param.square().sum() for param in used)
            loss.backward()
            return loss

        with torch.no_grad():
            sizes.append((optimizer.step(closure), len(optimizer.state)))
    return early, late, sizes, optimizer.state_dict()["state"]


@each_configuration
def test_training_resumes_from_pytorchs_state(name, options):
    def convert(value):
        if isinstance(value, dict):
            return {key: convert(item) for key, item in value.items()}
        return rushlight.tensor(value.numpy()).double() if isinstance(value, torch.Tensor) else value

    theirs = getattr(torch.optim, name)([torch.ones(3), torch.ones(2, 2)], lr=0.1, **options)
    step_with_random_gradients(torch, theirs, 0)
    params = [rushlight.tensor(param.numpy()) for param in theirs.param_groups[0]["params"]]
    ours = getattr(rushlight.optim, name)(params)
    ours.load_state_dict(convert(theirs.state_dict()))
    step_with_random_gradients(torch, theirs, 1)
    step_with_random_gradients(rushlight, ours, 1)
    assert_same(params, theirs.param_groups[0]["params"])


@same_on_both
def test_an_old_checkpoint_loads(torch):
    param = torch.ones(2)
    optimizer = torch.optim.AdamW([param])
    group = {"lr": 0.1, "betas": (0.9, 0.99), "eps": 1e-8, "weight_decay": 0.1, "params": [1400]}
    state = {1400: {"step": 3, "exp_avg": torch.ones(2), "exp_avg_sq": torch.ones(2)}}
    optimizer.load_state_dict({"state": state, "param_groups": [group]})
    step_with_random_gradients(torch, optimizer, 0)
    return param, optimizer.state[param]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda pair: pickle.loads(pickle.dumps(pair))])
@same_on_both
def test_a_copy_trains_the_copied_model(torch, duplicate):
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.Adam(model.named_parameters(), lr=0.1)
    step_with_random_gradients(torch, optimizer, 0)
    twin, twin_optimizer = duplicate((model, optimizer))
    step_with_random_gradients(torch, twin_optimizer, 1)
    return model.state_dict(), twin.state_dict(), twin_optimizer.state_dict()


@same_on_both
def test_a_users_optimizer(torch):
    class SignSGD(torch.optim.Optimizer):
        def __init__(self, params):
            super().__init__(params, {"lr": 0.1})

        @torch.no_grad()
        def step(self):
            for group in self.param_groups:
                for param in group["params"]:
                    self.state[param].setdefault("history", []).append(param.grad.clone())
                    param.add_(param.grad.sign(), alpha=-group["lr"])

    model = torch.nn.Linear(2, 2)
    optimizer = SignSGD(model.parameters())
    step_with_random_gradients(torch, optimizer, 0)
    optimizer.zero_grad(set_to_none=False)
    model.double()
    optimizer.load_state_dict(optimizer.state_dict())
    return model.weight, model.weight.grad, optimizer.state_dict()


@same_on_both
def test_a_step_invalidates_a_graph_that_saved_the_weights(torch):
    weight = torch.ones(2, requires_grad=True)
    loss = weight.square().sum()
    step_with_random_gradients(torch, torch.optim.SGD([weight]), 0)
    return error_of(loss.backward)


@same_on_both
def test_bad_arguments(torch):
    SGD, Adam, weight = torch.optim.SGD, torch.optim.Adam, torch.ones(2, requires_grad=True)
    other, stale = torch.ones(1), Adam([weight])
    step_with_random_gradients(torch, stale, 0)
    stale.state[weight]["exp_avg_sq"] = torch.ones(1)
    return [
        *(error_of(SGD, params) for params in ([], weight, [1], [weight * 2], [{"params": {weight}}])),
        error_of(SGD, [{"params": [weight]}, {"params": [weight]}]),
        error_of(SGD, [("name", weight), other]),
        *(error_of(SGD, [weight], **{option: -1}) for option in ("lr", "momentum", "weight_decay")),
        error_of(SGD, [weight], lr=torch.ones(2)),
        error_of(SGD, [weight], nesterov=True),
        error_of(Adam, [weight], betas=(0.9, 1.0)),
        error_of(Adam, [weight], eps=-1),
        error_of(SGD([weight]).add_param_group, [other]),
        error_of(SGD([weight]).load_state_dict, SGD([weight, other]).state_dict()),
        error_of(stale.step),
    ]


@pytest.mark.parametrize("option", ["capturable", "differentiable"])
def test_unsupported_options_are_named(option):
    with pytest.raises(NotImplementedError, match=option):
        rushlight.optim.Adam([rushlight.ones(1)], **{option: True})


@pytest.mark.parametrize(("name", "options"), [("SGD", {"momentum": 0.9, "dampening": 0.5}), ("Adam", {})])
def test_a_step_without_room_for_its_state_changes_nothing(name, options):
    def prepared():
        params = [rushlight.ones(2**18) for _ in range(4)]
        for param in params:
            param.grad = rushlight.ones(2**18)
        return params, getattr(rushlight.optim, name)([{"params": [param]} for param in params], lr=0.1, **options)

    (expected, undisturbed), (params, optimizer) = prepared(), prepared()
    undisturbed.step()
    room_for_some = rushlight.memory.stats().allocated + 3 * 2**20
    with rushlight.memory.budget(room_for_some), pytest.raises(rushlight.OutOfMemoryError):
        optimizer.step()
    assert not optimizer.state
    optimizer.step()
    assert all(map(rushlight.equal, params, expected))


@each_configuration
def test_later_steps_allocate_nothing(name, options):
    optimizer = getattr(rushlight.optim, name)([rushlight.ones(300, 500).T], **options)
    step_with_random_gradients(rushlight, optimizer, 0)
    rushlight.memory.reset_peak_stats()
    before = rushlight.memory.stats().allocated
    optimizer.step()
    assert rushlight.memory.stats().peak_allocated == before

"""The optimizers that are written in tensor operations, and all optimizers' hooks, against PyTorch."""

import copy

import pytest
import torch as oracle
from both import assert_same, error_of, same_on_both

import rushlight

DECAY = {"weight_decay": 0.1, "maximize": True}
SETTINGS = [
    *((name, {}) for name in ("RMSprop", "Adagrad", "Adadelta", "Adamax", "NAdam", "RAdam", "ASGD", "Rprop")),
    ("RMSprop", {"momentum": 0.5, "centered": True, **DECAY}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5, **DECAY}),
    ("Adadelta", {"rho": 0.5, **DECAY}),
    ("Adamax", DECAY),
    ("NAdam", {"decoupled_weight_decay": True, **DECAY}),
    ("RAdam", {"lr": 0.1, "betas": (0.8, 0.9), **DECAY}),
    ("ASGD", {"t0": 2, "lambd": 0.1, **DECAY}),
    ("Rprop", {"lr": 0.4, "step_sizes": (0.1, 0.5)}),
    ("LBFGS", {"lr": 0.2, "max_iter": 2, "history_size": 3}),
    ("LBFGS", {"max_iter": 1, "max_eval": 9, "line_search_fn": "strong_wolfe"}),
]


def train(optimizer, steps):
    a, b, _ = optimizer.param_groups[0]["params"]

    def closure():
        optimizer.zero_grad()
        loss = ((a - b.sum()) ** 2).sum() + (b**4).sum() + a.sin().sum()
        loss.backward()
        return loss

    return [optimizer.step(closure) for _ in range(steps)]


def start(torch, name, options):
    values = [[0.5, -1.0], [2.0, 0.25]], [1.0, -0.3], [7.0]
    params = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in values]
    return getattr(torch.optim, name)(params, **options)


def converted(value, torch):
    if isinstance(value, oracle.Tensor | rushlight.Tensor):
        return torch.tensor(value.detach().numpy())
    if isinstance(value, dict):
        return {key: converted(item, torch) for key, item in value.items()}
    return [converted(item, torch) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("name, options", SETTINGS)
@same_on_both
def test_steps_and_state(torch, name, options):
    optimizer = start(torch, name, options)
    losses, state = train(optimizer, 8), optimizer.state_dict()
    if name == "LBFGS":  # Its state has numbers that are tensors or floats by turns.
        state["state"] = [state["state"][0][key] for key in ("func_evals", "n_iter")]
    return losses, optimizer.param_groups[0]["params"], state, repr(optimizer)


@pytest.mark.parametrize("name, options", SETTINGS[8:])
def test_state_passes_both_ways(name, options):
    def finish(first, second):
        before, after = start(first, name, options), start(second, name, options)
        train(before, 3)
        for source, target in zip(*(each.param_groups[0]["params"] for each in (before, after)), strict=True):
            target.data = converted(source, second)
        after.load_state_dict(converted(before.state_dict(), second))
        return [loss.float() for loss in train(after, 3)]  # Scalar state has float32's precision.

    assert_same(finish(oracle, rushlight), finish(rushlight, oracle))


@pytest.mark.parametrize("lr", [0.01, 1, 30])
def test_line_search_solves_rosenbrock_as_pytorch_does(lr):
    def solve(torch):
        x, losses = torch.tensor([-1.2, 1.0], dtype=torch.float64, requires_grad=True), []

        def closure():
            x.grad = None
            loss = (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2
            loss.backward()
            losses.append(loss.item())
            return loss

        torch.optim.LBFGS([x], lr, max_iter=200, line_search_fn="strong_wolfe").step(closure)
        return losses[:25], x.tolist()

    (losses, solution), (expected, _) = solve(rushlight), solve(oracle)
    assert losses == pytest.approx(expected, rel=1e-6)
    assert solution == pytest.approx([1, 1], abs=1e-3)


@same_on_both
def test_hooks(torch):
    optimizer, log = start(torch, "RMSprop", {}), []
    optimizer.register_step_pre_hook(lambda optimizer, args, kwargs: log.append(("pre", len(args))))
    optimizer.register_state_dict_post_hook(lambda optimizer, state: state | {"note": 1})
    optimizer.register_load_state_dict_pre_hook(lambda optimizer, state: log.append(state["note"]))
    optimizer.register_load_state_dict_post_hook(lambda optimizer: log.append("loaded"))
    with optimizer.register_step_post_hook(lambda *args: log.append("post")):
        train(optimizer, 1)
    train(optimizer, 1)
    optimizer.load_state_dict(optimizer.state_dict())
    return log, train(copy.deepcopy(optimizer), 2)


@same_on_both
def test_bad_settings(torch):
    wrong = [
        ("RMSprop", {"alpha": -1}),
        ("Adagrad", {"lr_decay": -1}),
        ("Adadelta", {"rho": 2}),
        ("NAdam", {"betas": (1.0, 0.5)}),
        ("Rprop", {"etas": (1.5, 2)}),
        ("LBFGS", {"lr": -1}),
    ]
    return [error_of(start, torch, *each) for each in wrong]


@pytest.mark.parametrize("name", ["SGD", "Adam", "RMSprop", "Adagrad", "NAdam", "Rprop", "LBFGS"])
@same_on_both
def test_complex_parameters(torch, name):
    z = torch.tensor([1 + 2j, -0.5j], dtype=torch.complex128, requires_grad=True)
    optimizer = getattr(torch.optim, name)([z], **({"max_iter": 2} if name == "LBFGS" else {}))

    def closure():
        optimizer.zero_grad()
        loss = (torch.view_as_real(z) - 0.3).pow(4).sum()
        loss.backward()
        return loss

    return [optimizer.step(closure) for _ in range(3)], z

"""Learning-rate schedules and weight averaging, against PyTorch."""

import pytest
import torch as oracle
from both import error_of, same_on_both

import rushlight

SCHEDULES = {
    "lambda": lambda s, o: s.LambdaLR(o, [lambda e: 0.9**e, lambda e: 1 / (e + 1)]),
    "multiplicative": lambda s, o: s.MultiplicativeLR(o, lambda e: 0.9),
    "step": lambda s, o: s.StepLR(o, 3, 0.5),
    "multi-step": lambda s, o: s.MultiStepLR(o, [0, 2, 5, 5]),
    "constant": lambda s, o: s.ConstantLR(o),
    "linear": lambda s, o: s.LinearLR(o, 0.1, 0.8, 8),
    "linear to zero": lambda s, o: s.LinearLR(o, 1.0, 0.0, 4),
    "exponential": lambda s, o: s.ExponentialLR(o, 0.8),
    "polynomial": lambda s, o: s.PolynomialLR(o, 9, 2.0),
    "cosine": lambda s, o: s.CosineAnnealingLR(o, 4, 0.001),
    "restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 2, 2, 0.001),
    "cyclic": lambda s, o: s.CyclicLR(o, 0.01, [0.1, 0.2], 2, 3, "triangular2"),
    "cyclic decay": lambda s, o: s.CyclicLR(o, 0.01, 0.1, 3, mode="exp_range", gamma=0.9, cycle_momentum=False),
    "cyclic custom": lambda s, o: s.CyclicLR(o, 0.01, 0.1, 2, scale_fn=lambda x: 1 / x),
    "one cycle": lambda s, o: s.OneCycleLR(o, [0.1, 0.3], 14),
    "three phases": lambda s, o: s.OneCycleLR(o, 0.1, None, 2, 7, anneal_strategy="linear", three_phase=True),
    "sequential": lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o, 0.1), s.CosineAnnealingLR(o, 5), s.StepLR(o, 2)], [3, 8]
    ),
    "chained": lambda s, o: s.ChainedScheduler([s.ConstantLR(o, 0.5, 2), s.ExponentialLR(o, 0.9)]),
}


def optimizer_of(torch, kind="SGD"):
    groups = [{"params": [torch.ones(1, requires_grad=True)], "lr": lr} for lr in (0.1, 0.02)]
    return getattr(torch.optim, kind)(groups)


def history(optimizer, scheduler, arguments):
    """Every group's rate and momentum at each step, in one list."""
    numbers = []
    for each in arguments:
        optimizer.step()
        scheduler.step(*each)
        numbers += scheduler.get_last_lr()
        for group in optimizer.param_groups:
            numbers += [group["lr"], group.get("betas", [group.get("momentum")])[0]]
    return numbers


def assert_follows(scenario):
    assert scenario(rushlight) == pytest.approx(scenario(oracle), rel=1e-9, abs=1e-15)


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_schedule_and_its_state_pass_both_ways(name, kind):
    def start(torch):
        optimizer = optimizer_of(torch, kind)
        return optimizer, SCHEDULES[name](torch.optim.lr_scheduler, optimizer)

    expected = history(*start(oracle), [()] * 13)
    for first, second in ((rushlight, oracle), (oracle, rushlight)):
        before, after = start(first), start(second)
        assert before[1].state_dict().keys() == after[1].state_dict().keys()
        found = history(*before, [()] * 4)
        for source, target in zip(before, after, strict=True):
            target.load_state_dict(source.state_dict())
        assert found + history(*after, [()] * 9) == pytest.approx(expected, rel=1e-9, abs=1e-15)


@pytest.mark.filterwarnings("ignore:The epoch parameter")
@pytest.mark.parametrize("name", list(SCHEDULES)[:-2])
def test_stepping_to_a_given_epoch(name):
    def scenario(torch):
        optimizer, epochs = optimizer_of(torch), [1, 5.5, 7.25, 2] if name == "restarts" else [1, 5, 7, 2]
        return history(optimizer, SCHEDULES[name](torch.optim.lr_scheduler, optimizer), zip(epochs))

    assert_follows(scenario)


@pytest.mark.parametrize("last_epoch", [1, 3, 4])
@pytest.mark.parametrize(
    "name, arguments",
    [
        ("StepLR", [2]),
        ("MultiStepLR", [[2, 4]]),
        ("ExponentialLR", [0.5]),
        ("ConstantLR", []),
        ("LinearLR", []),
        ("PolynomialLR", []),
        ("CosineAnnealingLR", [9]),
        ("CosineAnnealingWarmRestarts", [3]),
    ],
)
def test_resuming_from_last_epoch(name, arguments, last_epoch):
    def scenario(torch):
        optimizer, kind = optimizer_of(torch), getattr(torch.optim.lr_scheduler, name)
        history(optimizer, kind(optimizer, *arguments), [()] * last_epoch)
        return history(optimizer, kind(optimizer, *arguments, last_epoch=last_epoch), [()] * 4)

    assert_follows(scenario)


@pytest.mark.parametrize(
    "options", [{}, {"mode": "max", "cooldown": 2}, {"threshold": 1, "threshold_mode": "abs", "min_lr": 0.005}]
)
def test_plateau(options):
    def scenario(torch):
        optimizer = optimizer_of(torch)
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=1, **options)
        return history(optimizer, scheduler, zip(torch.tensor([5, 4, 4, 4, 3.5, 6, 6, 6, 6, 6, 1, 1])))

    assert_follows(scenario)


@pytest.mark.parametrize("options", [(4, "cos"), (3, "linear"), (0, "cos")])
def test_swa_rate(options):
    def scenario(torch):
        optimizer = optimizer_of(torch)
        return history(optimizer, torch.optim.swa_utils.SWALR(optimizer, 0.05, *options), [()] * 6)

    assert_follows(scenario)


@pytest.mark.parametrize("exponential", [False, True])
@same_on_both
def test_averaged_model(torch, exponential):
    swa, model = torch.optim.swa_utils, torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    averaged = swa.AveragedModel(model, multi_avg_fn=swa.get_ema_multi_avg_fn(0.8) if exponential else None)
    for _ in range(3):
        model[0].reset_parameters()
        averaged.update_parameters(model)
    swa.update_bn([(torch.randn(4, 2), None) for _ in range(3)], averaged)
    return averaged.state_dict(), averaged.module[1].momentum


@same_on_both
def test_bad_schedules(torch):
    s, optimizer = torch.optim.lr_scheduler, optimizer_of(torch)
    return [
        error_of(s.StepLR, None, 2),
        error_of(s.StepLR, optimizer, 2, last_epoch=3),
        error_of(s.LambdaLR, optimizer, [abs]),
        error_of(s.OneCycleLR, optimizer, 0.1),
        error_of(s.ReduceLROnPlateau, optimizer, factor=2),
        error_of(s.SequentialLR, optimizer, [s.StepLR(optimizer, 2)], [1]),
        error_of(history, optimizer, s.OneCycleLR(optimizer, 0.1, 5), [()] * 6),
    ]


def test_warnings_for_verbose_and_for_the_wrong_order(monkeypatch):
    monkeypatch.setattr("rushlight.core.old._warned", set())
    with pytest.warns(UserWarning, match="get_last_lr"):
        scheduler = rushlight.optim.lr_scheduler.StepLR(optimizer_of(rushlight), 2, verbose=True)
    with pytest.warns(UserWarning, match="before `optimizer.step"):
        scheduler.step()

"""The losses' layers, and edges that the table's checks do not reach."""

import math

import pytest
from both import error_of, same_on_both
from harness import instruction_set

import rushlight
from rushlight.backends.cpu.backend import cpu
from rushlight.nn import functional as F


@same_on_both
def test_layers(torch):
    nn, weight = torch.nn, torch.rand(4)
    x, y, z, labels = torch.rand(6, 4), torch.rand(6, 4), torch.rand(6, 4), torch.tensor([0, 1, 2, 3, 2, 1])
    calls = [
        (nn.CrossEntropyLoss(weight, ignore_index=2, label_smoothing=0.1), x, labels),
        (nn.NLLLoss(weight, ignore_index=1, reduction="sum"), x, labels),
        (nn.MSELoss(reduction="none"), x, y),
        (nn.L1Loss(), x, y),
        (nn.SmoothL1Loss(beta=0.3), x, y),
        (nn.BCELoss(weight), x, y),
        (nn.BCEWithLogitsLoss(weight, pos_weight=weight), x, y),
        (nn.TripletMarginLoss(0.5, 1, swap=True), x, y, z),
        (nn.PairwiseDistance(3, keepdim=True), x, y),
        (nn.Dropout(0.2).eval(), x),
    ]
    return [(repr(layer), dict(layer.state_dict()), layer(*inputs)) for layer, *inputs in calls]


@pytest.mark.parametrize("legacy", [{"size_average": False}, {"reduce": False}, {"size_average": True, "reduce": True}])
@same_on_both
def test_legacy_arguments_choose_the_reduction(torch, legacy):
    with pytest.warns(UserWarning, match="size_average"):
        return torch.nn.MSELoss(**legacy).reduction, torch.nn.functional.l1_loss(torch.rand(3), torch.rand(3), **legacy)


@same_on_both
def test_a_broadcast_target_warns(torch):
    with pytest.warns(UserWarning, match="target size"):
        return torch.nn.functional.mse_loss(torch.rand(3, 1), torch.rand(3))


@same_on_both
def test_saturated_probabilities_give_finite_losses_and_gradients(torch):
    x = torch.tensor([0.0, 1.0, 0.0, 1.0], requires_grad=True)
    losses = torch.nn.functional.binary_cross_entropy(x, torch.tensor([0.0, 0.0, 1.0, 1.0]), reduction="none")
    return losses, torch.autograd.grad(losses.sum(), x)


@pytest.mark.parametrize("library", ["portable", *cpu.instruction_sets])
@pytest.mark.parametrize("name", ["cross_entropy", "nll_loss"])
@pytest.mark.parametrize("targets", [[-100, -100], [0, -100]])
@same_on_both
def test_ignored_positions_and_masked_classes(torch, library, name, targets):
    x = torch.tensor([[1.0, -math.inf, 2.0], [-math.inf, 0.0, 0.5]], requires_grad=True)
    with instruction_set(library):
        loss = getattr(torch.nn.functional, name)(x, torch.tensor(targets))
        return loss, torch.autograd.grad(loss, x)


@same_on_both
def test_class_weights_have_no_gradient(torch):
    weight = torch.ones(3, requires_grad=True)
    return error_of(torch.nn.functional.cross_entropy, torch.ones(1, 3), torch.tensor([0]), weight)


def test_a_target_changed_after_the_forward_pass_is_checked_again():
    target = rushlight.tensor([0, 1])
    loss = F.cross_entropy(rushlight.ones(2, 3, requires_grad=True), target)
    target.data[1] = 10**9
    with pytest.raises(IndexError, match="Target 1000000000"):
        loss.backward()


def test_cross_entropy_holds_no_copy_of_the_logits():
    logits, target = rushlight.ones(4, 65, 4096, requires_grad=True), rushlight.zeros(4, 64, dtype=rushlight.int64)
    before = rushlight.memory.stats().allocated
    loss = F.cross_entropy(logits[:, 1:].transpose(1, 2), target)
    assert rushlight.memory.stats().allocated - before < 16384
    assert loss.item() == pytest.approx(math.log(4096))

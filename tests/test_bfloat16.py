"""bfloat16 on the CPU: float32's arithmetic, rounded once, with no wide copy of a weight."""

import numpy as np
import pytest
from harness import forced_eviction, threads

import rushlight as torch
from rushlight import nn
from rushlight.nn import functional as F

MIB = 1 << 20


def bits(tensor):
    return tensor.contiguous().view(torch.int16).numpy()


def narrow(*shape):
    return torch.randn(shape).bfloat16()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_casts_round_as_ml_dtypes_does():
    uppers = np.arange(1 << 16, dtype=np.uint32) << 16
    wide = (uppers[:, None] | np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])).view(np.float32)
    with np.errstate(all="ignore"):
        expected = wide.astype(torch.bfloat16.numpy).view(np.int16)
    assert (bits(torch.tensor(wide).bfloat16()) == expected).all()
    assert (bits(torch.tensor(wide).t().bfloat16()) == expected.T).all()
    every = torch.tensor(np.arange(1 << 16).astype(np.int16)).view(torch.bfloat16)
    assert (every.float().numpy().view(np.uint32) == uppers).all()


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (70, 9), (130, 1031)])
def test_pointwise_kernels_round_once(shape):
    a, b, row, column = narrow(*shape), narrow(*shape[::-1]).t(), narrow(shape[1]), narrow(shape[0], 1)
    for function in (
        lambda a, b, row, column: torch.addcmul(a, b, row, value=0.3),
        lambda a, b, row, column: torch.where(a > b, column, row),
        lambda a, b, row, column: F.gelu(a[:, ::2]),
        lambda a, b, row, column: a.clone().mul_(column),
        lambda a, b, row, column: torch.cat([a.clamp(-1, 1), b.flip(0), torch.full_like(a, 0.1)]),
        lambda a, b, row, column: F.layer_norm(b, row.shape, row, row),
    ):
        wide = function(a.float(), b.float(), row.float(), column.float())
        assert (bits(function(a, b, row, column)) == bits(wide.bfloat16())).all()


@pytest.mark.parametrize("shape", [(5, 3), (70, 1031), (3, 7, 21)])
@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_losses_and_norms_round_their_gradients_once(shape, smoothing):
    x, weight = narrow(*shape), narrow(shape[1]).abs()
    target = x.argmax(1)
    x = x.scatter(1, target.unsqueeze(1), 12.0)  # So that the target's probability rounds to 1.
    target[0] = -100

    for function in (
        lambda x, weight: F.cross_entropy(x, target, label_smoothing=smoothing),
        lambda x, weight: F.cross_entropy(x, target, weight, reduction="none", label_smoothing=smoothing),
        lambda x, weight: F.layer_norm(x.movedim(1, -1), weight.shape, weight),
    ):
        found = []
        for dtype in torch.bfloat16, torch.float32:
            leaf = x.detach().to(dtype).requires_grad_()
            out = function(leaf, weight.to(dtype))
            out.backward(torch.ones_like(out))
            found.append(torch.cat([out.detach().flatten(), leaf.grad.flatten()]).float())
        torch.testing.assert_close(*found, rtol=2**-8, atol=1e-6)


def test_cross_entropy_makes_no_wide_copy_of_the_logits(books):
    logits, target = narrow(256, 8192).requires_grad_(), torch.arange(256)
    with books.cap(books.allocated + 5 * MIB):  # The gradient takes 4.
        F.cross_entropy(logits, target).backward()
    assert (logits.grad.argmin(1) == target).all()


@pytest.mark.parametrize("name", ["SGD", "AdamW"])
def test_optimizers_round_once_and_copy_nothing(name, books):
    weights = [narrow(MIB + 3)]
    weights.append(weights[0].float())
    for weight in weights:
        weight.grad = weights[0].flip(0).to(weight.dtype) if weight is weights[0] else weights[0].grad.float()
    optimizers = [getattr(torch.optim, name)([weight], lr=0.1, weight_decay=0.1) for weight in weights]
    with books.cap(books.allocated + 5 * MIB):  # Adam's state takes 4.
        optimizers[0].step()
    optimizers[1].step()
    assert (bits(weights[0]) == bits(weights[1].bfloat16())).all()


# One for each method of product.cpp, and for results and depths that are cut.
@pytest.mark.parametrize(
    ("rows", "depth", "cols"), [(1, 1, 1), (601, 531, 590), (1, 1100, 1301), (7, 77, 701), (650, 90, 3), (20, 2100, 30)]
)
@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt", "strided"])
def test_products_sum_in_float32_on_any_number_of_threads(rows, depth, cols, layout):
    def matrix(height, width, kind):
        return narrow(width, height).t() if kind == "t" else narrow(height, width)

    a, b = matrix(rows, depth, layout[0]), matrix(depth, cols, layout[1])
    if layout == "strided":
        a, b = narrow(rows, 2 * depth)[:, ::2], narrow(1, 3 * cols)[:, ::3].expand(depth, cols)
    bias, total = narrow(cols), narrow(rows, cols)

    def products(a, b, bias, total):
        scaled = torch.addmm(total, a, b, beta=0.5, alpha=2)
        return torch.stack([*a.expand(2, -1, -1) @ b, torch.addmm(bias, a, b), scaled, total.clone().addmm_(a, b)])

    exact = products(a.double(), b.double(), bias.double(), total.double())
    with threads(1):
        alone = products(a, b, bias, total)
    assert ((alone.double() - exact).abs() <= exact.abs() / 2**8 + depth * 1e-6).all()
    for count in 2, 3, 16:
        with threads(count):
            assert (bits(products(a, b, bias, total)) == bits(alone)).all()


def test_a_layer_trains_in_less_room_than_a_wide_copy_of_its_weight(books):
    layer, x = nn.Linear(2048, 2048, dtype=torch.bfloat16).requires_grad_(False), narrow(16, 2048).requires_grad_()
    with books.cap(books.allocated + 7 * MIB):
        layer(x).sum().backward()
    assert torch.allclose(x.grad[0].float(), layer.weight.float().sum(0), rtol=0.01, atol=0.001)


def frozen_stack():
    return nn.Sequential(*(nn.Linear(512, 512) for _ in range(8))).requires_grad_(False)


def by_autocast(model, x):
    with torch.autocast("cpu"):
        return model(x)


def by_hand(model, x):
    for layer in model:
        x = x.bfloat16() @ layer.weight.t().to(torch.bfloat16)
    return x


@pytest.mark.parametrize("forward", [by_autocast, by_hand])
@pytest.mark.parametrize("budget", [None, 1000 * MIB])
def test_casts_of_frozen_weights_are_not_saved(forward, budget, books):
    model, x = frozen_stack(), torch.randn(4, 512, requires_grad=True)
    expected = torch.autograd.grad(forward(model.requires_grad_(), x).sum(), x)[0]
    model.requires_grad_(False)
    before = books.allocated
    with torch.memory.budget(budget):
        loss = forward(model, x).sum()
        for _ in range(2):
            assert books.allocated - before < MIB // 4  # One cast has twice that.
            assert torch.equal(torch.autograd.grad(loss, x, retain_graph=True)[0], expected)
    del loss
    assert books.allocated == before and not torch.memory.keeper.keeper.history.recipes


def test_a_cast_that_the_program_keeps_is_not_redone_at_each_use(books):
    weight, x = frozen_stack()[0].weight, torch.randn(4, 512).bfloat16().requires_grad_()

    def gradient(cast):
        state = x
        for _ in range(10):
            state = (state @ cast).tanh()
        return torch.autograd.grad(state.sum(), x)[0]

    expected, kept = gradient(weight.clone().bfloat16()), weight.bfloat16()
    assert all(torch.equal(gradient(kept), expected) for _ in range(3))
    assert books.recomputed_bytes <= kept.nbytes


def test_a_cast_is_of_the_weight_as_it_was():
    model, x = frozen_stack(), torch.randn(4, 512, requires_grad=True)
    with forced_eviction():
        expected = torch.autograd.grad(by_autocast(model, x).sum(), x)[0]
    loss, kept = by_autocast(model, x).sum(), model[0].weight.bfloat16()
    loss = loss + 0 * (x.bfloat16() @ kept).sum()
    original = model[0].weight.clone()
    for weight in model.parameters():
        weight.zero_()
    assert torch.equal(torch.autograd.grad(loss, x)[0], expected)
    assert torch.equal(kept, original.bfloat16())

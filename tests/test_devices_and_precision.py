"""The meta device, bfloat16, autocast and the gradient scaler."""

import subprocess
import sys

import pytest
import torch as pytorch
from both import error_of, same_on_both
from harness import forced_eviction

import rushlight

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def network(torch):
    nn = torch.nn
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.LayerNorm(32), nn.Linear(32, 5)
    return nn.Sequential(*layers)


@same_on_both
def test_a_model_trains_on_shapes_alone(torch):
    with torch.device("meta"):
        model, inside = network(torch), (torch.get_default_device(), torch.ones(1, device="cpu").new_ones(1).device)
    out = model(torch.randn(10**9, 3, 4, 4, device="meta"))
    (torch.tensor(2.0) * out).sum().backward()
    made = [out.detach(), model[0].weight.grad, torch.ones(2).to("meta"), out.new_zeros(1), torch.ones_like(out).long()]
    return [repr(each) for each in made], [str(each) for each in (*inside, torch.ones(1).device)], torch.rand(2)


@same_on_both
def test_a_meta_tensor_has_no_data_to_give(torch):
    x = torch.ones(1, device="meta")
    return [
        error_of(each) for each in (x.item, x.numpy, x.cpu, lambda: x + torch.ones(1), lambda: torch.ones(1).copy_(x))
    ]


@same_on_both
def test_promotion_among_all_dtypes(torch):
    names = "bool uint8 int8 int64 float16 bfloat16 float32 float64 complex64 complex128"
    kinds = [getattr(torch, name) for name in names.split()]
    limits = [
        getattr(torch.finfo(torch.bfloat16), name) for name in ("bits", "eps", "min", "max", "tiny", "resolution")
    ]
    return [str(torch.promote_types(a, b)) for a in kinds for b in kinds], [each.is_signed for each in kinds], limits


def test_importing_rushlight_leaves_the_slow_libraries_alone():
    script = "import sys, rushlight; rushlight.ones(2).sum(), rushlight.uint16; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "numpy" in loaded and not {"ml_dtypes", "rich", "torch"} & set(loaded)


def step(torch, narrow):
    torch.manual_seed(0)
    model, x = network(torch), torch.randn(6, 3, 4, 4)
    if not narrow:
        model, x = model.to(torch.bfloat16), x.bfloat16()
    with torch.autocast("cpu", dtype=narrow, enabled=narrow is not None):
        out = model(x)
        loss = torch.nn.functional.cross_entropy(out, torch.arange(6) % 5)
    loss.backward()
    return out, loss, model[0].weight.grad, model[5].weight.grad


@pytest.mark.parametrize("narrow", ["bfloat16", "float16", None])
def test_narrow_dtypes_follow_pytorch_with_or_without_eviction(narrow):
    ours, theirs = (step(torch, narrow and getattr(torch, narrow)) for torch in (rushlight, pytorch))
    with forced_eviction():
        evicted = step(rushlight, narrow and getattr(rushlight, narrow))
    for a, b, c in zip(ours, theirs, evicted, strict=True):
        assert str(a.dtype) == str(b.dtype) and rushlight.equal(a, c)
        assert (pytorch.tensor(a.float().tolist()) - b).abs().max() <= 0.03 * b.abs().max()


@same_on_both
def test_autocast_widens_losses_and_linear_algebra(torch):
    functional, points = torch.nn.functional, torch.randn(30, 4) + 10
    with torch.autocast("cpu"):
        narrow = torch.eye(4) @ (torch.eye(4) / 2)
        wide = [functional.binary_cross_entropy(narrow, torch.ones(4, 4)), functional.mse_loss(narrow, narrow * 2)]
        wide += [torch.linalg.inv(narrow), torch.fft.rfft(narrow).real, narrow.prod(), points[0].dot(points[1])]
        return wide, torch.cdist(points, points + 1).round(decimals=1), str(torch.nn.PReLU()(narrow).dtype)


@same_on_both
def test_the_scaler_skips_an_overflow_and_grows_again(torch):
    weight = torch.ones(2, requires_grad=True)
    optimizer, scaler = (
        torch.optim.SGD([weight], lr=0.1),
        torch.amp.GradScaler(torch.device("cpu"), 4.0, growth_interval=2),
    )
    seen = []
    for gain in 1, float("inf"), 1, 1, 1:
        optimizer.zero_grad()
        scaler.scale((weight * gain).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        seen.append((weight.clone(), scaler.get_scale()))
    return seen, scaler.state_dict(), torch.amp.GradScaler("cuda").is_enabled()

"""The convolution and pooling layers against PyTorch, and the memory that their operations hold."""

import gc

import pytest
from both import error_of, same_on_both
from harness import threads

import rushlight
from rushlight.nn import functional as F

MIB = 1 << 20
IMAGES, SEQUENCES = (2, 4, 9, 8), (2, 4, 11)
LAYERS = [
    ("Conv2d", (4, 6, 3), IMAGES),
    ("Conv2d", (4, 6, (3, 2), 2, 1, 2, 2, False), IMAGES),
    ("Conv1d", (4, 6, 3, 1, "same"), SEQUENCES),
    ("ConvTranspose2d", (4, 6, 3, 2, 1, 1, 2, True, 2), IMAGES),
    ("ConvTranspose1d", (4, 6, 2, 2), SEQUENCES),
    ("MaxPool2d", (2,), IMAGES),
    ("MaxPool2d", (3, 2, 1, 2, False, True), IMAGES),
    ("MaxPool1d", (3, 2, 1, 1, True), SEQUENCES),
    ("AvgPool2d", (3, 2, 1, True, False), IMAGES),
    ("AvgPool2d", (2, None, 0, False, True, 3), IMAGES),
    ("AvgPool1d", (4, None, 2, True, False), SEQUENCES),
    ("AdaptiveAvgPool2d", ((2, None),), IMAGES),
    ("AdaptiveAvgPool1d", (3,), SEQUENCES),
]


@pytest.mark.parametrize(("name", "settings", "shape"), LAYERS)
@same_on_both
def test_layers(torch, name, settings, shape):
    layer = getattr(torch.nn, name)(*settings)
    attributes = sorted((key, value) for key, value in vars(layer).items() if not key.startswith("_"))
    result = layer(torch.randn(shape, requires_grad=True))
    node = type((result[0] if isinstance(result, tuple) else result).grad_fn).__name__
    return repr(layer), attributes, layer.state_dict(), result, node


@same_on_both
def test_output_size_picks_the_output_padding(torch):
    layer, x = torch.nn.ConvTranspose2d(4, 6, 3, stride=2), torch.randn(1, 4, 5, 5)
    results = [layer(x, (12, 11)), layer(x, (1, 6, 11, 12)), layer(x[0], (6, 12, 12))]
    return results, [error_of(layer, x, size) for size in [(13, 12), (10, 11), (6, 12, 12)]]


@same_on_both
def test_bad_settings_are_refused(torch):
    nn = torch.nn
    settings = [{"groups": 0}, {"groups": 3}, {"groups": 4}, {"padding": "full"}, {"padding_mode": "mirror"}]
    return (
        [error_of(nn.Conv2d, 4, 6, 3, **each) for each in [*settings, {"padding": "same", "stride": 2}]],
        error_of(nn.ConvTranspose2d, 4, 6, 3, padding_mode="reflect"),
    )


def test_a_window_that_finds_only_padding_has_no_gradient():
    x = rushlight.ones(1, 2, 2, requires_grad=True)
    pooled = F.max_pool2d(x, 2, 1, padding=1, dilation=3)
    pooled.backward()
    assert pooled.item() == -rushlight.inf
    assert not x.grad.any()


def allocated():
    gc.collect()
    return rushlight.memory.stats().allocated


def test_max_pooling_saves_one_byte_for_each_result():
    x = rushlight.ones(4, 16, 256, 256, requires_grad=True)
    before = allocated()
    total = F.max_pool2d(x * 2, 2).sum()
    assert allocated() - before == pytest.approx(x.numel() / 4, rel=0.01)
    total.backward()


@pytest.mark.parametrize(
    ("images", "filters"), [((4, 16, 256, 256), (16, 16, 3, 3)), ((2, 768, 4, 4), (768, 768, 3, 3))]
)
def test_convolution_copies_neither_its_input_nor_its_weight(images, filters):
    x, weight = (rushlight.ones(shape, requires_grad=True) for shape in (images, filters))
    gradients_and_result = 4 * (2 * x.numel() + weight.numel())
    with threads(2), rushlight.memory.budget(allocated() + gradients_and_result + 8 * MIB):
        result = F.conv2d(x, weight, padding=1)
        result.backward(x.detach())
    assert weight.grad[0, 0, 1, 1].item() == x[:, 0].numel()

"""Layers against PyTorch's: signatures, attributes, descriptions, first weights, results, gradients and errors."""

import importlib
import inspect

import pytest
import torch as pytorch
from both import error_of, same_on_both

import rushlight
from rushlight.nn import functional as F

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SEQUENCE, IMAGE, VOLUME = (2, 4, 7), (2, 4, 6, 6), (2, 4, 5, 4, 6)
SHAPES = {1: SEQUENCE, 2: IMAGE, 3: VOLUME}


def case(name, *args, on=(IMAGE,), **kwargs):
    """`on` lists the inputs: a tuple is the shape of a random one, and a list holds the elements."""
    return pytest.param(name, args, kwargs, on, id=name)


def in_each_rank(stem, *args, **kwargs):
    return [case(f"{stem}{dims}d", *args, on=(shape,), **kwargs) for dims, shape in SHAPES.items()]


PAIR, SIGNS = ((3, 4), (3, 4)), [1.0, -1.0, 1.0]
CASES = [
    *(case(name) for name in ["ELU", "SELU", "Mish", "ReLU6", "GLU", "LogSigmoid", "Softsign", "Softmax2d"]),
    *(case(name, inplace=True) for name in ["CELU", "Hardswish", "Hardsigmoid", "Hardtanh", "ReLU6", "LeakyReLU"]),
    *(case(name, 0.3) for name in ["Hardshrink", "Softshrink", "AlphaDropout", "FeatureAlphaDropout"]),
    case("Tanhshrink"),
    case("Softmin", 1),
    case("Threshold", 0.1, 3, inplace=True),
    case("PReLU", 4, 0.1),
    case("Upsample", scale_factor=2),
    case("Upsample", (3, 8), mode="area"),
    case("UpsamplingNearest2d", 9),
    case("UpsamplingBilinear2d", scale_factor=(1.5, 2)),
    case("PixelShuffle", 2),
    case("PixelUnshuffle", 3),
    case("ChannelShuffle", 2),
    case("Unfold", 3, padding=1),
    case("Fold", (2, 8), 2, on=(SEQUENCE,)),
    case("LocalResponseNorm", 2, 0.5),
    case("SyncBatchNorm", 4),
    case("Bilinear", 4, 4, 2, on=PAIR),
    case("CosineSimilarity", 0, on=PAIR),
    case("Conv2d", 4, 2, (2, 3), padding="same", dilation=(1, 2), padding_mode="circular"),
    case("FractionalMaxPool2d", 2, output_ratio=0.5),
    case("FractionalMaxPool3d", 2, output_size=2, return_indices=True, on=(VOLUME,)),
    case("MaxUnpool1d", 2, on=((1, 3), [[1, 2, 5]])),
    case("Embedding", 5, 3, max_norm=1.0, scale_grad_by_freq=True, on=([[1, 1], [4, 0]],)),
    case("EmbeddingBag", 5, 3, on=([1, 2, 4, 0], [0, 1, 1])),
    case("EmbeddingBag", 5, 3, mode="max", padding_idx=1, include_last_offset=True, on=([1, 2, 4, 0], [0, 1, 4])),
    *(each for stem in ("Reflection", "Replication", "Circular", "Zero") for each in in_each_rank(f"{stem}Pad", 2)),
    case("ReflectionPad2d", (3, -4, -1, 2)),
    *in_each_rank("ConstantPad", 1, 0.5),
    *in_each_rank("Dropout", 0.4),
    *in_each_rank("Conv", 4, 2, 3, padding=1, padding_mode="reflect"),
    *in_each_rank("ConvTranspose", 4, 2, 3, 2, 1, 1, groups=2),
    *in_each_rank("InstanceNorm", 4),
    *in_each_rank("InstanceNorm", 4, affine=True, track_running_stats=True),
    *in_each_rank("MaxPool", 3, 2, 1, return_indices=True, ceil_mode=True),
    *in_each_rank("AvgPool", 3, 2, 1, ceil_mode=True),
    *in_each_rank("LPPool", 2, 2),
    *in_each_rank("AdaptiveAvgPool", 3),
    *in_each_rank("AdaptiveMaxPool", 4, return_indices=True),
    case("HuberLoss", "sum", 0.5, on=PAIR),
    case("KLDivLoss", reduction="batchmean", log_target=True, on=PAIR),
    case("PoissonNLLLoss", size_average=False, on=PAIR),
    case("GaussianNLLLoss", full=True, on=(*PAIR, [0.5, 1.0, 0.0])),
    case("SoftMarginLoss", reduce=False, on=((3,), SIGNS)),
    case("HingeEmbeddingLoss", 0.5, on=((3,), SIGNS)),
    case("MarginRankingLoss", 0.5, on=((3,), (3,), SIGNS)),
    case("CosineEmbeddingLoss", -0.5, on=(*PAIR, SIGNS)),
    case("MultiMarginLoss", 2, 0.5, on=((3, 4), [0, 3, 1])),
    case("MultiLabelMarginLoss", on=((2, 3), [[2, -1, 0], [0, 1, -1]])),
    case("MultiLabelSoftMarginLoss", on=PAIR),
    case("TripletMarginWithDistanceLoss", swap=True, on=(*PAIR, (3, 4))),
    case("CTCLoss", on=((5, 1, 3), [[1, 2]], [5], [2])),
]


@pytest.mark.parametrize(("name", "args", "kwargs", "on"), CASES)
@same_on_both
def test_layer(torch, name, args, kwargs, on):
    kind = getattr(torch.nn, name)
    layer = kind(*args, **kwargs)
    inputs = [torch.randn(each).requires_grad_() if isinstance(each, tuple) else torch.tensor(each) for each in on]
    result = layer(*(each.clone() for each in inputs))
    values = result[0] if isinstance(result, tuple) else result
    leaves = [each for each in (*inputs, *layer.parameters()) if each.requires_grad]
    gradients = torch.autograd.grad(values, leaves, torch.rand(values.shape) / 8)
    attributes = {key: value for key, value in sorted(vars(layer).items()) if not key.startswith("_")}
    home = importlib.import_module(f"{torch.__name__}.nn.modules.{getattr(pytorch.nn, name).__module__.split('.')[-1]}")
    return repr(layer), attributes, dict(layer.state_dict()), result, gradients, getattr(home, name) is kind


def parameters_of(function):
    return [(each.name, each.default, each.kind) for each in inspect.signature(function).parameters.values()]


def test_functions_have_the_signatures_of_pytorch():
    names = [name for name in vars(F) if inspect.isfunction(getattr(pytorch.nn.functional, name, None))]
    named = [name for name in names if "args" not in inspect.signature(getattr(pytorch.nn.functional, name)).parameters]
    assert len(named) > 60
    for name in named:
        theirs = parameters_of(getattr(pytorch.nn.functional, name))
        assert parameters_of(getattr(F, name))[: len(theirs)] == theirs, name


@same_on_both
def test_errors_have_the_types_of_pytorch(torch):
    nn, F, x, labels = torch.nn, torch.nn.functional, torch.ones(IMAGE), torch.tensor([0, 1])
    calls = [
        (F.pad, x, (6, 0, 0, 0), "reflect"),
        (F.pad, x, (7, 0, 0, 0), "circular"),
        (F.pad, x, (1, 1), "replicate"),
        (F.pad, x, (1, 1, 1, 1), "reflect", 2.0),
        (F.pixel_shuffle, x, 3),
        (F.glu, x[:, :3], 1),
        (F.prelu, x, torch.ones(3)),
        (F.dropout2d, x, 1.5),
        (F.instance_norm, x[:, :, :1, :1]),
        (F.max_unpool2d, x, torch.full(IMAGE, 144), 2),
        (F.grid_sample, x, torch.ones(2, 3, 3, 3)),
        (F.affine_grid, torch.ones(2, 3, 3), IMAGE),
        (F.huber_loss, x, x, "mean", 0.0),
        (F.gaussian_nll_loss, x, x, -x),
        (F.multi_margin_loss, torch.ones(2, 1), labels),
        (F.embedding_bag, labels, torch.ones(2, 2)),
        (F.embedding_bag, labels, torch.ones(2, 2), torch.tensor([0, 3])),
        (nn.InstanceNorm2d(3, affine=True), x),
        (nn.ConvTranspose2d, 1, 1, 1, 1, 0, 0, 1, True, 1, "reflect"),
    ]
    return [error_of(*call) for call in calls]


def test_a_list_is_not_taken_for_a_tensor():
    x, labels, numbers = rushlight.ones(3, 2), rushlight.tensor([0, 1, 0]), [1.0, 1.0]
    calls = [
        (F.cross_entropy, x, labels, numbers),
        (F.cross_entropy, x, x, numbers),
        (F.nll_loss, x, labels, numbers),
        (F.binary_cross_entropy, x, x, numbers),
        (F.binary_cross_entropy_with_logits, x, x, None, None, None, "mean", numbers),
        (F.mse_loss, x, x, None, None, "mean", numbers),
        (F.batch_norm, x, numbers, numbers),
        (F.group_norm, x, 1, numbers),
        (F.layer_norm, x, (2,), numbers),
        (F.rms_norm, x, (2,), numbers),
    ]
    assert [error_of(*call) for call in calls] == ["TypeError"] * len(calls)


@pytest.mark.parametrize("hard", [False, True])
@same_on_both
def test_gumbel_softmax(torch, hard):
    x = torch.randn(3, 4, requires_grad=True)
    drawn = torch.nn.functional.gumbel_softmax(x, 2.0, hard)
    return drawn, torch.autograd.grad(drawn[:, 0].sum(), x)


@same_on_both
def test_instance_norm_evaluates_with_its_running_statistics(torch):
    layer, x = torch.nn.InstanceNorm1d(4, track_running_stats=True), torch.randn(SEQUENCE)
    layer(x)
    return layer.eval()(x[0])


@same_on_both
def test_converted_batch_norms_share_their_tensors(torch):
    model = torch.nn.Sequential(torch.nn.BatchNorm2d(4, momentum=0.3)).eval()
    weight = model[0].weight
    converted = torch.nn.SyncBatchNorm.convert_sync_batchnorm(model)
    return repr(converted), converted[0].weight is weight, converted(torch.randn(IMAGE))


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_bytes_are_resized_to_within_one_level(mode):
    image = pytorch.randint(256, (1, 3, 17, 12), dtype=pytorch.uint8, generator=pytorch.Generator().manual_seed(0))
    how = {"size": (7, 20), "mode": mode, "antialias": mode != "nearest"}
    ours = F.interpolate(rushlight.tensor(image.numpy()), **how)
    assert ours.dtype is rushlight.uint8
    assert abs(ours.numpy().astype(int) - pytorch.nn.functional.interpolate(image, **how).numpy()).max() <= 1


def test_random_slopes_lie_between_their_bounds():
    layer, x = rushlight.nn.RReLU(0.1, 0.3), rushlight.tensor([2.0] + [-1.0] * 200, requires_grad=True)
    result = layer(x)
    (slopes,) = rushlight.autograd.grad(result.sum(), x)
    assert result.tolist() == (x * slopes).tolist() and slopes[0] == 1
    assert 0.1 <= slopes[1:].min() < 0.12 and 0.28 < slopes[1:].max() <= 0.3
    assert layer.eval()(x)[1].item() == pytest.approx(-0.2)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("Linear", (3,)),
        ("Conv2d", (6, 3, 1, 0, 1, 2)),
        ("ConvTranspose2d", (3, 2)),
        ("BatchNorm2d", ()),
        ("InstanceNorm2d", ()),
    ],
)
@same_on_both
def test_lazy_layers_take_their_size_from_an_input_or_a_state(torch, name, args):
    layer, loaded = (getattr(torch.nn, f"Lazy{name}")(*args) for _ in range(2))
    before, weight, x = repr(layer), layer.weight, torch.randn(IMAGE)
    result = layer(x)
    loaded.load_state_dict(layer.state_dict())
    loaded.num_features = 4  # PyTorch leaves it at 0, which its instance normalisation then rejects.
    return before, repr(layer), layer.weight is weight, result, loaded(x), dict(loaded.state_dict())


@same_on_both
def test_adaptive_softmax(torch):
    layer, x = torch.nn.AdaptiveLogSoftmaxWithLoss(16, 9, [2, 5], 2.0), torch.randn(5, 16)
    output, loss = layer(x, torch.tensor([0, 8, 3, 1, 5]))
    gradients = torch.autograd.grad(loss, list(layer.parameters()))
    errors = error_of(layer, x[:1], torch.tensor([9])), error_of(torch.nn.AdaptiveLogSoftmaxWithLoss, 4, 9, [5, 2])
    return repr(layer), output, gradients, layer.log_prob(x), layer.predict(x * 9), errors

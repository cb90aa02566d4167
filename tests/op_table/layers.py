"""The rectifier's relatives, resampling, patches, volumes and CTC. PyTorch's own samples cover the compositions."""

from unittest import mock

from op_table.rows import Row, exactly, floats, raises, sample

WIDE = floats(5, 13, low=-8, high=8)
KINKS = exactly([-3.0, -1.0, 0.0, 1.0, 3.0, 6.0])
IMAGE, VOLUME = floats(2, 3, 7, 6), floats(2, 2, 5, 4, 6)
LABELS = exactly([[1, 1, 2], [3, 2, 0], [1, 0, 0]])


def activate_in_place(torch, name, x):
    return getattr(torch.nn.functional, name)(x * 1, inplace=True)


def relu_through_masks(torch, x):
    """The first result is replaced by a mask when the second is made, however small it is."""
    with mock.patch("rushlight.ops.relu_masks.LEAST_ELEMENTS", 1):
        return x.relu() * 2 + (x - 1).relu()


def ctc_of_logits(torch, x, targets, *args, **kwargs):
    """PyTorch misreads concatenated targets that have a stride."""
    return torch.nn.functional.ctc_loss(x.log_softmax(-1), targets.contiguous(), *args, **kwargs)


def interpolate_channels_last(torch, x, **kwargs):
    return torch.nn.functional.interpolate(x.contiguous(memory_format=torch.channels_last), **kwargs)


ROWS = [
    Row(relu_through_masks, [sample(WIDE), sample(KINKS)]),
    Row("nn.functional.hardtanh", [sample(WIDE, -2, 0.5), sample(KINKS)], [raises("greater", sample(WIDE, 1, 0))]),
    Row("nn.functional.elu", [sample(WIDE, 0.7), sample(KINKS)]),
    Row("nn.functional.hardsigmoid", [sample(WIDE), sample(KINKS)], skip={"second": "PyTorch has none"}),
    Row("nn.functional.hardswish", [sample(WIDE), sample(KINKS)]),
    Row("nn.functional.mish", [sample(WIDE), sample(exactly([-200.0, 200.0]))]),
    Row(
        activate_in_place,
        [sample(name, WIDE) for name in ("relu6", "selu", "celu", "hardswish", "mish")],
    ),
    Row(
        "nn.functional.interpolate",
        [
            sample(floats(2, 8, 64, 64), scale_factor=2),
            sample(floats(2, 3, 9), scale_factor=0.7, mode="nearest-exact"),
            sample(IMAGE, (4, 13), mode="bilinear", align_corners=True),
            sample(IMAGE, scale_factor=(1.7, 0.6), mode="bicubic"),
            sample(IMAGE, (3, 9), mode="bicubic", antialias=True),
            sample(VOLUME, 3, mode="trilinear"),
            sample(floats(3, 5, 21, 19), (42, 38), mode="bilinear"),  # Strips that overlap, along both dimensions.
            sample(floats(1, 17, 1500), scale_factor=2, mode="linear"),  # Too long to be staged, or kept.
        ],
        [
            raises("one of size", sample(IMAGE)),
            raises("align_corners", sample(IMAGE, 3, align_corners=True)),
            raises("'linear' for shape", sample(IMAGE, 3, mode="linear")),
            raises("greater than 0", sample(IMAGE, scale_factor=0.01)),
        ],
        tolerance=3,
        skip={"nonfinite": "a neighbour whose weight is zero is not read"},
    ),
    Row(
        interpolate_channels_last,
        [sample(IMAGE, scale_factor=2), sample(floats(2, 37, 5, 6), size=(3, 9), mode="bilinear")],
    ),
    Row(
        "nn.functional.unfold",
        [sample(IMAGE, 3), sample(floats(2, 7, 6), (2, 3), (2, 1), (3, 1), (1, 2))],
        [raises("no window", sample(IMAGE, 9))],
    ),
    Row(
        "nn.functional.fold",
        [sample(floats(2, 8, 12), (4, 5), 2), sample(floats(9, 4), 4, 3, padding=1, stride=2)],
        [raises("3 x 4 windows", sample(floats(2, 8, 11), (4, 5), 2))],
    ),
    Row("nn.functional.conv3d", [sample(VOLUME, floats(4, 1, 2, 3, 2), floats(4), (1, 2, 1), 1, (2, 1, 1), 2)]),
    Row(
        ctc_of_logits,
        [
            sample(floats(6, 3, 4), LABELS, (6, 5, 2), (3, 2, 0)),
            sample(floats(6, 3, 4), LABELS, (3, 6, 0), (3, 2, 1), reduction="none", zero_infinity=True),
            sample(floats(5, 2, 4), exactly([0, 1, 1]), (5, 4), (1, 2), blank=3, reduction="sum"),
        ],
        [
            raises("input_lengths", sample(floats(6, 3, 4), LABELS, (7, 5, 2), (3, 2, 1))),
            raises("target_lengths", sample(floats(6, 3, 4), LABELS, (6, 5, 2), (4, 2, 1))),
        ],
        tolerance=3,
        skip={"second": "PyTorch has none", "nonfinite": "paths that cannot end are not pruned"},
    ),
]

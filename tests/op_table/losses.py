"""Losses, and the distances that they use."""

from op_table.rows import Row, exactly, floats, ints, raises, sample

REDUCTIONS = ("none", "mean", "sum")


def classes(*shape, **keywords):
    """Logits of this shape, and class indices for them."""
    return sample(floats(*shape), ints(*shape[:1], *shape[2:], high=shape[1]), **keywords)


def weights(*shape):
    return floats(*shape, low=0.5, high=2, grad=False)


def chances(*shape):
    return floats(*shape, low=0.05, high=0.95)


def transposed_cross_entropy(torch, logits, target):
    """As sequence models call it: on a slice, with the classes last in memory."""
    return torch.nn.functional.cross_entropy(logits[:, 1:].transpose(1, 2), target, label_smoothing=0.1)


CLASS_INDICES = [
    *(classes(9, 5, reduction=reduction) for reduction in REDUCTIONS),
    *(classes(9, 5, weight=weights(5), ignore_index=2, reduction=reduction) for reduction in REDUCTIONS),
    *(classes(2, 3, 5, 7, weight=weights(3), ignore_index=0, reduction=reduction) for reduction in REDUCTIONS),
    classes(700, 83),
    classes(3, 9001),
    classes(3, 4, 4099, reduction="sum"),
    classes(4, 1, 3),
    sample(floats(5), exactly(3), reduction="none"),
    sample(floats(5, grad=False), exactly([3])),
    sample(floats(3, 4), exactly([1, 0, 3], "uint8")),
    sample(floats(3, 4), exactly([1, -100, 3])),
    sample(floats(2, 4), exactly([-100, -100]), reduction="sum"),
    sample(floats(3, 4, dtype="float16"), ints(3, high=4)),
]
CLASS_INDEX_ERRORS = [
    raises("Target 4 is out of bounds", sample(floats(2, 4), exactly([0, 4]))),
    raises("Target -1 is out of bounds", sample(floats(1, 4, 2), exactly([[0, -1]]))),
    raises("Target 0 is out of bounds", sample(floats(1, 0), exactly([0]))),
    raises(r"batch_size \(3\) to match target batch_size \(2\)", sample(floats(3, 4), ints(2, high=4))),
    raises(r"must have shape \(3,\)", sample(floats(3, 4), ints(3, 1, high=4))),
    raises(r"must have shape \(3, 2\)", sample(floats(3, 4, 2), ints(3, 3, high=4))),
    raises("Long or Byte", sample(floats(3, 4), ints(3, high=4, dtype="int32"))),
    raises("all 4 classes", classes(3, 4, weight=weights(3))),
    raises("same dtype", classes(3, 4, weight=floats(4, dtype="float64", grad=False))),
    raises("average is not a valid", classes(3, 4, reduction="average")),
]
PAIRS = [sample(floats(4, 5), floats(4, 5), reduction=reduction) for reduction in REDUCTIONS]
WEIGHTED_PAIRS = [sample(floats(4, 5), floats(4, 5), weight=weights(4, 5), reduction=each) for each in REDUCTIONS]

ROWS = [
    Row(
        "nn.functional.cross_entropy",
        [
            *CLASS_INDICES,
            classes(9, 21, label_smoothing=0.2),
            classes(9, 21, weight=weights(21), ignore_index=2, label_smoothing=0.2, reduction="none"),
            classes(2, 5, 19, weight=weights(5), ignore_index=2, label_smoothing=0.2),
            sample(floats(3, 20, low=9990, high=10000), ints(3, high=20)),
        ],
        [*CLASS_INDEX_ERRORS, raises("1.5", classes(3, 4, label_smoothing=1.5))],
    ),
    Row(transposed_cross_entropy, [sample(floats(3, 6, 37), ints(3, 5, high=37))]),
    Row(
        "nn.functional.cross_entropy",
        [
            *(sample(floats(4, 5), chances(4, 5), reduction=reduction) for reduction in REDUCTIONS),
            sample(floats(2, 5, 3), chances(2, 5, 3), weights(5), label_smoothing=0.2),
            sample(floats(5), chances(5), weights(5), reduction="none"),
        ],
        [
            raises("class probabilities", sample(floats(3, 4), ints(3, 4))),
            raises("ignore_index", sample(floats(3, 4), chances(3, 4), ignore_index=1)),
        ],
        name="cross_entropy_of_probabilities",
    ),
    Row("nn.functional.nll_loss", CLASS_INDICES, CLASS_INDEX_ERRORS),
    Row(
        "nn.functional.mse_loss",
        [*PAIRS, *WEIGHTED_PAIRS],
        [raises("int64", sample(ints(3), ints(3))), raises("weight", sample(floats(3), floats(3), weight=floats(1)))],
    ),
    Row("nn.functional.l1_loss", [*PAIRS, *WEIGHTED_PAIRS, sample(exactly([1.0, 2.0]), exactly([1.0, 3.0]))]),
    Row(
        "nn.functional.smooth_l1_loss",
        [*PAIRS, sample(floats(9), floats(9), beta=0.4), sample(floats(9), floats(9), beta=0.0)],
        [raises("negative", sample(floats(3), floats(3), beta=-1.0))],
    ),
    Row(
        "nn.functional.binary_cross_entropy",
        [
            *(sample(chances(4, 5), chances(4, 5), reduction=reduction) for reduction in REDUCTIONS),
            sample(chances(4, 5), chances(4, 5), weights(5)),
        ],
        [
            raises("input should be between 0 and 1", sample(exactly([1.5]), chances(1))),
            raises("target should be between 0 and 1", sample(chances(1), exactly([-0.5]))),
            raises("target size", sample(chances(3), chances(3, 1))),
            raises("same dtype", sample(chances(3), ints(3, high=2))),
        ],
    ),
    Row(
        "nn.functional.binary_cross_entropy_with_logits",
        [
            *(sample(floats(4, 5), chances(4, 5), reduction=reduction) for reduction in REDUCTIONS),
            sample(floats(4, 5), chances(4, 5), weights(4, 1), pos_weight=weights(5)),
            sample(exactly([-200.0, -30.0, 0.0, 30.0, 200.0]), chances(5), reduction="none"),
        ],
        [raises("target size", sample(floats(3), chances(2))), raises("int64", sample(floats(3), ints(3, high=2)))],
    ),
    Row(
        "nn.functional.pairwise_distance",
        [sample(floats(4, 5), floats(4, 5)), sample(floats(4, 5), floats(5), 1.0, 0.1, True)],
    ),
    Row(
        "nn.functional.triplet_margin_loss",
        [
            sample(floats(9, 5), floats(9, 5), floats(9, 5)),
            sample(floats(9, 5), floats(9, 5), floats(9, 5), 0.3, 3, swap=True, reduction="none"),
        ],
        [
            raises("margin", sample(floats(2, 5), floats(2, 5), floats(2, 5), 0.0)),
            raises("2, 2 and 1", sample(floats(2, 5), floats(2, 5), floats(5))),
        ],
    ),
    Row(
        "nn.functional.normalize",
        [sample(floats(4, 5)), sample(floats(4, 5, 2), 1.0, -1), sample(floats(4, 5), eps=100.0)],
    ),
]

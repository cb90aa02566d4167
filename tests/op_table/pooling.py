"""Max pooling and average pooling."""

from math import inf, nan

from op_table.rows import Row, bools, exactly, floats, ints, raises, sample

IMAGE = floats(2, 3, 9, 8)
LARGE = floats(3, 5, 70, 83)  # Several blocks in a plane, and several tasks.
LONG = floats(2, 2, 2300)  # Several blocks in a row.
DEEP = floats(2, 70, 7, 6)  # Several bands.
BANDED = floats(1, 18, 13, 170)  # Several tiles of bands each way, and a short last band.
HALF = floats(2, 3, 6, 6, dtype="float16")


def pool_channels_last(torch, name, x, *args):
    return getattr(torch.nn.functional, name)(x.contiguous(memory_format=torch.channels_last), *args)


def pool_then_sum(torch, name, x, *args):
    """The gradient arrives as a broadcast view."""
    return getattr(torch.nn.functional, name)(x, *args).sum((0, 2, 3))


def max_pool_squared(torch, x):
    """Through its own gradient, so that the table's second derivative is a third."""
    x = x if x.requires_grad else x.requires_grad_()
    return torch.autograd.grad(torch.nn.functional.max_pool2d(x, 3, 2).pow(4).sum(), x, create_graph=True)


KINDS = [("max_pool2d", DEEP, 3, 2, 1), ("avg_pool2d", DEEP, 3, 2, 1), ("adaptive_avg_pool2d", DEEP, (3, 4))]

ROWS = [
    Row(
        "nn.functional.max_pool2d",
        [
            sample(IMAGE, 2),
            sample(LARGE, 3, 2, 1, return_indices=True),
            sample(LARGE, (2, 3), (1, 3), (1, 0), (2, 3), ceil_mode=True, return_indices=True),
            sample(floats(3, 9, 8), [3], [], 1, ceil_mode=True),
            sample(DEEP, 3, 1, 1, 2, return_indices=True),
            sample(BANDED, 3, 2, 1, return_indices=True),
            sample(BANDED, (2, 4), (5, 1), (0, 2), (1, 3), ceil_mode=True, return_indices=True),
            # Places of two bytes, and of more.
            sample(floats(1, 2, 20, 40), (17, 18), 2, return_indices=True),
            sample(floats(1, 1, 3, 4), 183, 1, 91, return_indices=True),
            # The first of equals wins, the last NaN, and among -inf the first that is not padding.
            sample(exactly([[[1.0, 2, nan, 0, -inf], [2, 2, nan, nan, -inf]]]), 2, ceil_mode=True, return_indices=True),
            sample(exactly([[[-inf] * 3] * 3] * 9), 3, 1, 1, return_indices=True),
            sample(exactly([[[-inf, -inf, 1, 1, nan, nan]] * 3] * 16), 3, 1, 1, return_indices=True),
            sample(ints(2, 3, 6, 6, low=-3, high=3, dtype="int32"), 3, 1, 1, return_indices=True),
            sample(HALF, 2),
        ],
        errors=[
            raises(r"3D \(unbatched\) or 4D input", sample(floats(4, 4), 2)),
            raises("only the batch may be empty", sample(floats(2, 0, 4, 4), 2)),
            raises(r"window of \(10, 10\) does not fit", sample(IMAGE, 10)),
            raises("at most half", sample(IMAGE, 3, padding=2)),
            raises("kernel_size must be at least 1", sample(IMAGE, 0)),
            raises("dilation must be at least 1", sample(IMAGE, 2, dilation=0)),
            raises(r"below 2\*\*31", sample(IMAGE, 2, 2**40)),
            raises("each of 2 dimensions", sample(IMAGE, (2, 2, 2))),
            raises("must be an int", sample(IMAGE, 2.0)),
            raises("torch.bool", sample(bools(1, 2, 2), 2)),
        ],
    ),
    Row(
        "nn.functional.max_pool1d",
        [sample(LONG, 3, 2, 1, return_indices=True), sample(floats(3, 20), 2, 3, 1, 4, True), sample(LONG, 2300)],
        errors=[raises(r"2D \(unbatched\) or 3D input", sample(IMAGE, 2))],
    ),
    Row(
        "nn.functional.avg_pool2d",
        [
            sample(IMAGE, 2),
            sample(LARGE, 3, 2, 1),
            sample(IMAGE, (3, 4), (2, 3), (1, 2), ceil_mode=True),
            sample(floats(3, 9, 8), 3, 2, 1, ceil_mode=True, count_include_pad=False),
            sample(BANDED, (4, 3), (2, 1), (2, 1), ceil_mode=True),
            sample(DEEP, (2, 3), (3, 2), 1, ceil_mode=True, count_include_pad=False),
            sample(DEEP, 2, 4, divisor_override=5),
            sample(IMAGE, 2, 3, divisor_override=-3),
            sample(ints(2, 3, 6, 6, low=-9), 3, 2, 1),
            sample(HALF, 3),
        ],
        errors=[
            raises("divisor_override", sample(IMAGE, 2, divisor_override=0)),
            raises("does not fit", sample(IMAGE, 9)),
            raises("torch.int32", sample(ints(1, 2, 2, dtype="int32"), 2)),
        ],
    ),
    Row("nn.functional.avg_pool1d", [sample(LONG, 3, 2, 1), sample(floats(3, 20), 4, 3, 2, True, False)]),
    Row(
        "nn.functional.adaptive_avg_pool2d",
        [
            sample(IMAGE, 1),
            sample(LARGE, (7, 9)),
            sample(floats(3, 4, 5), (9, 7)),
            sample(IMAGE, (None, 3)),
            sample(floats(2, 3, 4, 4, grad=False), 0),
        ],
        errors=[
            raises("at least 0", sample(IMAGE, -1)),
            raises("one int or 2 of them", sample(IMAGE, (2,))),
            raises("must not be empty", sample(floats(2, 3, 0, 4), 2)),
            raises("torch.int64", sample(ints(1, 4, 4), 2)),
        ],
    ),
    Row(
        "nn.functional.adaptive_avg_pool1d", [sample(LONG, 1100), sample(floats(3, 20), 1), sample(floats(3, 5), (8,))]
    ),
    Row(pool_channels_last, [sample(*kind) for kind in KINDS]),
    Row(pool_then_sum, [sample(*kind) for kind in KINDS]),
    Row(max_pool_squared, [sample(IMAGE)]),
]

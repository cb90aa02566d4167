"""Convolutions and their transposes."""

from op_table.rows import Row, bools, floats, ints, raises, sample

IMAGE = floats(2, 4, 9, 8)
FILTERS = floats(6, 4, 3, 3)
SPREADERS = floats(4, 5, 3, 3)


def steady(*shape):
    """A weight that stays finite: whether infinity times padding gives NaN depends on the kernel, in PyTorch too."""
    weight = floats(*shape)
    weight.free = False
    return weight


def conv_channels_last(torch, x, weight, transposed=False, **options):
    convolve = torch.conv_transpose2d if transposed else torch.conv2d
    return convolve(x.contiguous(memory_format=torch.channels_last), weight, **options)


def conv_then_sum(torch, x, weight, bias):
    """The gradient arrives as a broadcast view."""
    return torch.conv2d(x, weight, bias, stride=2, padding=1).sum((0, 2, 3))


ROWS = [
    Row(
        "nn.functional.conv2d",
        [
            sample(IMAGE, steady(6, 4, 3, 3), steady(6)),
            sample(IMAGE, steady(6, 2, 3, 2), None, (2, 1), (1, 2), (1, 3), 2),
            sample(floats(4, 9, 8), steady(6, 4, 2, 4), padding="same", dilation=(3, 1)),
            sample(IMAGE, steady(6, 4, 3, 3), padding="valid", stride=[3]),
            sample(floats(2, 3, 37, 41), steady(20, 3, 7, 7), stride=2, padding=3),
            # Taps so sparse that each has its own run in the patch, and some that find only padding.
            sample(floats(3, 9, 15, 14), steady(7, 9, 1, 1), stride=2),
            sample(floats(1, 2, 5, 6), steady(3, 2, 3, 3), padding=9, dilation=9),
            # Several tiles in each direction; several blocks of channels, units and slices.
            sample(floats(1, 2, 21, 290), steady(5, 2, 3, 3), steady(5), padding=1),
            sample(floats(7, 70, 7, 7), steady(139, 70, 3, 3), steady(139), padding=1),
            # Groups across the lanes: depthwise, and with a few channels each.
            sample(floats(2, 19, 12, 21), steady(19, 1, 3, 3), steady(19), padding=1, groups=19),
            sample(floats(2, 27, 9, 9), steady(18, 3, 3, 3), steady(18), stride=2, groups=9),
            # One tap, as a product: by planes, and with a single pixel by rows.
            sample(floats(2, 9, 11, 13), steady(20, 9, 1, 1), steady(20)),
            sample(floats(3, 9, 1, 1), steady(20, 9, 1, 1), steady(20)),
            sample(ints(2, 4, 6, 6), ints(3, 4, 3, 3), ints(3), padding=1),
        ],
        errors=[
            raises(r"3D \(unbatched\) or 4D input", sample(floats(4, 4), FILTERS)),
            raises("4D weight", sample(IMAGE, floats(6, 4, 3))),
            raises("not empty", sample(IMAGE, floats(0, 4, 3, 3))),
            raises("4 channels, but got 3", sample(floats(2, 3, 9, 8), FILTERS)),
            raises("may be empty", sample(floats(2, 4, 0, 8), FILTERS, padding=2)),
            raises(r"covers \(11, 11\)", sample(IMAGE, FILTERS, dilation=5)),
            raises(r"bias of shape \(6,\)", sample(IMAGE, FILTERS, floats(1))),
            raises("groups=4", sample(IMAGE, floats(6, 1, 3, 3), groups=4)),
            raises("groups=0", sample(IMAGE, FILTERS, groups=0)),
            raises("stride must be at least 1", sample(IMAGE, FILTERS, stride=0)),
            raises("padding must be at least 0", sample(IMAGE, FILTERS, padding=(1, -1))),
            raises("each of 2 dimensions", sample(IMAGE, FILTERS, dilation=(1, 1, 1))),
            raises("must be an int", sample(IMAGE, FILTERS, stride=1.5)),
            raises("'full'", sample(IMAGE, FILTERS, padding="full")),
            raises("strided", sample(IMAGE, FILTERS, padding="same", stride=2)),
            raises("same dtype", sample(IMAGE, floats(6, 4, 3, 3, dtype="float64"))),
            raises("torch.bool", sample(bools(1, 1, 2, 2), bools(1, 1, 1, 1))),
            raises("NoneType", sample(IMAGE, None)),
        ],
    ),
    Row(
        "conv2d",
        [
            # Depthwise: several tiles and units, a short last band, strides and dilation.
            sample(floats(1, 17, 9, 200), steady(17, 1, 7, 3), steady(17), padding=3, groups=17),
            sample(floats(2, 130, 7, 6), steady(130, 1, 5, 3), None, (2, 1), (5, 1), (1, 2), 130),
            # Winograd's in float32: cut squares, short bands, and padding that is none or more than the taps need.
            sample(floats(2, 24, 13, 19), steady(45, 24, 3, 3), steady(45), padding=(0, 3)),
        ],
        name="conv2d_in_bands",
        skip={"second": "it runs the same three kernels, and PyTorch's takes seconds"},
    ),
    Row(
        "nn.functional.conv1d",
        [
            sample(floats(2, 4, 1300), steady(6, 4, 5), steady(6), padding=2),
            sample(floats(4, 20), steady(6, 2, 3), None, 2, 3, 2, 2),
            sample(floats(2, 18, 1500), steady(18, 1, 4), steady(18), padding=3, groups=18),
            sample(floats(2, 10, 33), steady(10, 1, 4), padding="same", groups=10),
            sample(floats(2, 3, 700), steady(4, 3, 2), dilation=600),
            # A weight of more than one round.
            sample(floats(1, 450, 10), steady(340, 450, 9)),
        ],
        errors=[raises("2D .* or 3D input", sample(IMAGE, floats(6, 4, 3)))],
    ),
    Row(
        "nn.functional.conv_transpose2d",
        [
            sample(IMAGE, steady(4, 5, 3, 3), steady(5)),
            sample(floats(2, 20, 17, 40), steady(20, 9, 2, 2), steady(9), stride=2),
            sample(floats(4, 9, 8), steady(4, 3, 4, 3), steady(6), (2, 3), (1, 2), (1, 2), 2, (1, 2)),
            # Phases that no tap reaches, and an output padding that the stride alone would not allow.
            sample(IMAGE, steady(4, 5, 1, 2), steady(5), stride=(2, 4), dilation=2),
            sample(IMAGE, steady(4, 5, 3, 3), output_padding=2, dilation=3),
            sample(floats(2, 11, 6, 9), steady(11, 1, 4, 4), steady(11), stride=2, padding=1, groups=11),
            sample(floats(2, 20, 6, 9), steady(20, 1, 4, 1), steady(20), (2, 3), (1, 0), (0, 2), 20),
            sample(floats(2, 32, 14, 15), steady(32, 30, 3, 3), steady(30), padding=(0, 2)),
            # More phases than the tuned kernel takes.
            sample(floats(1, 2, 2, 2), steady(2, 2, 2, 2), stride=33),
        ],
        errors=[
            raises("smaller than either stride or dilation", sample(IMAGE, SPREADERS, output_padding=1)),
            raises("4 channels, but got 5", sample(floats(2, 5, 3, 3), SPREADERS)),
            raises(r"size \(-1, -2\)", sample(IMAGE, SPREADERS, padding=6)),
            raises("must be an int", sample(IMAGE, SPREADERS, padding="same")),
        ],
    ),
    Row(
        "nn.functional.conv_transpose1d",
        [
            sample(floats(2, 4, 700), steady(4, 5, 8), steady(5), stride=4, padding=2),
            sample(floats(4, 7), steady(4, 3, 3), None, 2, 1, 1, 2, 3),
        ],
    ),
    Row(
        "conv3d",
        [
            sample(floats(2, 3, 5, 13, 20), steady(10, 3, 3, 3, 3), steady(10), padding=1),
            sample(floats(2, 4, 11, 5, 6), steady(6, 2, 2, 1, 3), None, (3, 1, 2), (4, 0, 1), (7, 1, 1), 2),
            sample(floats(1, 13, 4, 5, 6), steady(13, 1, 3, 3, 2), steady(13), padding=1, groups=13),
            sample(floats(2, 32, 3, 8, 12), steady(30, 32, 2, 3, 3), steady(30), padding=(2, 1, 1)),  # Winograd's.
            sample(floats(2, 5, 4, 6, 7), steady(9, 5, 1, 1, 1), steady(9)),
        ],
    ),
    Row(
        "conv_transpose3d",
        [
            sample(floats(2, 9, 7, 6, 9), steady(9, 5, 2, 2, 2), steady(5), stride=2),
            sample(floats(2, 4, 3, 4, 5), steady(4, 3, 4, 3, 1), None, (3, 2, 1), (2, 1, 0), (1, 0, 0), 2, (2, 1, 1)),
        ],
    ),
    Row(
        conv_channels_last,
        [
            sample(floats(2, 18, 5, 7), steady(11, 18, 1, 1), bias=steady(11)),
            sample(floats(2, 18, 5, 7), steady(18, 11, 1, 1), transposed=True, bias=steady(11)),
            sample(floats(2, 18, 9, 20), steady(21, 18, 3, 3), padding=1),
            sample(floats(2, 40, 12, 20), steady(32, 40, 3, 3), padding=1),
            sample(floats(2, 18, 9, 20), steady(18, 1, 3, 3), stride=2, groups=18),
            sample(floats(2, 18, 5, 9), steady(18, 10, 2, 2), transposed=True, stride=2),
        ],
    ),
    Row(
        "conv2d",
        [sample(floats(2, 4, 6, 6, dtype="float16"), floats(3, 4, 3, 3, dtype="float16"))],
        name="conv2d_in_float16",
        tolerance=8,  # The second gradient passes through the sine of a rounded sum.
    ),
    Row(conv_then_sum, [sample(floats(3, 5, 20, 20), steady(17, 5, 3, 3), steady(17))]),
]

"""Layer, RMS, group and batch normalisation."""

import dataclasses

from op_table.rows import Row, floats, ints, raises, sample


def parameter(*shape, **keywords):
    """It stays finite and whole when the checks empty the input or put NaN in it."""
    return dataclasses.replace(floats(*shape, **keywords), free=False)


def half(*shape):
    return floats(*shape, dtype="float16")


def batch_norm(torch, x, *arguments, channels_last=False, **keywords):
    """Also returns the running statistics, which training moves."""
    if channels_last:
        x = x.contiguous(memory_format=torch.channels_last if x.ndim == 4 else torch.channels_last_3d)
    result = torch.nn.functional.batch_norm(x, *arguments, **keywords)
    return [result, *(each for each in arguments[:2] if each is not None)]


def running(channels, dtype=None):
    return parameter(channels, dtype=dtype, grad=False), parameter(channels, low=0.5, high=2, dtype=dtype, grad=False)


def batch(*shape, **keywords):
    return sample(floats(*shape), *running(shape[1]), parameter(shape[1]), parameter(shape[1]), **keywords)


def batches(training):
    return [
        batch(7, 3, training=training),
        batch(300, 133, training=training, momentum=0.3),
        batch(9, 530, training=training),
        batch(5, 1, training=training),
        batch(4, 3, 21, training=training, eps=0.1),
        batch(6, 5, 1, 1, training=training),
        batch(2, 9, 50, 47, training=training),
        batch(2, 3, 2, 4, 5, training=training),
        batch(3, 19, 30, 31, training=training, channels_last=True),
        batch(2, 3, 2, 4, 5, training=training, channels_last=True),
        sample(floats(4, 3, 5), *running(3), training=training),
        sample(floats(4, 3, 5, grad=False), *running(3), parameter(3), training=training),
        sample(half(4, 3, 5), *running(3, "float32"), parameter(3, dtype="float32"), training=training),
    ]


ROWS = [
    Row(
        "nn.functional.layer_norm",
        [
            sample(floats(3, 5), (5,)),
            sample(floats(6), (6,), parameter(6), parameter(6)),
            sample(floats(2, 3, 4, 5), [4, 5], parameter(4, 5), parameter(4, 5), 0.1),
            sample(floats(900, 75), (75,), parameter(75), parameter(75)),
            sample(floats(3, 4500), (4500,), parameter(4500)),
            sample(floats(3, 16), (16,), None, parameter(16, grad=False)),
            sample(floats(3, 0), (0,)),
            sample(half(3, 9), (9,), half(9), half(9)),
        ],
        [
            raises(r"\(3,\) for input of shape \(3, 5\)", sample(floats(3, 5), (3,))),
            raises("one or more", sample(floats(3, 5), ())),
            raises("tuple of ints", sample(floats(3, 5), 5)),
            raises(r"weight must have shape \(5,\), not \(4,\)", sample(floats(3, 5), (5,), parameter(4))),
            raises("mixed dtype", sample(floats(3, 5), (5,), floats(5, dtype="float64"))),
            raises("int64", sample(ints(3, 5), (5,))),
        ],
    ),
    Row(
        "nn.functional.rms_norm",
        [
            sample(floats(3, 5), (5,)),
            sample(floats(2, 3, 4), (3, 4), floats(3, 4), 0.1),
            sample(floats(900, 75), (75,), parameter(75)),
            sample(half(3, 9), (9,), floats(9, dtype="float32")),
        ],
        [
            raises("normalized_shape", sample(floats(3, 5), (3,))),
            raises("at least 2 dimensions", sample(floats(3), (3, 4))),
        ],
    ),
    Row(
        "nn.functional.group_norm",
        [
            sample(floats(3, 8), 2),
            sample(floats(2, 6, 5, 7), 3, parameter(6), parameter(6), 0.1),
            sample(floats(2, 4, 9), 4, parameter(4)),
            sample(floats(3, 12, 31, 33), 4, parameter(12), parameter(12)),  # Several tasks.
            sample(floats(2, 4, 9), 1, None, floats(4, grad=False)),
        ],
        [
            raises("into 3 groups", sample(floats(3, 4, 5), 3)),
            raises("dimension 1", sample(floats(4), 2)),
            raises("weight must have shape", sample(floats(3, 4), 2, floats(3))),
            raises("more than 1 value", sample(floats(1, 4), 4)),
        ],
    ),
    Row(
        batch_norm,
        [*batches(training=True), sample(floats(4, 3, 5), None, None, training=True)],
        [
            raises("more than 1 value", batch(1, 4, training=True)),
            raises("eps must be positive", batch(3, 4, training=True, eps=0.0)),
            raises("both be None", sample(floats(3, 4), running(4)[0], None, training=True)),
            raises(r"running_mean must have shape \(4,\)", sample(floats(3, 4), *running(3), training=True)),
            raises("float64", sample(floats(3, 4), *running(4, "float64"), training=True)),
        ],
    ),
    Row(
        batch_norm,
        batches(training=False),
        [
            raises("evaluation mode", sample(floats(3, 4), None, None)),
            raises(r"running_mean must have shape \(4,\)", sample(floats(3, 4), *running(3))),
            raises("dimension 1", sample(floats(4), *running(4))),
        ],
        name="batch_norm_eval",
        tolerance=2,
    ),
]

"""Softmax and its logarithm."""

import math

from op_table.rows import Named, Row, exactly, floats, ints, raises, sample

SAMPLES = [
    sample(floats(3, 5), -1),
    sample(floats(3, 5), 0),
    sample(floats(), 0),
    sample(floats(2, 0), 1),
    sample(floats(4, 1, 3), 1),
    sample(floats(700, 57), 1),
    sample(floats(3, 9001), 1),
    sample(floats(5, 150, 67), 1),
    sample(floats(2, 3, 4, dtype="float16"), 2),
    sample(floats(3, 20, low=9990, high=10000), 1),
    sample(exactly([[0.5, -math.inf, 2.0]]), 1),
    sample(floats(3, 5), dim=1, dtype=Named("float64")),
    sample(ints(3, 5), dim=1, dtype=Named("float32")),
]
ERRORS = [raises("but got 2", sample(floats(3, 5), 2)), raises("int64", sample(ints(3), 0))]


def subnormal_probability(torch, x):
    """Comes to a number near 1, so that a probability flushed to zero would show."""
    return x.softmax(-1)[:, 1].detach() * 1e30 * 1e10


ROWS = [
    Row(subnormal_probability, [sample(exactly([[0.0, -92.0, -math.inf]], grad=False))]),
    Row("softmax", SAMPLES, [*ERRORS, raises("NoneType", sample(floats(3), None))]),
    Row("log_softmax", SAMPLES, ERRORS),
    Row("nn.functional.softmax", [sample(floats(3, 5), 1), sample(floats(3, 5), dim=0, dtype=Named("float64"))]),
    Row("nn.functional.log_softmax", [sample(floats(3, 5), 1)]),
]

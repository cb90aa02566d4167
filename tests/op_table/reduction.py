"""Reductions and cumulative sums."""

from math import inf

from op_table.rows import Named, Row, bools, exactly, floats, ints, raises, sample

CUBE = floats(3, 5, 19)
SCALAR = floats()
INTS = ints(3, 5, low=-3, high=4, dtype="int32")
MASK = bools(3, 5)
TIES = exactly([[1.0, 3.0, 3.0], [-2.0, -2.0, 0.0]])
EMPTY = floats(0, 3)

ONE_DIM = [sample(CUBE), sample(CUBE, 0), sample(CUBE, 1, True), sample(CUBE, -1), sample(SCALAR), sample(SCALAR, 0)]
MANY_DIMS = [*ONE_DIM, sample(CUBE, (2, 0)), sample(CUBE, axis=[0, 1], keepdims=True), sample(CUBE, ())]
# Along rows and down columns; in one part and in several; with short rows, tails and several strips.
LARGE = [
    sample(floats(70001)),
    sample(floats(2001, 67), 0),
    sample(floats(3, 40001), 1),
    sample(floats(19, 5003), 0),
    sample(floats(9001, 3), 1),
    sample(floats(20001, 3), 0),
    sample(floats(9, 5, 61, 67), (0, 2, 3)),
    sample(floats(5, 301, 70), 1),
]
TIES_ACROSS_BLOCKS = [sample(ints(3, 20001)), sample(ints(3, 20001), 0), sample(ints(3, 20001), 1)]
BAD_DIMS = [raises("got 3", sample(CUBE, 3)), raises("multiple times", sample(CUBE, (0, -3)))]
NO_ELEMENTS = [raises("dim to be specified", sample(EMPTY)), raises("dim 0.*non-zero", sample(EMPTY, 0))]


def reduce_expanded(torch, x):
    wide = x.expand(40, 19, 30)
    return wide.sum(), wide.sum(0), wide.sum(1), wide.mean((0, 2))


ROWS = [
    Row(
        "sum",
        [
            *MANY_DIMS,
            *LARGE,
            sample(INTS, 0),
            sample(MASK),
            sample(CUBE, 1, dtype=Named("float64")),
            sample(INTS, dtype=Named("int8")),
            sample(floats(3000, dtype="float16", grad=False)),
        ],
        BAD_DIMS,
    ),
    Row("mean", [*MANY_DIMS, *LARGE[:2], sample(INTS, dtype=Named("float32"))], [raises("int32", sample(INTS))]),
    Row("count_nonzero", [sample(INTS), sample(MASK, 0), sample(TIES, (0, 1)), TIES_ACROSS_BLOCKS[2]]),
    Row("aminmax", [sample(INTS), sample(floats(3, 5, grad=False), dim=1, keepdim=True)]),
    Row(reduce_expanded, [sample(floats(19, 1))]),
    Row(
        "prod",
        [sample(floats(3, 5)), *ONE_DIM[1:], sample(INTS, 1), sample(exactly([[0, 2.0, 3], [0, 0, 5], [1, 2, 3]]), 1)],
    ),
    Row(
        "cumsum",
        [
            sample(CUBE, 0),
            sample(CUBE, -1),
            sample(SCALAR, 0),
            sample(MASK, 1),
            sample(floats(300, 400), 0),
            sample(floats(2, 20001), 1),
            sample(INTS, 0, dtype=Named("float32")),
        ],
        BAD_DIMS[:1],
    ),
    *(
        Row(
            name,
            [
                *MANY_DIMS[:4],
                *MANY_DIMS[6:8],
                *LARGE[:2],
                sample(CUBE, False),
                sample(CUBE, 1, False, True),
                sample(CUBE, 2, correction=2.5),
            ],
            [raises("int32", sample(INTS)), raises("both", sample(CUBE, 0, True, correction=1))],
        )
        for name in ("var", "std")
    ),
    Row(
        "norm",
        [
            *(sample(CUBE, p, dim) for p in ("fro", 1, 2, 3, 0, inf, -inf) for dim in (None, 1)),
            *(sample(floats(3, 5, low=0.5, high=2), p, -1, True) for p in (0.5, -1.5)),
            *(sample(TIES, p, 1) for p in (1, 3, inf)),
            sample(floats(2001, 67), dim=0),
            sample(floats(2001, 67), 1.5),
            sample(CUBE, 2, dtype=Named("float64")),
        ],
        [raises("int32", sample(INTS)), raises("empty", sample(EMPTY, inf))],
    ),
    *(
        Row(name, [sample(exactly([0.0, 0.0]))], name=f"{name} of zeros", skip={"second": "it is undefined there"})
        for name in ("norm", "std")
    ),
    Row("logsumexp", [*MANY_DIMS[1:4], *MANY_DIMS[5:8], LARGE[1], sample(INTS, 0), sample(exactly([1e3, -inf]), 0)]),
    *(
        Row(
            name,
            [
                sample(MASK),
                sample(MASK, 0),
                sample(MASK, ()),
                sample(INTS, 1, True),
                sample(TIES, (0, 1)),
                sample(ints(4, 2, high=3, dtype="uint8"), 1),
            ],
        )
        for name in ("any", "all")
    ),
    *(
        Row(name, [*MANY_DIMS, *LARGE, sample(TIES, 1), sample(INTS, 0), sample(MASK, 0)], [*BAD_DIMS, *NO_ELEMENTS])
        for name in ("amax", "amin")
    ),
    *(
        Row(
            name,
            [*ONE_DIM, *LARGE[:2], sample(TIES), sample(TIES, 1), sample(MASK, 0), sample(CUBE, floats(19))],
            [*NO_ELEMENTS, raises("tuple", sample(CUBE, (0, 1))), raises("mixture", sample(CUBE, keepdim=True))],
        )
        for name in ("max", "min")
    ),
    *(
        Row(
            name,
            [*ONE_DIM, *LARGE[:5], sample(TIES, 1), sample(CUBE, keepdim=True), sample(INTS), *TIES_ACROSS_BLOCKS],
            [*NO_ELEMENTS, raises("bool", sample(MASK))],
        )
        for name in ("argmax", "argmin")
    ),
]

"""Cumulative products and extremes, differences, integrals, and statistics that are composed from reductions."""

from math import nan

from op_table.rows import Named, Row, bools, exactly, floats, ints, raises, sample

X = floats(3, 7)
INTS = ints(3, 7, low=-3, high=4)
ZEROS = exactly([[0, 2.0, 3, 4, 5], [1, 0, 3, 0, 5], [1, 2, 3, 4, 0]])
GAPS = exactly([[1.0, nan, 3.0], [nan, 2.0, 2.0]])
ALONG = [sample(X, 0), sample(X, -1), sample(floats(), 0), sample(floats(3, 1), 1)]
LONG = floats(2, 17001, low=0.99, high=1.01, grad=False)


def scan_in_place(torch, x):
    return x.cumsum_(0).cumprod_(1), x


ROWS = [
    Row("cumprod", [*ALONG, sample(ZEROS, 1), sample(INTS, 1), sample(LONG, 1), sample(X, 0, dtype=Named("float64"))]),
    Row("logcumsumexp", [*ALONG, sample(LONG, 1)], [raises("int64", sample(INTS, 0))]),
    *(Row(name, [*ALONG, sample(GAPS, 1), sample(ints(2, 17001, high=9000), 1)]) for name in ("cummax", "cummin")),
    Row(scan_in_place, [sample(X)]),
    Row(
        "diff",
        [sample(X), sample(X, 2, 0, floats(1, 7), floats(2, 7)), sample(X, 9), sample(X, 0), sample(bools(7))],
        [raises("one-dimensional", sample(floats())), raises("-1", sample(X, -1))],
        skip={"strides": "PyTorch's depend on its order of evaluation"},
    ),
    *(
        Row(
            name,
            [sample(X), sample(ZEROS, dx=0.5, dim=0), sample(X, floats(7))],
            [raises("not 3", sample(X, floats(3)))],
        )
        for name in ("trapezoid", "cumulative_trapezoid")
    ),
    *(Row(name, [sample(GAPS), sample(GAPS, 0, True)]) for name in ("nansum", "nanmean")),
    *(Row(name, [sample(X, False), sample(X, 1, correction=2, keepdim=True)]) for name in ("var_mean", "std_mean")),
    Row("dist", [sample(X, floats(7), 3)]),
    Row("renorm", [sample(X, 2, 1, 1.5)], [raises("2 dimensions", sample(floats(3), 2, 0, 1))]),
    Row(
        "cov",
        [sample(X), sample(X, correction=0, fweights=ints(7, low=1), aweights=floats(7, low=1, high=2))],
        [raises("negative", sample(X, fweights=ints(7, low=-9, high=0))), raises("7", sample(X, fweights=ints(2)))],
    ),
    Row("corrcoef", [sample(floats(3, 7, grad=False))]),
]

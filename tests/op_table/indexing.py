"""Subscripts, gathering, scattering and sorting."""

import numpy as np

from op_table.rows import Row, bools, exactly, floats, ints, raises, sample

CUBE = floats(3, 4, 5)
LARGE = floats(400, 300)
ALL = slice(None)
DISTINCT = exactly([[2, 0, 1, 0], [0, 1, 2, 2]])


def assign(torch, x, key, value):
    x[key] = value
    return x


def add_at(torch, x, key, value):
    x[key] += value
    return x


KEYS = [
    1,
    (-1, 2, 0),
    (ALL, slice(1, None, 2)),
    (None, ..., slice(-2, 99), None),
    ...,
    slice(2, 1),
    [2, 0],
    np.array([2, 0]),
    exactly(1),
    True,
    (ALL, exactly([[3], [-4]]), exactly([0, 4, 2])),
    (exactly([0, 2]), ALL, [1, 3]),
    (1, ALL, exactly([1, 3], "int32")),
    bools(3),
    bools(3, 4, 5),
    (..., bools(4, 5)),
    [],
]

ROWS = [
    Row(
        "Tensor.__getitem__",
        [
            *(sample(CUBE, key) for key in KEYS),
            sample(CUBE, ints(2, 6, low=-3, high=3)),
            sample(LARGE, bools(400, 300)),
        ],
        [
            raises("index 4 .* dimension 1 with size 4", sample(CUBE, (0, 4))),
            raises("index -6 .* size 5", sample(CUBE, (ALL, 0, [0, -6]))),
            raises("dimension 3", sample(CUBE, (0, 0, 0, 0))),
            raises("-1", sample(CUBE, slice(None, None, -1))),
            raises(r"\[2\].*\[3, 4, 5\]", sample(CUBE, bools(2))),
            raises(r"\[2\], \[3\]", sample(CUBE, ([0, 1], [0, 1, 2]))),
            raises("float32", sample(CUBE, floats(2))),
            raises("1.5", sample(CUBE, 1.5)),
            raises("item", sample(floats(), 0)),
            raises("size 0", sample(floats(0, 2), [0])),
        ],
        skip={"strides": "PyTorch orders the result of indexing by arrays after its input; ours is contiguous"},
    ),
    Row(
        assign,
        [
            *(sample(CUBE, key, value) for key in KEYS for value in (2.5, floats())),
            sample(CUBE, (ALL, 1), floats(1, 3, 5)),
            sample(CUBE, [2, 0], floats(4, 1)),
            sample(floats(3, 4, grad=False), 1, floats(4)),
        ],
        [
            raises("index 3 .* size 3", sample(CUBE, [0, 3], 1.0)),
            raises(r"\[3\].*\[2, 4, 5\]", sample(CUBE, [0, 1], floats(3))),
            raises("list", sample(CUBE, (0, 0), [1, 2, 3, 4, 5])),
        ],
    ),
    Row(add_at, [sample(CUBE, (ALL, slice(1, 3)), floats(5)), sample(CUBE, [2, 0], floats(2, 4, 5))]),
    Row(
        "index_select",
        [sample(CUBE, 1, ints(6, high=4)), sample(LARGE, 0, ints(500, high=400)), sample(floats(), 0, exactly(0))],
        [
            raises("index 3 .* size 3", sample(floats(3, 2), 0, exactly([3]))),
            raises("vector", sample(CUBE, 0, ints(1, 1))),
        ],
    ),
    Row(
        "Tensor.index_add_",
        [
            sample(CUBE, 2, ints(7, high=5), floats(3, 4, 7), alpha=0.5),
            sample(LARGE, 0, ints(500, high=400), floats(500, 300)),
        ],
        [raises(r"\(3, 4, 6\)", sample(CUBE, 2, ints(7, high=5), floats(3, 4, 6)))],
    ),
    Row(
        "nn.functional.embedding",
        [sample(ints(3, 4, high=5), floats(5, 6)), sample(ints(9, high=3), floats(3, 2), padding_idx=-1)],
        [
            raises("index -1 .* size 5", sample(exactly([-1]), floats(5, 6))),
            raises("float", sample(floats(2), floats(5, 6))),
        ],
    ),
    Row(
        "gather",
        [sample(CUBE, 1, ints(2, 6, 5, high=4)), sample(LARGE, -1, ints(400, 300, high=300))],
        [
            raises("index 4 .* size 4", sample(floats(4), 0, exactly([4]))),
            raises(r"\(4, 1, 1\)", sample(CUBE, 1, ints(4, 1, 1))),
        ],
    ),
    Row(
        "scatter",
        [sample(floats(3, 5), 0, DISTINCT, floats(2, 4)), sample(floats(3, 5), 0, DISTINCT, 1.5)],
        [raises("index 2 .* size 2", sample(floats(2, 5), 0, DISTINCT, 1.5))],
    ),
    Row("Tensor.scatter_add_", [sample(LARGE, 1, ints(400, 300, high=300), LARGE)]),
    Row("nn.functional.one_hot", [sample(ints(2, 3)), sample(ints(4), 12)], [raises("5", sample(exactly([5]), 3))]),
    Row("nonzero", [sample(ints(3, 4, high=2)), sample(bools(300, 400), as_tuple=True), sample(exactly(2))]),
    Row("masked_select", [sample(CUBE, bools(4, 1))]),
    Row(
        "sort",
        [sample(CUBE, dim=1, stable=True), sample(ints(40, 900), descending=True, stable=True), sample(floats())],
    ),
    Row("argsort", [sample(bools(9), stable=True)]),
    Row(
        "topk",
        [sample(CUBE, 2), sample(CUBE, 1, 0, largest=False)],
        [raises("k is 6", sample(CUBE, 6))],
        skip={"nonfinite": "ties come in no defined order"},
    ),
]

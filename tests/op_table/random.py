"""Random operations. Each check seeds both frameworks alike; test_random.py compares their bits."""

from op_table.rows import Named, Row, exactly, floats, ints, raises, sample

TARGETS = [floats(), floats(3, 5), floats(16), floats(7, 9), floats(301, 500), floats(5, 7, dtype="float16")]
CHANCES = floats(40, 50, low=0, high=1)
OWN_MASKS = {"pytorch": "the masks are not PyTorch's; test_dropout.py tests what they must satisfy"}

ROWS = [
    Row(
        "Tensor.uniform_",
        [*(sample(target) for target in TARGETS), sample(floats(50), -2, 3.5), sample(floats(5), **{"from": 0.5})],
        [
            raises("from=2.0 > to=1.0", sample(floats(3), 2, 1)),
            raises("out of bounds", sample(floats(3), -3e38, 3e38)),
            raises("int64", sample(ints(3))),
            raises("'a'", sample(floats(3), a=1)),
        ],
    ),
    Row(
        "Tensor.normal_",
        [*(sample(target) for target in TARGETS), sample(floats(50), 1, 0.5), sample(floats(5), std=3)],
        [raises("std -1", sample(floats(3), 0, -1)), raises("int64", sample(ints(3)))],
    ),
    Row("Tensor.exponential_", [sample(target, 2.5) for target in TARGETS], [raises("=0", sample(floats(3), 0))]),
    Row(
        "Tensor.random_",
        [
            *(sample(target) for target in TARGETS),
            *(sample(ints(9, dtype=dtype)) for dtype in ("bool", "uint8", "int8", "int16", "int32", "int64")),
            sample(ints(9), -(2**63), None),
            sample(ints(9, dtype="int8"), -5, None),
            sample(floats(9), 7),
            sample(floats(9), to=7, **{"from": -3}),
        ],
        [raises("from=3 >= to=3", sample(ints(3), 3, 3)), raises("uint8", sample(ints(3, dtype="uint8"), 300))],
    ),
    Row(
        "Tensor.bernoulli_",
        [*(sample(target, 0.3) for target in TARGETS), sample(ints(9)), sample(floats(9, 2), exactly([0.2, 0.9]))],
        [raises("p=2", sample(floats(3), 2)), raises("broadcast", sample(floats(3), floats(2, 3, low=0, high=1)))],
    ),
    Row(
        "bernoulli",
        [sample(CHANCES), sample(floats(9, grad=False), 0.7)],
        [raises("from 0.5 to 2", sample(exactly([0.5, 2.0]))), raises("int64", sample(ints(3, high=2)))],
    ),
    Row("rand", [sample(3, 4), sample((20,), dtype=Named("float64")), sample(size=()), sample(2, requires_grad=True)]),
    Row("randn", [sample(3, 4), sample((20,), dtype=Named("float64")), sample(0)], [raises("size", sample())]),
    Row("rand_like", [sample(floats(3, 7)), sample(ints(4), dtype=Named("float64"))]),
    Row("randn_like", [sample(floats(3, 7))]),
    Row(
        "randint",
        [
            sample(10, (200, 300)),
            sample(-5, 5, [9], dtype=Named("float32")),
            *(sample(high, (9,)) for high in (2**28 - 1, 2**28, 2**62 + 1)),
            sample(low=2, high=9, size=(3,)),
            sample(2, high=9, size=(3,)),
        ],
        [raises("size", sample(3, 2)), raises("float", sample(3.0, (2,))), raises("to=0", sample(0, (2,)))],
    ),
    Row("randint_like", [sample(floats(3, 7), 5), sample(ints(4), -3, 3)]),
    Row(
        "randperm",
        [sample(0), sample(1), sample(20000), sample(9, dtype=Named("float32")), sample(99, dtype=Named("uint8"))],
        [raises("-1", sample(-1)), raises("n = 300", sample(300, dtype=Named("uint8")))],
    ),
    Row(
        "normal",
        [sample(1, 2, (5, 7)), sample(floats(5, 7)), sample(3.0, CHANCES), sample(floats(50), CHANCES)],
        [raises("size", sample(1.0, 2.0)), raises("found -1", sample(floats(1), exactly([-1.0])))],
    ),
    Row(
        "multinomial",
        [
            sample(CHANCES, 1),
            sample(CHANCES, 7),
            sample(CHANCES, 1, True),
            sample(CHANCES, 70, replacement=True),
            sample(exactly([0.0, 3.0, 0.0, 1.0]), 50, True),
        ],
        [
            raises("51 of 50", sample(CHANCES, 51)),
            raises("got 0", sample(CHANCES, 0)),
            raises("1 or 2 dim", sample(floats(2, 2, 2), 1)),
            raises("element < 0", sample(exactly([1.0, -1.0]), 1)),
            raises("sum of probabilities", sample(exactly([[1.0, 1.0], [0.0, 0.0]]), 1)),
        ],
    ),
    Row(
        "nn.functional.dropout",
        [
            *(sample(target, 0.3) for target in TARGETS),
            sample(floats(3, 70, 5), inplace=True),
            sample(floats(9), 1.0),
        ],
        [raises("1.5", sample(floats(3), 1.5)), raises("int64", sample(ints(3)))],
        skip=OWN_MASKS,
    ),
]

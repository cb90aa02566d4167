"""Views, copies, joining and rearranging."""

from op_table.rows import Named, Row, bools, exactly, floats, ints, raises, sample

CUBE = floats(2, 3, 4)
LARGE = floats(300, 400)

ROWS = [
    Row(
        "Tensor.view",
        [sample(CUBE, 6, 4), sample(CUBE, (-1,)), sample(CUBE, 2, 1, 3, 2, 2), sample(floats(), 1, 1)],
        [
            raises(r"\[5, 5\].*size 24", sample(CUBE, 5, 5)),
            raises("only one dimension", sample(CUBE, -1, -1)),
            raises("expected ints", sample(CUBE, 2.0, 12)),
        ],
    ),
    Row(lambda torch, x: x.transpose(0, 1).view(3, 2, 2, 2), [sample(CUBE)], name="view of a transpose"),
    Row("reshape", [sample(CUBE, (4, 6)), sample(CUBE, (2, -1)), sample(floats(0, 3), (3, 0)), sample(floats(1), ())]),
    Row(
        "flatten",
        [sample(CUBE), sample(CUBE, 1), sample(CUBE, 0, -2), sample(floats())],
        [raises("2", sample(CUBE, 2, 1))],
    ),
    Row("ravel", [sample(CUBE)]),
    Row("unflatten", [sample(CUBE, -1, (2, -1))], [raises("size 4", sample(CUBE, 2, (3, 2)))]),
    Row("unsqueeze", [sample(CUBE, 0), sample(CUBE, -1), sample(floats(), 0)], [raises("got 4", sample(CUBE, 4))]),
    Row("squeeze", [sample(floats(1, 3, 1)), sample(floats(1, 3, 1), -1), sample(floats(1, 3, 1), (0, 1))]),
    Row(
        "permute",
        [sample(CUBE, (2, 0, -2)), sample(floats(), ())],
        [raises("3 dims", sample(CUBE, (0, 1))), raises("multiple times", sample(CUBE, (0, 1, 1)))],
    ),
    Row("transpose", [sample(CUBE, 0, -1), sample(CUBE, 1, 1)], [raises("got 3", sample(CUBE, 0, 3))]),
    Row("t", [sample(floats(2, 3)), sample(floats(3)), sample(floats())], [raises(r"\(2, 3, 4\)", sample(CUBE))]),
    Row("movedim", [sample(CUBE, 0, -1), sample(CUBE, (0, 1), (2, 0))]),
    Row(
        "Tensor.expand",
        [sample(floats(3, 1), 2, -1, 4), sample(floats(), (2, 2)), sample(floats(1, 3), 0, 3)],
        [raises(r"\(5\).*\(4\)", sample(CUBE, 2, 3, 5)), raises("fewer", sample(CUBE, 3, 4))],
    ),
    Row("broadcast_tensors", [sample(floats(3, 1), floats(2, 1, 4))]),
    Row("Tensor.sum_to_size", [sample(CUBE, 3, 1), sample(CUBE, 4)], [raises(r"\[2\]", sample(CUBE, 2))]),
    Row("select", [sample(CUBE, 1, -1)], [raises("index 3.*size 3", sample(CUBE, 1, 3))]),
    Row(
        "narrow",
        [sample(CUBE, 2, 1, 2), sample(CUBE, -1, -2, 2), sample(CUBE, 1, 3, 0)],
        [raises("length 4", sample(CUBE, 2, 1, 4)), raises("start 5", sample(CUBE, 2, 5, 0))],
    ),
    Row(
        "as_strided",
        [sample(CUBE, (3, 2), (2, 7), 1), sample(CUBE, (4, 4), (1, 1)), sample(CUBE, (2, 3), (0, 2), 5)],
        [raises("24 elements", sample(CUBE, (5, 5), (5, 1))), raises("negative", sample(CUBE, (2,), (-1,)))],
    ),
    Row(lambda torch, x: x.expand(2, 3).as_strided((2,), (1,), 1), [sample(floats(3))], name="as_strided, expanded"),
    Row("diagonal", [sample(CUBE), sample(CUBE, 1, 2, 1), sample(CUBE, -1, 0, 2), sample(CUBE, 9)]),
    Row(
        "split",
        [sample(CUBE, 3, 2), sample(CUBE, [1, 0, 2], 1), sample(CUBE, 9)],
        [raises(r"3.*\[1, 1\]", sample(CUBE, [1, 1], 1)), raises("size 0", sample(CUBE, 0))],
    ),
    Row("chunk", [sample(CUBE, 2, 1), sample(CUBE, 3, -1), sample(CUBE, 5)], [raises("got: 0", sample(CUBE, 0))]),
    Row("unbind", [sample(CUBE), sample(CUBE, -1)]),
    Row(lambda torch, x: (x.unbind(1)[1], x.chunk(2, 2)[0]), [sample(CUBE)], name="some parts unused"),
    Row(
        "cat",
        [
            sample([CUBE, floats(2, 1, 4)], 1),
            sample([LARGE, LARGE, floats(300, 7)], dim=-1),
            sample([CUBE, floats(0)]),
            sample([ints(2), floats(3), bools(1)]),
        ],
        [raises(r"\(2, 3, 4\).*\(2, 3, 5\)", sample([CUBE, floats(2, 3, 5)])), raises("non-empty", sample([]))],
    ),
    Row(
        "stack",
        [sample([CUBE, CUBE], 1), sample([floats(), floats()]), sample([CUBE], -1)],
        [raises(r"\[2\].*\[3\]", sample([floats(2), floats(3)]))],
    ),
    Row("clone", [sample(CUBE), sample(LARGE), sample(floats(2, 3, 4, 5), memory_format=Named("channels_last"))]),
    Row("Tensor.contiguous", [sample(CUBE), sample(LARGE), sample(bools(70, 90)), sample(ints(70, 90))]),
    Row(
        "Tensor.to",
        [
            *(sample(floats(5, 7, low=0, high=99), Named(name)) for name in ("float64", "float16", "int64", "uint8")),
            sample(ints(5, 7), "cpu", Named("float32")),
            sample(bools(5, 7), floats(1, grad=False)),
            sample(exactly([0.0, 0.5, -2.0]), Named("bool")),
            sample(CUBE, copy=True),
        ],
        skip={"nonfinite": "C leaves the cast of NaN to an integer undefined"},
    ),
    Row(
        "Tensor.copy_",
        [
            sample(CUBE, CUBE),
            sample(CUBE, floats(3, 1)),
            sample(CUBE, ints(4)),
            sample(floats(3, grad=False), floats()),
        ],
        [raises(r"\(5,\)", sample(CUBE, floats(5)))],
    ),
    Row(
        "Tensor.fill_",
        [sample(CUBE, -0.5), sample(LARGE, 2), sample(CUBE, floats()), sample(ints(3), 2.5), sample(bools(3), 2)],
        [raises("300", sample(ints(3, dtype="uint8"), 300)), raises(r"\(1,\)", sample(CUBE, floats(1)))],
    ),
    Row("flip", [sample(CUBE, (0, -1)), sample(LARGE, (1,)), sample(floats(), (0,))]),
    Row("tril", [sample(CUBE), sample(CUBE, -1), sample(floats(600, 600), 9)], [raises(r"\(3,\)", sample(floats(3)))]),
    Row("triu", [sample(CUBE, 1), sample(bools(4, 4), -9)]),
    Row("Tensor.triu_", [sample(CUBE, 1)]),
    Row("Tensor.repeat", [sample(floats(2, 3), 2, 1, 2), sample(floats(), 3)], [raises(r"\(2,\)", sample(CUBE, 2))]),
    Row("tile", [sample(CUBE, (2,))]),
    Row("roll", [sample(CUBE, 5), sample(CUBE, (1, -1), (0, 2))], skip={"strides": "PyTorch's follow no rule"}),
    Row(
        "nn.functional.pad",
        [
            sample(CUBE, (1, 2)),
            sample(CUBE, (-1, 2, 0, -1), value=3.0),
            sample(CUBE, (0, 0, 2, 0, 0, 1)),
            sample(CUBE, (0, -1)),
        ],
    ),
    Row(lambda torch, x: torch.empty_like(x).copy_(x), [sample(CUBE)], name="empty_like"),
    Row("zeros", [sample(2, 3), sample(size=(2,), dtype=Named("int32"))], [raises("-1", sample(2, -1))]),
    Row("ones", [sample(()), sample([0, 2])], [raises("overflow", sample(2**40, 2**40))]),
    Row("full", [sample((2,), 3), sample((2,), True), sample((2,), 0.5)]),
    Row("full_like", [sample(CUBE, 2), sample(CUBE, 2, dtype=Named("int8"))]),
    Row("Tensor.new_ones", [sample(ints(2), (3, 2))]),
    Row("eye", [sample(3), sample(2, 4)]),
    Row(
        "arange",
        [sample(5), sample(0), sample(2, 100_000, 3), sample(1, 0, -0.1), sample(4, dtype=Named("float64"))],
        [raises("steps of 0", sample(0, 1, 0)), raises("from 3 to 1", sample(3, 1))],
    ),
    Row("linspace", [sample(0, 1, 7), sample(3, -3, 1), sample(0, 10, 4, dtype=Named("int64"))]),
]

"""Matrix products."""

import math

from op_table.rows import Row, bools, exactly, floats, ints, raises, sample

# Rows, depth and columns.
SIZES = [
    (1, 1, 1),
    (5, 3, 7),
    (13, 0, 9),
    (64, 64, 64),
    (37, 300, 83),  # Several blocks of depth, and ragged tiles.
    (1100, 20, 35),
    (40, 20, 1100),
    (33, 4100, 20),  # The depth is cut into pieces.
    (3000, 1, 70),
    (3000, 70, 1),
    (300, 2100, 3),
    (2, 600, 1003),
    (5, 90, 1300),
    (8, 70, 300),
    (19, 530, 101),  # If both run along the depth, the few rows are what is packed.
]
# Their gradients take each method of the tuned kernel: tiles, pieces of the depth, dots, and streaming.
SHARED_SIZES = [(13, 0, 9), (37, 30, 83), (1100, 20, 35), (3, 20, 260), (7, 260, 20)]
SHARED_SHAPES = [((9,), (9,)), ((4, 9), (9,)), ((9,), (2, 9, 4)), ((2, 4, 9), (9, 3)), ((2, 1, 4, 9), (2, 3, 9, 5))]


def in_each_layout(torch, a, b):
    transposed = a.t().contiguous().t(), b.t().contiguous().t()
    return [torch.mm(left, right) for left in (a, transposed[0]) for right in (b, transposed[1])]


def between_heads(torch, x, heads):
    """Attention's two products, on operands that are split from one tensor."""
    q, k, v = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in x.chunk(3, -1))
    return q @ k.transpose(-2, -1) @ v


def with_batch_inside(torch, x, weight, addend):
    """The matrices of the batch are interleaved, and shorter than the batch is long."""
    x = x.transpose(0, 1)
    return torch.nn.functional.linear(x, weight, addend[0]), torch.baddbmm(addend, x, weight.t().expand(len(x), -1, -1))


def of_broadcast_views(torch, column, row, size):
    return column.expand(-1, size) @ row.expand(size, -1), row.expand(size, -1) @ column.expand(-1, size)


def summed_product(torch, a, b):
    """Its gradient arrives with strides of zero."""
    return (a @ b).sum(), (a @ b).sum(0), (a @ b).mean(1)


def with_shared_operands(torch, a, b):
    """All gradients but the first are added in place, to totals of either layout."""
    a_turned, b_turned = a.t().contiguous().t(), b.t().contiguous().t()
    return [a @ b, a @ b_turned, a_turned @ b, a_turned @ b_turned]


def twice(torch, a, b):
    return a @ b + 2 * (a @ b)


def powers(torch, x):
    y = x.tanh()
    return y @ y @ y + y @ y


def product_into(torch, a, b, out):
    return torch.matmul(a, b, out=out), out


MISMATCH = r"cannot be multiplied \(2x3 and 4x5\)"

ROWS = [
    Row(in_each_layout, [sample(floats(m, k), floats(k, n)) for m, k, n in SIZES]),
    Row(with_shared_operands, [sample(floats(m, k), floats(k, n)) for m, k, n in SHARED_SIZES]),
    Row(twice, [sample(floats(*left), floats(*right)) for left, right in SHARED_SHAPES]),
    Row(powers, [sample(floats(9, 9)), sample(floats(2, 5, 5))]),
    Row(between_heads, [sample(floats(2, 50, 3 * 3 * 20), 3)]),
    Row(with_batch_inside, [sample(floats(3, 40, 20), floats(n, 20), floats(3, n)) for n in (2, 35)]),
    Row("bmm", [sample(floats(1501, 3, 5), floats(1501, 5, 7))], name="many_tiny_products"),
    Row(of_broadcast_views, [sample(floats(40, 1), floats(1, 40), size) for size in (3, 50)]),
    Row(summed_product, [sample(floats(70, 30), floats(30, n)) for n in (1, 50)]),
    Row(product_into, [sample(floats(2, 3, grad=False), floats(3, 4, grad=False), floats(2, 4, grad=False))]),
    Row(
        "mm",
        [
            sample(ints(3, 4), ints(4, 5)),
            sample(ints(3, 40, dtype="uint8"), ints(40, 5, dtype="uint8")),
            sample(floats(9, 40, dtype="float16"), floats(40, 7, dtype="float16")),
        ],
        errors=[
            raises(MISMATCH, sample(floats(2, 3), floats(4, 5))),
            raises("a 2D and a 2D", sample(floats(3), floats(3, 5))),
            raises("same dtype", sample(floats(2, 3), floats(3, 5, dtype="float64"))),
            raises("not implemented", sample(bools(2, 2), bools(2, 2))),
            raises("expected a Tensor, but got int", sample(floats(2, 2), 3)),
        ],
    ),
    Row(
        "matmul",
        [
            sample(floats(*left), floats(*right))
            for left, right in [
                ((30,), (30,)),
                ((30,), (30, 300)),
                ((7, 30), (30,)),
                ((7, 30), (30, 9)),
                ((2, 3, 7, 30), (30,)),
                ((30,), (2, 3, 30, 9)),
                ((2, 3, 7, 30), (30, 9)),
                ((4, 1, 30), (30, 9)),
                ((7, 30), (2, 30, 9)),
                ((2, 1, 7, 30), (3, 30, 9)),
                ((5, 100, 40), (5, 40, 110)),
                ((3, 10, 3000), (3, 3000, 20)),
                ((2, 1, 1, 1, 1, 1, 2, 3, 4), (2, 4, 5)),
            ]
        ],
        errors=[
            raises("at least 1D", sample(floats(), floats(3))),
            raises(r"\(3 and 4\)", sample(floats(3), floats(4))),
            raises("do not broadcast", sample(floats(2, 2, 3), floats(3, 3, 4))),
        ],
    ),
    Row("Tensor.__matmul__", [sample(floats(2, 3), floats(3, 4))]),
    Row("Tensor.__rmatmul__", [sample(floats(3, 4), floats(2, 3))]),
    Row(
        "dot",
        [sample(floats(n), floats(n)) for n in (1, 19, 600_003)] + [sample(ints(5), ints(5))],
        errors=[raises("a 1D and a 1D", sample(floats(2, 2), floats(2)))],
        tolerance=20,  # The long sum cancels to almost nothing.
    ),
    Row("mv", [sample(floats(70, 45), floats(45))], errors=[raises("a 2D and a 1D", sample(floats(2), floats(2)))]),
    Row(
        "bmm",
        [sample(floats(3, 20, 9), floats(3, 9, 33))],
        errors=[raises("batches of the same size", sample(floats(1, 2, 2), floats(2, 2, 2)))],
    ),
    Row(
        "outer",
        [sample(floats(4), floats(19)), sample(floats(4), ints(3))],
        errors=[raises(r"\(2, 1\) and \(3,\)", sample(floats(2, 1), floats(3)))],
    ),
    Row(
        "addmm",
        [
            *(sample(floats(*shape), floats(20, 300), floats(300, 40)) for shape in [(), (40,), (20, 1), (20, 40)]),
            sample(floats(40), floats(20, 9), floats(9, 40), beta=0.5, alpha=-2),
            sample(floats(20, 1), floats(20, 2100), floats(2100, 30), beta=3, alpha=0.25),
            sample(floats(3), floats(2, 0), floats(0, 3), beta=2),
            sample(exactly([math.nan, math.inf]), floats(3, 4), floats(4, 2), beta=0),
            sample(ints(2, 2), ints(2, 3), ints(3, 2), beta=2.5, alpha=3),
        ],
        errors=[
            raises(r"cannot add shape \(3, 2, 2\)", sample(floats(3, 2, 2), floats(2, 2), floats(2, 2))),
            raises("same dtype", sample(ints(2, 2), floats(2, 2), floats(2, 2))),
        ],
    ),
    Row("addmv", [sample(floats(9), floats(9, 33), floats(33), **scales) for scales in ({}, {"beta": 2, "alpha": 3})]),
    Row(
        "baddbmm",
        [
            sample(floats(3, 1, 33), floats(3, 20, 9), floats(3, 9, 33)),
            sample(floats(20, 33), floats(3, 20, 9), floats(3, 9, 33), beta=-1, alpha=0.5),
        ],
    ),
    Row(
        "nn.functional.linear",
        [
            sample(floats(50, 70), floats(90, 70)),
            sample(floats(50, 70), floats(90, 70), floats(90)),
            sample(floats(4, 50, 70), floats(90, 70), floats(90)),
            sample(floats(2, 3, 5, 7), floats(4, 7), floats(5, 4)),
            sample(floats(3, 1, 7), floats(4, 7), floats(3, 1, 4)),
            sample(floats(70), floats(300, 70), floats(300)),
            sample(floats(2, 3, 20), floats(20)),
            sample(floats(500, 40), floats(1, 40), floats(1)),
            sample(floats(500, 2), floats(40, 2), floats(40)),
        ],
        errors=[
            raises(MISMATCH, sample(floats(2, 3), floats(5, 4))),
            raises("do not broadcast", sample(floats(2, 3), floats(4, 3), floats(5))),
            raises("at most 2 dimensions", sample(floats(2, 3), floats(1, 4, 3))),
            raises("expected a Tensor, but got list", sample([1.0], floats(1, 1))),
        ],
    ),
]

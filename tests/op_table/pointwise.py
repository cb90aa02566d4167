"""Arithmetic, elementary functions, comparisons, selections and activations."""

from math import inf, nan

from op_table.rows import Row, bools, exactly, floats, ints, raises, sample

X = floats(3, 19)
POSITIVE = floats(3, 19, low=0.3, high=3)
LARGE = floats(131, 301)  # Several tasks and portable blocks, with a tail in each row.
HALF = floats(3, 19, low=0.5, high=2, dtype="float16", grad=False)
INTS = ints(3, 19, low=-9)
BYTES = ints(3, 19, high=256, dtype="uint8")
MASK = bools(3, 19)
KINKS = exactly([-1.0, -0.0, 0.0, 0.5, 1.0, 1.5, 2.5])
EXTREMES = exactly([-inf, -1e30, -200, -95, -20, -1e-20, -1e-40, 0, 1e-40, 1e-20, 20, 88.5, 89, 1e30, inf], grad=False)
MISMATCH = raises(r"\(19\).*\(4\)", sample(X, floats(4)))
NOT_A_TENSOR = raises("expected a Tensor, but got float", sample(1.0))


def pairs(a=X, low=None, high=None):
    """`a` with tensors that broadcast in each way."""
    return [sample(a, floats(*shape, low=low, high=high)) for shape in [(3, 19), (19,), (2, 3, 1), ()]]


def in_place(name, *samples, errors=(), **options):
    return Row(f"Tensor.{name}_", list(samples), errors, **options)


def operators(torch, a, b):
    return a + b, b + a, a - b, b - a, a * b, b * a, a / b, b / a, a**b, b**a, a % b, -a, +a, abs(a), a < b, b == a


def integer_operators(torch, a, b):
    return a // b, b // a, b % a, a & b, b | a, a ^ b, a << b, b >> a, ~a, a != b, a >= b, a <= b, a > b


def augmented_assignments(torch, a, b):
    alias = a
    a += b
    a *= b
    a -= b
    a /= b
    a **= b
    return alias


def into_out(torch, a, b, out):
    return torch.add(a, b, out=out) is out, out


def tiles(torch, a, b):
    """Each way in which the tuned loop reads and writes: in place, repeated, staged and transposed."""
    gapped = a.clone()
    gapped[:, ::2].sub_(b[:, ::2])
    return a - b, a - b[0], a - b[:, :1], a[:, 1:] - b[:, :-1], a - b.t().contiguous().t(), a < b[0], gapped


def third_derivative(torch, name, x):
    y = getattr(torch, name)(x) ** 2
    for _ in range(2):
        (y,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    return y


def casts(torch, x):
    return x.float(), x.double(), x.t().contiguous(), x[:1].expand_as(x).contiguous(), torch.cat([x, x[:, :5]], 1)


PROMOTIONS = [
    sample(INTS, X),
    sample(INTS, 2.5),
    sample(INTS, floats(dtype="float64", low=1, high=2)),
    sample(floats(3, dtype="float32"), floats(dtype="float64", low=1, high=2, grad=False)),
    sample(floats(3, dtype="float32"), floats(3, dtype="float64", low=1, high=2)),
    sample(BYTES, 300),
    sample(BYTES, ints(19, low=1, dtype="int8")),
    sample(HALF, 3),
]
DIVISIONS = [*pairs(low=0.5, high=2), sample(X, -0.7), sample(INTS, -4), sample(INTS, ints(19, low=1))]
BY_ZERO = raises("ZeroDivisionError", sample(INTS, exactly([0])))
BITS = [sample(INTS, ints(19)), sample(BYTES, 3)]

ARITHMETIC = [
    Row(
        "add",
        [
            *pairs(),
            *PROMOTIONS,
            *(sample(*operands) for operands in [(X, 2), (2, X), (1, 2.0), (MASK, MASK), (MASK, 1), (LARGE, LARGE)]),
            *(sample(*operands, alpha=-3) for operands in [(X, X), (X, 0.5), (INTS, INTS), (BYTES, 100)]),
        ],
        [
            MISMATCH,
            raises("alpha.*0.5", sample(INTS, INTS, alpha=0.5)),
            raises("Boolean alpha", sample(X, X, alpha=True)),
            raises("str", sample(X, "a")),
        ],
    ),
    Row("sub", [*pairs(), *PROMOTIONS, sample(X, X, alpha=0.5)], [raises("bools", sample(INTS, MASK))]),
    Row("rsub", [sample(X, 1), sample(X, X, alpha=2)]),
    Row("mul", [*pairs(), *PROMOTIONS, sample(2, X), sample(MASK, MASK), sample(X, MASK)], [MISMATCH]),
    Row(
        "div",
        [
            *DIVISIONS,
            *PROMOTIONS,
            sample(X, 0),
            *(sample(*each.args, rounding_mode=mode) for each in DIVISIONS for mode in ("floor", "trunc")),
        ],
        [raises("'up'", sample(X, X, rounding_mode="up")), raises("Zero", sample(INTS, 0, rounding_mode="trunc"))],
    ),
    Row("true_divide", [sample(INTS, 2)]),
    Row("floor_divide", [sample(floats(9, grad=False), 0.3), sample(INTS, 4)], [BY_ZERO]),
    Row("remainder", DIVISIONS, [BY_ZERO, raises("bool", sample(MASK, MASK))]),
    Row("fmod", DIVISIONS, [BY_ZERO]),
    Row(
        "pow",
        [
            *pairs(POSITIVE),
            *(sample(POSITIVE, exponent) for exponent in (0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.7)),
            *(sample(*operands) for operands in [(X, 4), (2, X), (INTS, 2), (INTS, ints(19, low=-3, high=4))]),
            sample(0, POSITIVE),
        ],
        [raises("negative.*-1", sample(INTS, -1))],
    ),
    Row(
        "pow",
        [sample(exactly([0.0, 0.0, 2.0]), exactly([0.0, 2.0, 0.0]))],
        name="pow at zero",
        skip={"second": "it is undefined there"},
    ),
    Row("square", [sample(X), sample(MASK)]),
    Row("neg", [sample(X), sample(BYTES)], [raises("bools", sample(MASK))]),
    Row(
        "lerp",
        [sample(X, floats(19), 0.3), sample(X, X, 0.8), sample(X, X, floats(3, 1))],
        [raises("float64", sample(X, floats(19, dtype="float64"), 0.5)), raises("int64", sample(INTS, INTS, 0.5))],
    ),
    Row("addcmul", [sample(X, floats(19), floats(3, 1), value=0.5), sample(INTS, INTS, INTS, value=2)]),
    Row("addcdiv", [sample(X, X, POSITIVE, value=-2)], [raises("Integer division", sample(X, INTS, INTS))]),
    Row(operators, [sample(POSITIVE, floats(19, low=1, high=2)), sample(POSITIVE, 2)]),
    Row(integer_operators, [sample(ints(7, low=1), ints(7, low=1)), sample(ints(7, low=1), 3)]),
    Row(augmented_assignments, [sample(floats(9, low=2, high=3), floats(9, low=1, high=2))]),
    in_place(
        "add",
        sample(X, floats(19)),
        sample(X, X, alpha=2),
        sample(floats(3, dtype="float32"), floats(3, dtype="float64")),
        errors=[raises("can't be cast", sample(INTS, 0.5)), raises("broadcast shape", sample(floats(19), X))],
    ),
    in_place("mul", sample(X, X), sample(LARGE, 2)),
    in_place("div", sample(X, POSITIVE), errors=[raises("can't be cast", sample(INTS, 2))]),
    in_place("addcmul", sample(X, X, X, value=2)),
    in_place("lerp", sample(X, X, 0.1)),
    Row(
        into_out,
        [sample(INTS, INTS, floats(3, 19, grad=False)), sample(INTS, 1, exactly([], "int64"))],
        [raises("can't be cast", sample(X, X, INTS))],
        skip={"strides": "an `out` that is resized becomes contiguous"},
    ),
    Row(tiles, [sample(floats(*shape), floats(*shape)) for shape in [(3, 9001), (1500, 3), (70, 128), (131, 301)]]),
    Row(
        casts,
        [
            sample(LARGE),
            sample(bools(70, 90)),
            sample(BYTES),
            sample(ints(70, 90, low=-(2**62), high=2**62)),
            sample(HALF),
            sample(ints(70, 90, low=-(2**31), high=2**31, dtype="int32")),
        ],
    ),
]

ELEMENTARY = [
    *(
        Row(name, [sample(POSITIVE), sample(ints(5, low=1)), sample(HALF), sample(EXTREMES)], [NOT_A_TENSOR])
        for name in ("reciprocal", "sqrt", "rsqrt", "log", "log1p", "log2", "log10")
    ),
    *(
        Row(name, [sample(X), sample(floats()), sample(INTS), sample(HALF), sample(EXTREMES)], [NOT_A_TENSOR])
        for name in ("exp", "expm1", "sin", "cos", "erf", "tanh", "sigmoid")
    ),
    Row("erf", [sample(floats(131, 301, low=-5, high=5))], name="erf over its range"),
    Row("tan", [sample(floats(3, 19, low=-1.3, high=1.3))]),
    *(Row(name, [sample(X), sample(KINKS), sample(INTS)]) for name in ("abs", "sign", "floor", "ceil", "trunc")),
    Row("round", [sample(KINKS), sample(INTS), sample(X, decimals=1), sample(floats(9, low=0, high=99), decimals=-1)]),
    in_place("exp", sample(X), errors=[raises("can't be cast", sample(INTS))]),
    in_place("sin", sample(X)),
    in_place("sigmoid", sample(X)),
]

COMPARISONS = [
    *(
        Row(name, [*pairs(), sample(KINKS, 0.5), sample(INTS, 0.5), sample(BYTES, 300), sample(MASK, MASK)], [MISMATCH])
        for name in ("eq", "ne", "lt", "le", "gt", "ge")
    ),
    Row("eq", [sample(exactly([0.1, 0.2], "float16", grad=False), 0.1)], name="eq rounds its number"),
    in_place("lt", sample(floats(9, grad=False), 0)),
    *(Row(f"logical_{name}", [sample(MASK, bools(19)), sample(X, INTS)]) for name in ("and", "or", "xor")),
    Row("logical_not", [sample(MASK), sample(KINKS)]),
    *(
        Row(f"bitwise_{name}", [*BITS, sample(MASK, MASK), sample(MASK, True)], [raises("float32", sample(X, X))])
        for name in ("and", "or", "xor")
    ),
    *(Row(f"bitwise_{name}_shift", [*BITS, sample(INTS, 70)]) for name in ("left", "right")),
    Row("bitwise_not", [sample(MASK), sample(INTS)]),
    *(Row(name, [sample(X), sample(INTS)]) for name in ("isnan", "isinf", "isfinite")),
    *(
        Row(
            name,
            [
                sample(X, X, 0.5, 0.5),
                sample(X, X, atol=100),
                sample(INTS, INTS, atol=3),
                *(sample(exactly([nan, inf, 1]), exactly([nan, inf, 1 + 1e-6]), equal_nan=b) for b in (False, True)),
            ],
            [raises("int64", sample(X, INTS)), raises("-1", sample(X, X, rtol=-1))],
        )
        for name in ("isclose", "allclose")
    ),
    Row("equal", [sample(KINKS, KINKS), sample(X, X), sample(X, KINKS), sample(exactly([1]), exactly([1.0]))]),
]

SELECTIONS = [
    Row(
        "where",
        [
            *(sample(MASK, *choices) for choices in [(X, floats(19)), (X, 0), (1, X), (1, 2.0), (INTS, 0.5), ()]),
            sample(bools(131, 1), LARGE, floats()),
        ],
        [raises("boolean.*int64", sample(INTS, X, X)), raises("300.*overflow", sample(MASK, BYTES, 300))],
    ),
    Row(
        "masked_fill",
        [
            sample(X, bools(19), -inf),
            sample(floats(19), MASK, floats()),
            sample(INTS, MASK, 1.7),
            sample(floats(2, 70, 130), bools(70, 130), 2),
            sample(MASK, MASK, True),
        ],
        [
            raises("boolean masks", sample(X, BYTES, 0)),
            raises("0-dimensional", sample(X, MASK, X)),
            raises("300.*overflow", sample(BYTES, MASK, 300)),
        ],
    ),
    in_place("masked_fill", sample(X, bools(3, 1), 5)),
    *(
        Row(name, [*pairs(), sample(KINKS, exactly(0.5)), sample(INTS, X)], [raises("Tensor", sample(X, 1))])
        for name in ("maximum", "minimum")
    ),
    Row(
        "clamp",
        [
            *(sample(KINKS, *bounds) for bounds in [(0, 1), (0,), (None, 1), (1, 0), (exactly(0.5), exactly(0.5))]),
            *(sample(X, *bounds) for bounds in [(floats(19), floats(3, 1)), (X,), (None, X), (-0.5, 0.5)]),
            sample(INTS, -2, 2),
            sample(INTS, 0.5),
        ],
        [raises("At least one", sample(X)), raises("both", sample(X, X, 1)), raises("300", sample(BYTES, 0, 300))],
    ),
    Row("clip", [sample(X, max=0.2)]),
    *(Row(name, [sample(KINKS, 1), sample(X, floats(19))]) for name in ("clamp_min", "clamp_max")),
    in_place("clamp", sample(X, -0.5, 0.5)),
]

WIDE = floats(131, 301, low=-12, high=12)
ACTIVATIONS = [
    Row(
        "nn.functional.relu", [sample(X), sample(KINKS), sample(INTS), sample(X, True)], [raises("Bool", sample(MASK))]
    ),
    Row("nn.functional.leaky_relu", [sample(X), sample(KINKS, -0.2), sample(X, 0.2, True)]),
    Row(
        "nn.functional.gelu",
        [sample(x, approximate=form) for x in (X, WIDE, HALF) for form in ("none", "tanh")],
        [raises("'erf'", sample(X, approximate="erf")), raises("int64", sample(INTS))],
    ),
    Row("nn.functional.silu", [sample(X), sample(WIDE), sample(X, True)]),
    Row("nn.functional.softplus", [sample(X), sample(WIDE, 3), sample(X, 2, 1)]),
    Row(
        third_derivative,
        [sample(name, X) for name in ("tanh", "sigmoid", "relu")],
        skip={"nonfinite": "that check builds no graph"},
    ),
]

ROWS = [*ARITHMETIC, *ELEMENTARY, *COMPARISONS, *SELECTIONS, *ACTIVATIONS]

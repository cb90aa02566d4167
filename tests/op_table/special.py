"""Trigonometry, special functions, and operations on the parts of a floating-point number."""

from math import inf, nan

from op_table.rows import Row, bools, exactly, floats, ints, raises, sample

X = floats(3, 7)
UNIT = floats(3, 7, low=0.05, high=0.95)
ABOVE_ONE = floats(3, 7, low=1.2, high=5)
CONSTANT = floats(7, low=1.2, high=5, grad=False)
INTS = ints(3, 7, low=-9)
EDGES = exactly([-inf, -2.0, -1.0, -0.0, 0.0, 1.0, 2.0, inf, nan], grad=False)
BLOCKS = floats(20001, low=0.05, high=0.95, grad=False)


def each_of(names, *samples, **options):
    def call(torch, *args):
        return [
            getattr(torch.special if hasattr(torch.special, name) else torch, name)(*args) for name in names.split()
        ]

    return Row(call, list(samples), name=names, **options)


def frexp_and_back(torch, x):
    mantissa, exponent = torch.frexp(x)
    return mantissa, exponent, torch.ldexp(mantissa, exponent)


def polygammas(torch, x):
    return [torch.polygamma(n, x) for n in (0, 1, 2, 5)]


ROWS = [
    each_of("atan sinh cosh asinh exp2 frac sgn deg2rad rad2deg", sample(X), sample(EDGES)),
    each_of("asin acos atanh", sample(UNIT), sample(EDGES)),
    each_of("acosh", sample(ABOVE_ONE), sample(EDGES), sample(INTS)),
    each_of(
        "atan2 hypot logaddexp logaddexp2 fmax fmin copysign",
        sample(X, floats(7)),
        sample(EDGES, exactly(0.0, grad=False)),
    ),
    each_of("erfc erfcx ndtr log_ndtr sinc i0 i0e i1 i1e", sample(X), sample(INTS), sample(BLOCKS)),
    each_of("erfinv ndtri logit entr", sample(UNIT), sample(EDGES), sample(BLOCKS)),
    each_of("lgamma digamma", sample(ABOVE_ONE), sample(floats(7, low=-2.9, high=-2.1)), sample(EDGES), sample(BLOCKS)),
    Row(
        polygammas,
        [sample(ABOVE_ONE), sample(floats(7, low=-2.9, high=-2.6, grad=False))],
        tolerance=10,
        skip={"nonfinite": "PyTorch's answers at infinity differ from one order to the next"},
    ),
    Row("polygamma", [sample(1, exactly([0.0], grad=False))], [raises("-1", sample(-1, X))]),
    Row("mvlgamma", [sample(ABOVE_ONE, 3)], [raises("is 0", sample(X, 0))]),
    Row("logit", [sample(UNIT, 0.2), sample(EDGES, 1e-6)]),
    each_of("xlogy xlog1py", sample(X, UNIT), sample(X, 2), sample(2, UNIT), sample(0, EDGES)),
    each_of(
        "zeta gammainc gammaincc",
        sample(CONSTANT, ABOVE_ONE),
        sample(exactly(3.0, grad=False), BLOCKS),
        skip={"nonfinite": "test_special.py has the limits"},
    ),
    each_of(
        "legendre_polynomial_p shifted_chebyshev_polynomial_w hermite_polynomial_he",
        sample(UNIT, ints(7, low=-1, high=6)),
        skip={"nonfinite": "they depend on the order of evaluation"},
    ),
    Row("nextafter", [sample(X, floats(7)), sample(EDGES, EDGES)], [raises("int64", sample(INTS, INTS))]),
    Row("heaviside", [sample(EDGES, EDGES), sample(INTS, ints(7))], [raises("int64", sample(CONSTANT, INTS))]),
    Row("nan_to_num", [sample(X), sample(EDGES), sample(EDGES, 1, 2, 3), sample(INTS)]),
    Row(frexp_and_back, [sample(EDGES), sample(exactly([3e38, 1e-40, 5.0], grad=False))]),
    Row("ldexp", [sample(X, floats(7))]),
    each_of("signbit isposinf isneginf isreal", sample(EDGES), sample(INTS), sample(bools(3))),
    each_of("gcd lcm", sample(INTS, ints(7, low=-9))),
    Row("float_power", [sample(UNIT, X), sample(INTS, 2), sample(2, X)]),
    Row(
        "isin",
        [sample(ints(20001), ints(4)), sample(EDGES, EDGES, invert=True), sample(INTS, 3), sample(2.0, INTS)],
        [raises("bool", sample(bools(2), bools(2)))],
    ),
]

"""What the table cannot say about pointwise operations and reductions: accuracy, graphs and operator protocol."""

import itertools
import operator

import numpy as np
import pytest
import torch
from harness import instruction_set

import rushlight
from rushlight.backends.cpu.backend import cpu

each_instruction_set = pytest.mark.parametrize("library", cpu.instruction_sets)


@each_instruction_set
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "erf"])
def test_polynomials_are_within_four_ulp_over_all_floats(name, library):
    x = np.arange(0, 2**32, 9973).astype(np.uint32).view(np.float32)
    exact = getattr(torch, name)(torch.from_numpy(x).double())
    rounded = exact.float().numpy()
    with instruction_set(library):
        found = getattr(rushlight, name)(rushlight.tensor(x)).numpy()
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    assert np.all(np.abs(found[finite] - exact.numpy()[finite]) <= 4 * np.spacing(np.abs(rounded[finite]), dtype="f4"))


@each_instruction_set
def test_bits_do_not_depend_on_position_or_strides(library):
    x = rushlight.tensor(np.random.default_rng(0).standard_normal((64, 64), np.float32))
    gelu = rushlight.nn.functional.gelu
    with instruction_set(library):
        for cut in (lambda t: t[:, 3:8], lambda t: t[::3, 1::2].t(), lambda t: t[5, 7], lambda t: t.view(-1)[1:]):
            assert rushlight.equal(gelu(cut(x)), cut(gelu(x)))


@each_instruction_set
@pytest.mark.parametrize("columns", [3, 17, 49, 1030])
def test_rows_that_end_in_part_of_a_vector_are_written_once(columns, library):
    before = np.random.default_rng(0).standard_normal((300, columns + 2), np.float32)
    x, scales = rushlight.tensor(before), before[:, :1]
    with instruction_set(library):
        x[:, 1:-1].mul_(rushlight.tensor(scales))
    before[:, 1:-1] *= scales
    np.testing.assert_array_equal(x.numpy(), before)


@each_instruction_set
def test_sigmoid_keeps_its_precision_in_the_tails(library):
    x = np.array([*np.linspace(-120, 120, 9601), -np.inf, np.inf, np.nan], np.float32)
    with instruction_set(library):
        found = rushlight.tensor(x).sigmoid().numpy()
    np.testing.assert_allclose(found, torch.from_numpy(x).double().sigmoid(), rtol=5e-7, atol=3e-39)
    assert found[-3:-1].tolist() == [0, 1]


@pytest.mark.parametrize("shape", [(2**22,), (2**18, 16), (2**20, 3)])
def test_long_sums_do_not_drift(shape):
    np.testing.assert_allclose(rushlight.full(shape, 0.1).mean(0).numpy(), np.float32(0.1), rtol=1e-6)


def test_variance_survives_a_large_mean():
    x = (np.random.default_rng(0).standard_normal(1000) + 1e6).astype(np.float32)
    assert rushlight.tensor(x).var().item() == pytest.approx(x.astype(np.float64).var(ddof=1), rel=1e-6)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_standard_deviation_survives_squares_out_of_range(scale):
    assert rushlight.tensor([-scale, 0, scale]).std().item() == pytest.approx(scale, rel=1e-6, abs=0)


def test_result_type():
    def operands(module):
        names = "bool", "uint8", "int8", "int32", "int64", "float16", "float32", "float64"
        return [True, 1, 1.0, *(module.ones(size, dtype=getattr(module, name)) for name in names for size in [(), 2])]

    def table(module):
        return [str(module.result_type(*pair)) for pair in itertools.product(operands(module), repeat=2)]

    assert table(rushlight) == table(torch)


def test_node_names():
    def names(module):
        x = module.ones(2, 2, requires_grad=True)
        pointwise = x + 1, x - 1, 1 - x, 2 * x, x / 2, 2 / x, x**2, x**x, 2**x, -x, x.relu(), x.log1p(), x.clamp(0, 1)
        reduced = x.sum(), x.sum(0), x.mean(), x.mean(0), x.max(), x.max(0).values, x.norm(), x.std()
        return [type(result.grad_fn).__name__ for result in (*pointwise, *reduced)]

    assert names(rushlight) == names(torch)


def test_a_product_saves_its_number_and_a_sum_saves_nothing():
    x = rushlight.ones((), requires_grad=True)
    shifted, doubled = x + 1, 2 * x
    for result in (shifted, shifted, doubled):
        result.backward()
    with pytest.raises(RuntimeError, match="second time"):
        doubled.backward()


def test_operators_defer_to_foreign_types():
    class Foreign:
        def __radd__(self, other):
            return "deferred"

    x = rushlight.ones(2)
    assert x + Foreign() == "deferred"
    assert operator.eq(x, None) is False
    with pytest.raises(TypeError, match="unsupported operand"):
        x - "a"


def test_numpy_scalars_count_as_numbers():
    x = rushlight.ones(2)
    for result in (x * np.float64(2), np.float64(2) * x, np.int32(1) + x, x + np.bool_(True)):
        assert (result.dtype, result.tolist()) == (rushlight.float32, [2, 2])


def test_out_is_refused_inside_a_graph():
    with pytest.raises(RuntimeError, match="automatic differentiation"):
        rushlight.exp(rushlight.ones(2, requires_grad=True), out=rushlight.ones(2))

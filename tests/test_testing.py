"""`assert_close` gives PyTorch's verdicts."""

import math

import numpy as np
import pytest
from both import same_on_both

import rushlight


def verdict(check, actual, expected, **options):
    try:
        check(actual, expected, **options)
    except (AssertionError, TypeError, ValueError) as error:
        return type(error).__name__
    return "close"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "complex64", "int64", "bool"])
@same_on_both
def test_each_dtype_has_its_tolerance(torch, dtype):
    def make(value):
        return torch.tensor([0, value], dtype=torch.float64).to(getattr(torch, dtype))

    pairs = [(base + 3 * 10.0**power, base) for power in range(-9, 1) for base in (0, 100)]
    return [verdict(torch.testing.assert_close, make(actual), make(expected)) for actual, expected in pairs]


@same_on_both
def test_kinds_of_input_and_options(torch):
    one, nan, square = torch.ones(1), torch.tensor([math.nan, math.inf]), torch.ones(2, 2)
    cases = [
        (one, one.double(), {}),
        (one, one.double() + 1e-6, {"check_dtype": False}),
        (one, one[0], {}),
        (one, 1.0, {}),
        (one, np.ones(1, np.float32), {}),
        (one, one * 1.05, {"rtol": 0.1, "atol": 0}),
        (one, one, {"rtol": 0.1}),
        (one, torch.nn.Parameter(one), {}),
        (one, torch.nn.Parameter(one), {"allow_subclasses": False}),
        (one, one.to("meta"), {}),
        (one, one.to("meta"), {"check_device": False}),
        (nan, nan, {}),
        (nan, nan, {"equal_nan": True}),
        (square, square.t(), {}),
        (square, square.t(), {"check_stride": True}),
        (torch.tensor(2**60), torch.tensor(2**60 + 1), {}),
        (np.ones(2), np.ones(2) + 1e-3, {}),
        (1, 1.0, {}),
        (1, 1.0, {"check_dtype": False}),
        (np.float32(1), 1.0, {}),
        ([one, {"a": None}], (one, {"a": None}), {}),
        ([one], [one, one], {}),
        ({"a": 1}, {"b": 1}, {}),
        (None, one, {}),
        ("a", "a", {}),
    ]
    return [verdict(torch.testing.assert_close, actual, expected, **options) for actual, expected, options in cases]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@same_on_both
def test_the_older_assertion_is_looser(torch):
    return [verdict(torch.testing.assert_allclose, torch.ones(1), [value]) for value in (1.00005, 1.0005)]


def test_the_message_finds_the_worst_element():
    actual, expected = {"w": [rushlight.tensor([1.0, 2, 30])]}, {"w": [rushlight.tensor([1.0, 4, 34])]}
    with pytest.raises(AssertionError) as caught:
        rushlight.testing.assert_close(actual, expected, msg=lambda text: f"Step 3. {text}")
    assert str(caught.value).splitlines() == [
        "Step 3. Tensor-likes are not close!",
        "",
        "Mismatched elements: 2 / 3 (66.7%)",
        "Greatest absolute difference: 4.0 at index (2,) (up to 1e-05 allowed)",
        "Greatest relative difference: 0.5 at index (1,) (up to 1.3e-06 allowed)",
        "",
        "The failure occurred for item ['w'][0]",
    ]

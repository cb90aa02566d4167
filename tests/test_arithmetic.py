"""Pointwise operations and reductions: under a budget, in other dtypes, in older spellings, and over lists."""

import itertools
import warnings

import pytest
import torch
from both import assert_same, error_of, same_on_both
from test_op_db import PLAIN, PRESENT, assert_agree, find_operation, observe

import rushlight
from rushlight.api import foreach

COMPLEX = """abs acos acosh add addcdiv addcmul asin asinh atan atanh corrcoef cos cosh cumprod cumsum div eq exp expm1
    float_power isclose isfinite isnan isreal lerp log log1p mean mul neg norm pow prod reciprocal rsqrt sgn sigmoid sin
    sinc sinh sqrt std sub sum tan tanh var where __rpow__ __rsub__"""
NARROW = (
    "argmax cummax cumprod cumsum erfinv frexp ge lgamma logit logsumexp max mean nan_to_num nextafter std sum xlogy"
)


@pytest.mark.parametrize(
    ("dtype", "names"), [("complex64", COMPLEX), ("float16", NARROW), ("bfloat16", NARROW)], ids=range(3)
)
def test_other_dtypes_on_pytorchs_samples(dtype, names):
    entries = [
        entry
        for entry in PRESENT
        if entry.name in names.split() and not entry.variant_test_name.endswith(("trunc_rounding", "floor_rounding"))
    ]
    assert {entry.name for entry in entries} == set(names.split())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for entry in entries:
            samples = entry.sample_inputs("cpu", getattr(torch, dtype), requires_grad=dtype == "complex64")
            for sample in itertools.islice(samples, 6):
                ours = observe(rushlight, find_operation(entry), entry, sample, PLAIN)
                theirs = observe(torch, entry.op, entry, sample, PLAIN)
                assert_agree(
                    {(entry.name, key): value for key, value in ours.items()},
                    {(entry.name, key): value for key, value in theirs.items()},
                    1,
                )


@pytest.mark.parametrize("dtype", [rushlight.float32, rushlight.bfloat16], ids=str)
@pytest.mark.parametrize("name", ["argmax", "max", "var", "std", "logsumexp", "count_nonzero", "cumsum"])
def test_reductions_need_no_copy_of_their_operand(name, dtype):
    logits = rushlight.rand(64, 32768).to(dtype)
    room = (2 << 20) + (logits.nbytes if name == "cumsum" else 0)
    with rushlight.memory.budget(rushlight.memory.stats().allocated + room):
        for x, dim in itertools.product((logits, logits.t()), (0, -1)):
            getattr(x, name)(dim)


@same_on_both
def test_the_first_nan_wins_across_blocks(torch):
    x = torch.rand(3, 40000)
    x[0, 20000] = x[0, 39000] = x[1, 5] = x[2, 5] = float("nan")
    return x.argmax(1), x.argmin(), x.t().argmax(), x.min(0).indices


@same_on_both
def test_complex_numbers_promote(torch):
    tensors = [
        torch.ones(size, dtype=dtype)
        for dtype in (torch.int64, torch.float32, torch.float64, torch.complex64, torch.complex128)
        for size in [(), 2]
    ]
    return [a * b for a in tensors for b in (*tensors, 2j, 0.5)], (1 + 2j) ** tensors[3], 1j - tensors[1]


@same_on_both
def test_complex_numbers_have_no_order(torch):
    z = torch.ones(2) * 1j
    for call in (z.max, z.floor, z.sign, z.relu, lambda: z < z, lambda: z.maximum(z), lambda: z.clamp(0, 1)):
        with pytest.raises(RuntimeError):
            call()
    return error_of(torch.ones(2).mul_, 1j), error_of(torch.ones(2).fill_, 1j)


@same_on_both
def test_a_comparison_rounds_its_number_to_bfloat16(torch):
    return torch.tensor([0.1, 0.2]).to(torch.bfloat16) == 0.1


@same_on_both
def test_the_factor_may_come_first(torch):
    p, g = torch.rand(2, 3)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        p.add_(-0.1, g).sub_(2, g).addcmul_(0.5, g, g).addcdiv_(3, g, g + 1)
        return p, torch.add(p, 2, g), p.add(g, alpha=torch.tensor(2.0)), error_of(p.add, g, 2)


@same_on_both
def test_in_place_functions(torch):
    x = torch.rand(5)
    assert torch.clip_(torch.arctan_(torch.sigmoid_(x)), max=0.6) is x
    return x, x.clone().polygamma_(2), x.double().float_power_(2), error_of(x.float_power_, 2)


def test_foreach_functions():
    def outcome(torch, library):
        torch.manual_seed(0)
        a, b, c = ([torch.rand(2) + 1, torch.rand(3, 2) + 1] for _ in range(3))
        library._foreach_add_(a, b, alpha=0.5)
        library._foreach_mul_(a, [2, 3])
        library._foreach_div_(a, torch.tensor(2.0))
        library._foreach_lerp_(a, b, 0.3)
        library._foreach_addcdiv_(a, b, c, torch.tensor([1.0, 2.0]))
        library._foreach_addcmul_(a, b, c, value=0.1)
        library._foreach_maximum_(b, 1.5)
        library._foreach_copy_(c, library._foreach_pow(2, b))
        results = a, b, c, library._foreach_norm(a, 1), library._foreach_sqrt(a), library._foreach_minimum(a, c)
        return results, error_of(library._foreach_add, a, b[:1]), error_of(library._foreach_neg, [])

    assert_same(outcome(rushlight, foreach), outcome(torch, torch))
    assert [name for name in foreach.__all__ if not hasattr(torch, name)] == []

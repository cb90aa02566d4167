"""The CUDA kernels for copies, pointwise operations, reductions, optimizers and random numbers, on the simulator."""

import contextlib
import itertools
import math

import pytest
import torch
from cuda_simulator.isolation import on_simulator

import rushlight

pytestmark = on_simulator

FLOATS = ("float16", "bfloat16", "float32", "float64")
REALS = ("bool", "uint8", "int8", "int16", "int32", "int64", *FLOATS)
TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 2e-5, "float64": 1e-12}
SPECIAL = [0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan, 0.1, 30.0, -30.0, 1e-3]


@pytest.fixture(autouse=True)
def only_tuned_kernels(monkeypatch):
    from rushlight.backends.cuda import on_cupy
    from rushlight.core.plan import forget_plans

    forget_plans()
    monkeypatch.setattr(on_cupy, "resolve", lambda device, name, *rest: pytest.fail(f"{name} has no tuned kernel"))


@contextlib.contextmanager
def rehearsal():
    """Launch nothing, and then compile all that would have run as one program, which is several times quicker."""
    from rushlight.backends.cuda import launching

    wanted = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launching.Kernel, "__call__", lambda kernel, *arguments: wanted.setdefault(kernel))
        yield
    if missing := [kernel for kernel in wanted if not kernel._handles]:
        launching.load(missing, launching.active.device)


class Maker:
    """Makes the same tensors for either framework."""

    def __init__(self, framework, device):
        self.framework, self.device, self.generator = framework, device, torch.Generator().manual_seed(0)

    def of(self, values, dtype):
        return self.framework.tensor(values, dtype=getattr(self.framework, dtype)).to(self.device)

    def __call__(self, *shape, dtype="float32"):
        values = torch.randn(shape, generator=self.generator, dtype=torch.float64).numpy() * 2
        host = self.framework.tensor(values > 0 if dtype == "bool" else values if dtype in FLOATS else abs(values * 9))
        return host.to(getattr(self.framework, dtype)).to(self.device)


def check(program, slack=1):
    """`program(framework, make)` yields tensors, which must be PyTorch's."""
    with rehearsal():
        list(program(rushlight, Maker(rushlight, "cuda")))
    pairs = zip(program(rushlight, Maker(rushlight, "cuda")), program(torch, Maker(torch, "cpu")), strict=True)
    for number, (ours, theirs) in enumerate(pairs):
        assert ours.is_cuda and str(ours.dtype) == str(theirs.dtype)
        tolerance = slack * TOLERANCES.get(str(theirs.dtype).removeprefix("torch."), 0)
        found = torch.tensor(ours.tolist(), dtype=theirs.dtype)
        torch.testing.assert_close(
            found, theirs, rtol=tolerance, atol=tolerance, equal_nan=True, msg=f"result {number}: {{}}".format
        )


def layouts(make, dtype):
    """Dense with a tail, misaligned, ragged, gapped, permuted, broadcast, and of no dimensions."""
    yield make(2500, dtype=dtype)
    yield make(70, dtype=dtype)[1:]
    yield make(9, 21, dtype=dtype)[:, :19]
    yield make(6, 40, dtype=dtype)[1::2, ::3]
    yield make(3, 4, 5, 8, dtype=dtype).permute(2, 0, 1, 3)
    yield make(5, 1, dtype=dtype).expand(3, 5, 9)
    yield make(dtype=dtype)


def test_copies_take_any_layout():
    def program(framework, make):
        for dtype in ("uint8", "bfloat16", "float32", "int64"):
            for x in layouts(make, dtype):
                yield x.clone(memory_format=framework.contiguous_format)
            yield make(3, 45, 70, dtype=dtype).transpose(1, 2).contiguous()
            yield make(2, 13, 5, 7, dtype=dtype)[:, :, 1:].contiguous(memory_format=framework.channels_last)
            target = make(40, 50, dtype=dtype)
            target[3:36, 1:35].copy_(make(34, 33, dtype=dtype).t())
            target[:, 40::3].copy_(make(40, 1, dtype=dtype))
            target[1::7, 2:].fill_(3)
            yield target
        yield make(*[2] * 8).permute(*range(7, -1, -1)).contiguous()

    check(program, slack=0)


def test_casts_between_all_real_dtypes():
    def program(framework, make):
        for source, target in itertools.product(REALS, repeat=2):
            yield make(3, 7, dtype=source).to(getattr(framework, target))
        for source, target in itertools.product(FLOATS, (*FLOATS, "bool")):
            yield make.of(SPECIAL, source).to(getattr(framework, target))
        yield make.of([2**62 + 1, -(2**40) - 3, 256], "int64").int()

    check(program, slack=0)


def test_cat_arange_and_triangles():
    def program(framework, make):
        for dim in range(3):
            yield framework.cat([make(3, 5, 7), make(7, 5, 3).permute(2, 1, 0), make(3, 5, 14)[..., ::2]], dim)
        yield framework.full((9,), -math.inf, device=make.device, dtype=framework.bfloat16)
        yield framework.arange(2**60, 2**60 + 900, 3, device=make.device)
        yield framework.arange(-1, 40, 0.125, device=make.device)
        for diagonal in (-(2**40), -2, 0, 3, 2**40):
            yield make(2, 9, 13).tril(diagonal)
            yield make(13, 9, dtype="bool").t().triu(diagonal)

    check(program, slack=0)


def test_pointwise_operands_take_any_layout():
    def program(framework, make):
        for dtype in (*FLOATS, "int64"):
            for a, b in zip(layouts(make, dtype), layouts(make, dtype), strict=True):
                yield a - b.contiguous()
            yield make(4, 1, 11, dtype=dtype) - make(5, 1, dtype=dtype)
            yield 3 - make(11, dtype=dtype)
            target = make(6, 19, dtype=dtype)
            target[1:, 2:].sub_(make(17, dtype=dtype)).sub_(2)
            yield target
            yield framework.where(make(6, 1, dtype="bool"), target, 7)
            yield target < make(19, dtype=dtype)
        yield make.of([2**62 + 1], "int64") - (2**62 - 1)
        yield make.of([0.1, 0.2], "float16") == 0.1
        yield make.of([1e-4], "float16") * 1e6  # The number is out of float16's range.

    check(program)


UNARY = """
    neg abs sign reciprocal sqrt rsqrt exp expm1 log log1p erf sin cos isnan isinf isfinite logical_not
    tanh sigmoid relu
"""
BINARY = "add sub mul div eq ne lt le gt ge maximum minimum logical_and logical_or logical_xor"


def test_formulas():
    def program(framework, make):
        functional = framework.nn.functional
        x, a, b = make.of(SPECIAL, "float32"), make(11, 1), make(11)
        for name in UNARY.split():
            yield getattr(framework, name)(x)
        for name in BINARY.split():
            yield getattr(framework, name)(x, x[:, None])
        yield from (x**power for power in (2, 3, -1, -2, 1.5))
        yield from (x.clamp(-0.5, 2), x.clamp(min=0.5), x.clamp(max=b), x.masked_fill(a > 0, 4))
        yield from (a.add(b, alpha=3), x.addcmul(a, b, value=2), x.addcdiv(a, b, value=2), a.lerp(b, 0.75))
        for activation in (
            *(framework.tanh, framework.sigmoid, functional.relu, functional.leaky_relu, functional.silu),
            *(functional.gelu, lambda x: functional.gelu(x, approximate="tanh"), lambda x: x**3),
            *(functional.hardtanh, functional.hardsigmoid, functional.hardswish, functional.selu),
            *(functional.softplus, functional.mish, lambda x: functional.huber_loss(x, -x, "none")),
        ):
            leaf = b.detach().requires_grad_()
            yield (y := activation(leaf))
            yield from framework.autograd.grad(y, leaf, a[:, 0])

    check(program)


def test_masks():
    def program(framework, make):
        a, b = make(5, 19, dtype="bool"), make(19, dtype="bool")
        yield from (a & b, a | b, a ^ b, ~a, a.sum(), a.any(1), a[:2].all(0))

    check(program)


def test_reductions_over_any_dims():
    def program(framework, make):
        for dtype in ("bfloat16", "float32", "float64"):  # One for each number of lanes.
            for x in layouts(make, dtype):
                yield x.sum()
            x = make(5, 3, 6, 11, dtype=dtype)
            for dims in itertools.chain.from_iterable(itertools.combinations(range(4), count) for count in (1, 2, 3)):
                yield x.sum(dims)
                yield x.transpose(1, 3).mean(dims, keepdim=True)
            # These are shared among blocks, but for the last, which has many.
            for shape, dim in [((70001,), 0), ((3, 70001), 1), ((700, 301), 0), ((9001, 3), 0), ((700, 301), 1)]:
                yield make(*shape, dtype=dtype).add(1).mean(dim)
        yield make.of([2**61, 2**61 + 1], "int64").sum()

    check(program, slack=2)


def test_extremes_and_norms():
    def program(framework, make):
        special = make.of([[1.0, math.nan, -math.inf], [-2.0, 5.0, -math.inf]], "float32")
        for x, dim in itertools.product((make(900, 37), make(2, 40000), special), (0, 1)):
            yield from (x.amax(dim), x.amin(dim))
            yield from (framework.linalg.vector_norm(x, p, dim) for p in (1, 2, 3, math.inf))
        yield make.of([-(2**63), -(2**62) - 1], "int64").amax()
        yield framework.linalg.vector_norm(make.of([300.0, 400.0], "float16"))  # The squares overflow float16.

    check(program, slack=2)


def test_optimizers():
    settings = [
        ("SGD", {"weight_decay": 0.1, "maximize": True}),
        ("SGD", {"momentum": 0.9, "dampening": 0.2}),
        ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        ("Adam", {"weight_decay": 0.1, "betas": (0.0, 0.5), "amsgrad": True}),
        ("AdamW", {"weight_decay": 0.1, "maximize": True}),
    ]

    def program(framework, make):
        for dtype, (name, options) in itertools.product(("bfloat16", "float32", "float64"), settings):
            weights = [make(2100, dtype=dtype), make(5, 7, dtype=dtype).t()]
            optimizer = getattr(framework.optim, name)(weights, lr=0.1, **options)
            for _ in range(3):
                for weight in weights:
                    weight.grad = make(*weight.shape, dtype=dtype)
                optimizer.step()
            yield from weights

    check(program, slack=2)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_dropout_has_the_mask_of_the_cpu(dtype):
    def dropped(device):
        rushlight.manual_seed(5)
        inputs = layouts(Maker(rushlight, device), dtype)
        return [rushlight.nn.functional.dropout(x, 0.3).tolist() for x in inputs]

    assert dropped("cuda") == dropped("cpu")


def test_random_numbers_have_their_distributions():
    count = 20001

    def distance(sample, distribution):
        """Kolmogorov and Smirnov's, which passes 2 once in 1,500 times."""
        ordered = torch.tensor(sample.tolist(), dtype=torch.float64).sort().values
        return (distribution.cdf(ordered) - torch.linspace(0, 1, count)).abs().max() * count**0.5

    rushlight.manual_seed(0)
    for dtype in (rushlight.float32, rushlight.float64):
        x = rushlight.empty(count, dtype=dtype, device="cuda")
        assert distance(x.uniform_(-1, 3), torch.distributions.Uniform(-1, 3)) < 2
        assert distance(x.normal_(2, 3), torch.distributions.Normal(2, 3)) < 2
        assert abs(torch.corrcoef(torch.tensor(x[1:].tolist()).view(-1, 2).t())[0, 1]) < 0.04
    assert max(rushlight.rand(count, dtype=rushlight.float16, device="cuda").tolist()) < 1
    counts = torch.tensor(rushlight.randint(-2, 3, (count,), device="cuda").tolist()).add(2).bincount()
    assert (counts / count).tolist() == pytest.approx([0.2] * 5, abs=0.015)
    chances = rushlight.tensor([0, 0.25, 1]).cuda().expand(count, 3)
    assert chances.bernoulli().mean(0).tolist() == [0, pytest.approx(0.25, abs=0.015), 1]
    assert rushlight.empty(count, device="cuda").bernoulli_(0.7).mean().item() == pytest.approx(0.7, abs=0.015)


def test_random_numbers_follow_the_seed_and_survive_a_replay():
    def gradient(call):
        rushlight.manual_seed(1)
        x = rushlight.ones(50, device="cuda", requires_grad=True)
        call(lambda x: x * rushlight.randn_like(x) * rushlight.rand_like(x), x).sum().backward()
        return x.grad.tolist(), rushlight.randn_like(x).tolist(), rushlight.randn_like(x).tolist()

    plain = gradient(lambda function, x: function(x))
    assert gradient(rushlight.utils.checkpoint.checkpoint) == plain
    assert plain[1] != plain[2]


def test_a_bad_chance_raises():
    with pytest.raises(RuntimeError, match=r"in \[0, 1\], but found 1.5"):
        rushlight.tensor([0.5, 1.5]).cuda().bernoulli().tolist()
    assert rushlight.ones(2, device="cuda").bernoulli().tolist() == [1, 1]

"""Distributions against PyTorch's. Samplers that draw differently are held to their moments."""

import copy
import itertools
import math
import pickle

import pytest
import torch as oracle
from both import assert_same, error_of, same_on_both

import rushlight


def squashed(d, a, b):
    steps = [d.AffineTransform(a, -b), d.TanhTransform(cache_size=1), d.ExpTransform(), d.PowerTransform(b)]
    return d.TransformedDistribution(d.Normal(a, b / 4), steps)


def joined(d, a, b):
    steps = d.ComposeTransform([d.SoftplusTransform().inv.inv, d.IndependentTransform(d.SigmoidTransform(), 1)])
    return d.TransformedDistribution(d.Normal(a, b), steps)


def lower(a, b):
    return (a[..., None] * b[..., None, :]).tril()


# Each takes the package and two tensors of shape (2, 3), with elements between 0.1 and 0.9.
SAME_DRAWS = {
    "normal": lambda d, a, b: d.Normal(a, b[0]),
    "uniform": lambda d, a, b: d.Uniform(-a, b),
    "laplace": lambda d, a, b: d.Laplace(a, b),
    "cauchy": lambda d, a, b: d.Cauchy(a, b),
    "gumbel": lambda d, a, b: d.Gumbel(a, b),
    "exponential": lambda d, a, b: d.Exponential(a),
    "log_normal": lambda d, a, b: d.LogNormal(a, b),
    "bernoulli": lambda d, a, b: d.Bernoulli(a),
    "bernoulli_logits": lambda d, a, b: d.Bernoulli(logits=a - b),
    "geometric": lambda d, a, b: d.Geometric(a),
    "categorical": lambda d, a, b: d.Categorical(a),
    "categorical_logits": lambda d, a, b: d.Categorical(logits=a),
    "one_hot": lambda d, a, b: d.OneHotCategoricalStraightThrough(a),
    "multinomial": lambda d, a, b: d.Multinomial(5, logits=a),
    "scale_tril": lambda d, a, b: d.MultivariateNormal(a, scale_tril=lower(a, b)),
    "covariance": lambda d, a, b: d.MultivariateNormal(a, lower(a, b)[0] @ lower(a, b)[0].mT),
    "precision": lambda d, a, b: d.MultivariateNormal(a[0], precision_matrix=lower(a, b) @ lower(a, b).mT),
    "independent": lambda d, a, b: d.Independent(d.Normal(a, b), 1),
    "mixture": lambda d, a, b: d.MixtureSameFamily(d.Categorical(a), d.Normal(a, b)),
    "vector_mixture": lambda d, a, b: d.MixtureSameFamily(d.Categorical(a[:, 0]), d.Independent(d.Normal(a, b), 1)),
    "half_normal": lambda d, a, b: d.HalfNormal(a),
    "relaxed": lambda d, a, b: d.RelaxedBernoulli(b[0, 0], a),
    "relaxed_one_hot": lambda d, a, b: d.RelaxedOneHotCategorical(b[0, 0] + 1, a),
    "squashed": squashed,
    "joined": joined,
}
OTHER_DRAWS = {
    "gamma": lambda d, a, b: d.Gamma(4 * a, b),
    "chi2": lambda d, a, b: d.Chi2(4 * a),
    "beta": lambda d, a, b: d.Beta(4 * a, 2 * b),
    "dirichlet": lambda d, a, b: d.Dirichlet(3 * a),
    "student": lambda d, a, b: d.StudentT(9 + a, a, b),
    "poisson": lambda d, a, b: d.Poisson(20 * a),
    "negative_binomial": lambda d, a, b: d.NegativeBinomial(5 + b, a / 2),
    "binomial": lambda d, a, b: d.Binomial(7, a),
}
ALL = SAME_DRAWS | OTHER_DRAWS


def build(torch, name):
    a, b = ((0.1 + 0.8 * torch.rand(2, 3, dtype=torch.float64)).requires_grad_() for _ in range(2))
    return ALL[name](torch.distributions, a, b), (a, b)


def with_gradients(torch, value, leaves):
    if not value.requires_grad or not value.isfinite().all():
        return value.detach()
    found = torch.autograd.grad(value.sin().sum(), leaves, retain_graph=True, allow_unused=True)
    found = [torch.zeros_like(leaf) if grad is None else grad for leaf, grad in zip(leaves, found, strict=True)]
    return value, [grad.float() for grad in found]  # PyTorch's trigamma function has only nine digits.


@pytest.mark.parametrize("name", ALL)
def test_all_that_pytorch_computes(name):
    oracle.manual_seed(1)
    values = build(oracle, name)[0].sample((4,))
    questions = {
        **{key: lambda dist, x, key=key: getattr(dist, key) for key in ("mean", "mode", "variance", "stddev")},
        "entropy": lambda dist, x: dist.entropy(),
        "log_prob": lambda dist, x: dist.log_prob(x),
        "cdf": lambda dist, x: dist.cdf(x).detach(),
        "icdf": lambda dist, x: dist.icdf(x.sigmoid()),
        "support": lambda dist, x: dist.enumerate_support(),
        "expanded": lambda dist, x: copy.copy(dist).expand((4, *dist.batch_shape)).log_prob(x),
    }

    def answer(torch, question):
        torch.manual_seed(1)
        dist, leaves = build(torch, name)
        found = with_gradients(torch, question(dist, torch.tensor(values.numpy())), leaves)
        return found, dist.batch_shape, dist.event_shape, dist.has_rsample

    for key, question in questions.items():
        try:
            expected = answer(oracle, question)
        except NotImplementedError:
            continue
        if (name, key) != ("multinomial", "entropy"):  # PyTorch computes part of this in single precision.
            assert_same(answer(rushlight, question), expected, key)


@pytest.mark.parametrize("name", SAME_DRAWS)
@same_on_both
def test_seeded_samples(torch, name):
    dist, leaves = build(torch, name)
    drawn = [dist.sample(), dist.sample((5, 2))]
    return drawn, with_gradients(torch, dist.rsample((3,)), leaves) if dist.has_rsample else None


@pytest.mark.parametrize("name", OTHER_DRAWS)
def test_moments_of_samples_and_their_gradients(name):
    rushlight.manual_seed(0)
    dist, leaves = build(rushlight, name)
    count = 4000
    drawn = dist.rsample((count,)) if dist.has_rsample else dist.sample((count,))
    assert dist.support.check(drawn).all()
    assert ((drawn.mean(0) - dist.mean).abs() < 5 * dist.stddev / math.sqrt(count)).all()
    assert ((drawn.var(0) / dist.variance - 1).abs() < 0.3).all()
    if dist.has_rsample:
        found, exact = (with_gradients(rushlight, mean[..., 0], leaves)[1][0] for mean in (drawn.mean(0), dist.mean))
        assert (found - exact).abs().max() < 0.25 * exact.abs().max()


@pytest.mark.parametrize("concentration", [0.01, 0.5, 3.0, 400.0])
def test_gamma_samples_move_as_pytorchs_would(concentration):
    rushlight.manual_seed(0)
    a = rushlight.full((50,), concentration, dtype=rushlight.float64, requires_grad=True)
    drawn = rushlight.distributions.Gamma(a, 1.0).rsample()
    drawn.sum().backward()
    expected = oracle._standard_gamma_grad(*(oracle.tensor(x.tolist(), dtype=oracle.float64) for x in (a, drawn)))
    assert a.grad.tolist() == pytest.approx(expected.tolist(), rel=5e-3)  # PyTorch's is a fitted approximation.


_WITHOUT_KL = {"gumbel", "multinomial", "mixture", "vector_mixture", "squashed", "joined", "student"}
_WITHOUT_KL |= {"half_normal", "relaxed", "relaxed_one_hot", "negative_binomial"}
_PAIRS = [(name, name) for name in ALL if name not in _WITHOUT_KL]


@pytest.mark.parametrize("names", [*_PAIRS, *itertools.product(["uniform", "laplace", "gamma", "beta"], ["normal"])])
@same_on_both
def test_kl_divergence(torch, names):
    (p, ours), (q, theirs) = (build(torch, name) for name in names)
    return with_gradients(torch, torch.distributions.kl_divergence(p, q), (*ours, *theirs))


@same_on_both
def test_pickling(torch):
    return pickle.loads(pickle.dumps(squashed(torch.distributions, torch.ones(2), torch.ones(2)))).sample()


@same_on_both
def test_masked_categories(torch):
    d = torch.distributions
    masked, plain = d.Categorical(logits=torch.tensor([0.0, -math.inf, 1.0])), d.Categorical(torch.ones(3))
    return (
        masked.entropy(),
        masked.log_prob(torch.arange(3)),
        d.kl_divergence(masked, plain),
        d.kl_divergence(plain, masked),
    )


@same_on_both
def test_validation(torch):
    d, ones = torch.distributions, torch.ones(3)
    return [
        error_of(d.Normal, 0.0, -1.0),
        error_of(d.Normal, math.nan, 1.0),
        error_of(d.Normal, "0", 1.0),
        error_of(d.Uniform, 1.0, 0.0),
        error_of(d.Beta, 0.0, 1.0),
        error_of(d.Categorical),
        error_of(d.Categorical, ones, ones),
        error_of(d.OneHotCategorical, torch.tensor([2.0, -1.0])),
        error_of(d.MultivariateNormal, ones, -torch.eye(3)),
        error_of(d.Normal(ones, 1.0).log_prob, 0.5),
        error_of(d.Normal(ones, 1.0).log_prob, torch.ones(2)),
        error_of(d.Categorical(ones).log_prob, torch.tensor(3)),
        error_of(d.Bernoulli(0.5).log_prob, ones / 2),
        error_of(d.kl_divergence, d.Normal(0, 1), d.Categorical(ones)),
        d.Normal(0.0, -1.0, validate_args=False).mean,
        repr(d.Normal(0.0, 1.0)),
        repr(d.Categorical(logits=ones)),
    ]


@same_on_both
def test_a_subclass_with_its_own_rule(torch):
    d = torch.distributions

    class Unit(d.normal.Normal):
        def __init__(self, loc):
            super().__init__(loc, 1.0)

        def mode(self):
            return self.mean

    p, q = Unit(torch.ones(2)), Unit(torch.zeros(2))
    inherited = d.kl_divergence(p, q)
    d.register_kl(Unit, d.Normal)(lambda p, q: p.mode() * 7)
    return inherited, d.kl_divergence(p, q)

"""Random tensors. With the same seed, they hold the numbers that PyTorch's would on the CPU."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Unpack

from rushlight.core import dtypes
from rushlight.core.checks import as_int, as_number, require_floating, tensor_spec
from rushlight.core.dispatch import apply, overwrite
from rushlight.core.op import Op, primitive
from rushlight.core.random import Generator, with_draws
from rushlight.core.spec import Spec, broadcast_shapes
from rushlight.core.tensor import Tensor, uninitialized
from rushlight.ops.complex import view_as_real
from rushlight.ops.creation import Options, empty, empty_like
from rushlight.ops.destination import deliver
from rushlight.ops.pointwise import zero_gradient
from rushlight.ops.promotion import as_tensor_operand

_DIGITS = {dtypes.bfloat16: 8, dtypes.float16: 11, dtypes.float32: 24, dtypes.float64: 53}
_WIDE_SPAN = 2**28  # From this many values on, PyTorch spends 64 bits on each integer.
_LONGEST_PERMUTATION = (2**32 - 1) // 20 - 1  # It shuffles more than this in another way.


class Sample(Op):
    """Fills `target` with random numbers. `draws` holds the generator's state, so a replay repeats them."""


@primitive
class Uniform(Sample):
    def infer(self, target: Spec, draws: type, low: type, high: type) -> None:
        require_floating("uniform_", target)


@primitive
class Normal(Sample):
    def infer(self, target: Spec, draws: type, mean: type, std: type) -> None:
        require_floating("normal_", target)


@primitive
class Exponential(Sample):
    def infer(self, target: Spec, draws: type, rate: type) -> None:
        require_floating("exponential_", target)


@primitive
class Cauchy(Sample):
    def infer(self, target: Spec, draws: type, median: type, sigma: type) -> None:
        require_floating("cauchy_", target)


@primitive
class LogNormal(Sample):
    def infer(self, target: Spec, draws: type, mean: type, std: type) -> None:
        require_floating("log_normal_", target)


@primitive
class Geometric(Sample):
    def infer(self, target: Spec, draws: type, p: type) -> None:
        pass


@primitive
class Poisson(Op):
    def infer(self, draws: type, rates: Spec) -> Spec:
        require_floating("poisson", rates)
        return rates.new()

    def grad_rates(self, grad: Tensor) -> Tensor:
        return zero_gradient(grad)


@primitive
class Integers(Sample):
    """`low` plus a draw modulo `span`. A draw has 64 bits if `wide`, and otherwise 32."""

    wide: bool
    node_name = "RandomBackward0"

    def infer(self, target: Spec, draws: type, low: type, span: type) -> None:
        pass


@primitive
class Bernoulli(Sample):
    def infer(self, target: Spec, draws: type, p: Spec | type) -> None:
        if isinstance(p, Spec):
            require_floating("bernoulli", p)
            if broadcast_shapes(target.shape, p.shape) != target.shape:
                raise RuntimeError(f"bernoulli_: p of shape {p.shape} does not broadcast to {target.shape}")

    def grad_p(self, grad: Tensor) -> Tensor:
        return zero_gradient(grad)


@primitive
class Randperm(Sample):
    def infer(self, target: Spec, draws: type) -> None:
        if target.numel - 1 > _exact_integers(target.dtype)[1]:
            raise RuntimeError(f"randperm: {target.dtype} cannot hold all the numbers below n = {target.numel}")


@primitive
class NormalEach(Op):
    """Normal numbers, where `mean` or `std` has a value for each."""

    node_name = "NormalBackward3"

    def infer(self, draws: type, mean: Spec | type, std: Spec | type) -> Spec:
        specs = [each for each in (mean, std) if isinstance(each, Spec)]
        require_floating("normal", specs[0])
        return specs[0].new(broadcast_shapes(*(spec.shape for spec in specs)))

    # As in PyTorch, a sample is not a function of its parameters.
    def grad_mean(self, grad: Tensor) -> Tensor:
        return zero_gradient(grad)

    grad_std = grad_mean


@primitive
class Multinomial(Op):
    count: int
    replacement: bool

    def infer(self, draws: type, weights: Spec) -> Spec:
        if weights.ndim not in (1, 2) or not weights.shape[-1]:
            raise RuntimeError(f"multinomial: prob_dist must be 1 or 2 dim, with categories, but is {weights.shape}")
        require_floating("multinomial", weights)
        if self.count <= 0:
            raise RuntimeError(f"multinomial: cannot sample n_sample <= 0 samples, but got {self.count}")
        if self.count > weights.shape[-1] and not self.replacement:
            raise RuntimeError(
                f"multinomial: cannot sample {self.count} of {weights.shape[-1]} categories without replacement"
            )
        return weights.new((*weights.shape[:-1], self.count), dtypes.int64)


def _sample(op: Sample, target: Tensor, generator: Generator | None, *operands: object) -> Tensor:
    return with_draws(target, generator, lambda draws: overwrite(op, target, draws, *operands))


def _real(name: str, value: float | Tensor) -> float:
    return float(value if isinstance(value, Tensor) else as_number(name, value))


def _deviation(value: float | Tensor) -> float:
    std = _real("normal", value)
    if not std >= 0:
        raise RuntimeError(f"normal: expects std >= 0.0, but found std {std}")
    return std


@functools.cache
def _exact_integers(dtype: dtypes.dtype) -> tuple[int, int]:
    """The least and the greatest of the unbroken run of integers that `dtype` can hold."""
    if dtype.is_floating_point:
        return -(2 ** _DIGITS[dtype]), 2 ** _DIGITS[dtype]
    return (0, 1) if dtype is dtypes.bool else (dtypes.iinfo(dtype).min, dtypes.iinfo(dtype).max)


def _from_keyword(name: str, keywords: dict[str, Any], default: Any) -> Any:
    """PyTorch names an argument `from`, which Python cannot."""
    if unknown := keywords.keys() - {"from"}:
        raise TypeError(f"{name}() got an unexpected keyword argument {unknown.pop()!r}")
    return keywords.get("from", default)


def uniform_(
    input: Tensor, low: float = 0.0, /, to: float = 1.0, *, generator: Generator | None = None, **keywords: float
) -> Tensor:
    low, to = _real("uniform_", _from_keyword("uniform_", keywords, low)), _real("uniform_", to)
    if low > to:
        raise RuntimeError(f"uniform_: expects to return a [from, to) range, but found from={low} > to={to}")
    dtype = input._spec.dtype
    if not max(to - low, -low, to) <= (dtypes.finfo(dtype).max if dtype in _DIGITS else math.inf):
        raise RuntimeError(f"uniform_: the range from {low} to {to} is out of bounds for {dtype}")
    return _uniform(input, low, to, generator)


def _uniform(target: Tensor, low: float, high: float, generator: Generator | None) -> Tensor:
    dtype = target._spec.dtype
    _sample(Uniform(), view_as_real(target) if dtype.is_complex else target, generator, low, high)
    if dtype is dtypes.bfloat16:  # It was drawn in float32, and rounding must not reach the open end.
        target.detach().masked_fill_(target == high, low)
    return target


def _normal(target: Tensor, mean: float, std: float, generator: Generator | None) -> Tensor:
    if not target._spec.dtype.is_complex:
        return _sample(Normal(), target, generator, mean, std)
    _sample(Normal(), view_as_real(target), generator, mean, std / math.sqrt(2))  # Each part has half the variance.
    return target


def normal_(input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    return _normal(input, _real("normal", mean), _deviation(std), generator)


def _positive(name: str, role: str, value: float) -> float:
    number = _real(name, value)
    if not number > 0:
        raise RuntimeError(f"{name}: expects {role} > 0.0, but found {role}={number}")
    return number


def exponential_(input: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    return _sample(Exponential(), input, generator, _positive("exponential_", "lambda", lambd))


def cauchy_(input: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    return _sample(Cauchy(), input, generator, _real("cauchy_", median), _positive("cauchy_", "sigma", sigma))


def log_normal_(input: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None) -> Tensor:
    return _sample(LogNormal(), input, generator, _real("log_normal_", mean), _positive("log_normal_", "std", std))


def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    if not 0 < _real("geometric_", p) < 1:
        raise RuntimeError(f"geometric_: expects p to be in (0, 1), but got p={p}")
    return _sample(Geometric(), input, generator, float(p))


def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    return with_draws(input, generator, lambda draws: apply(Poisson(), draws, input))


def bernoulli_(input: Tensor, p: float | Tensor = 0.5, *, generator: Generator | None = None) -> Tensor:
    if not isinstance(p, Tensor):
        p = _real("bernoulli_", p)
        if not 0 <= p <= 1:
            raise RuntimeError(f"bernoulli_: expects p to be in [0, 1], but got p={p}")
    return _sample(Bernoulli(), input, generator, p)


def random_(input: Tensor, *bounds: int | None, generator: Generator | None = None, **keywords: int | None) -> Tensor:
    """Fill with integers: `random_(to)` or `random_(from, to)`. Without `to`, as many as the dtype holds exactly."""
    given = [*bounds, keywords.pop("to")] if "to" in keywords else [*bounds]
    if (first := _from_keyword("random_", keywords, None)) is not None:
        given.insert(0, first)
    if len(given) > 2:
        raise TypeError(f"random_: takes at most the bounds `from` and `to`, but got {given}")
    dtype = input._spec.dtype
    least, greatest = _exact_integers(dtype)
    if not given:
        return _sample(Integers(dtype.itemsize == 8), input, generator, 0, greatest + 1)
    low = as_int("random_", given[0]) if len(given) == 2 else 0
    high = greatest + 1 if given[-1] is None else as_int("random_", given[-1])
    if low >= high:
        raise RuntimeError(f"random_: expects 'from' to be less than 'to', but got from={low} >= to={high}")
    if low < least or high - 1 > greatest:
        raise RuntimeError(
            f"random_: the range from {low} to {high} is out of bounds for {dtype}, "
            f"which holds every integer only from {least} to {greatest}"
        )
    return _sample(Integers(high - low >= _WIDE_SPAN), input, generator, low, high - low)


def _create(fill: Callable[[Tensor], Tensor], new: Tensor) -> Tensor:
    """Fill what `empty` returned, which may already require grad."""
    fill(new.detach() if new._requires_grad else new)
    return new


def _integer_options(options: Options) -> Options:
    return options if options.get("dtype") or options.get("out") is not None else {**options, "dtype": dtypes.int64}


def rand(
    *sizes: Any, size: Sequence[int] | None = None, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    return _create(lambda new: _uniform(new, 0.0, 1.0, generator), empty(*sizes, size=size, **options))


def rand_like(input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    return _create(lambda new: uniform_(new, generator=generator), empty_like(input, **options))


def randn(
    *sizes: Any, size: Sequence[int] | None = None, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    return _create(lambda new: _normal(new, 0.0, 1.0, generator), empty(*sizes, size=size, **options))


def randn_like(input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    return _create(lambda new: normal_(new, generator=generator), empty_like(input, **options))


def _integer_range(name: str, *given: int | None) -> list[int]:
    bounds = [as_int(name, bound) for bound in given if bound is not None]
    if len(bounds) not in (1, 2):
        raise TypeError(f"{name}: takes `high` or `low, high`, but got {bounds}")
    return bounds


def randint(
    *arguments: Any,
    low: int | None = None,
    high: int | None = None,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`randint(high, size)` or `randint(low, high, size)`."""
    if size is None and arguments:
        arguments, size = arguments[:-1], arguments[-1]
    if not isinstance(size, tuple | list):
        raise TypeError(f"randint: argument 'size' must be a tuple of ints, not {size!r}")
    bounds = _integer_range("randint", low, *arguments, high)
    return _create(lambda new: random_(new, *bounds, generator=generator), empty(size, **_integer_options(options)))


def randint_like(
    input: Tensor,
    *arguments: int,
    low: int | None = None,
    high: int | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """`randint_like(input, high)` or `randint_like(input, low, high)`."""
    bounds = _integer_range("randint_like", low, *arguments, high)
    return _create(lambda new: random_(new, *bounds, generator=generator), empty_like(input, **options))


def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    if as_int("randperm", n) > _LONGEST_PERMUTATION:
        raise NotImplementedError(f"randperm: n above {_LONGEST_PERMUTATION} is not implemented, and n is {n}")
    return _create(lambda new: _sample(Randperm(), new, generator), empty(n, **_integer_options(options)))


def normal(
    mean: float | Tensor,
    std: float | Tensor = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Takes two numbers and a `size`, or else a tensor for `mean`, `std` or both."""
    if size is not None:
        center, spread = _real("normal", mean), _deviation(std)
        return _create(lambda new: normal_(new, center, spread, generator=generator), empty(size, **options))
    out = options.pop("out", None)
    if options or not (isinstance(mean, Tensor) or isinstance(std, Tensor)):
        raise TypeError("normal: needs a `size` if mean and std are both numbers, or to take a dtype or a device")
    mean = mean if isinstance(mean, Tensor) else _real("normal", mean)
    std = std if isinstance(std, Tensor) else _deviation(std)
    like = max((each for each in (mean, std) if isinstance(each, Tensor)), key=lambda each: each.is_cuda)
    return deliver("normal", with_draws(like, generator, lambda draws: apply(NormalEach(), draws, mean, std)), out)


def bernoulli(
    input: Tensor, p: float | None = None, *, generator: Generator | None = None, out: Tensor | None = None
) -> Tensor:
    result = uninitialized(tensor_spec("bernoulli", input).new())
    return deliver("bernoulli", bernoulli_(result, input if p is None else p, generator=generator), out)


def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
) -> Tensor:
    op, weights = Multinomial(as_int("multinomial", num_samples), replacement), as_tensor_operand("multinomial", input)
    return deliver("multinomial", with_draws(weights, generator, lambda draws: apply(op, draws, weights)), out)

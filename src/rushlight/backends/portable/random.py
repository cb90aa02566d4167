"""PyTorch's seeded numbers, from NumPy's Mersenne Twister. They are drawn on the host, a chunk at a time.

Each kernel's first operand is a `Draws`. Elements are filled in the order in which they lie in memory.
"""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rushlight.backends.interface import Array, Layout
from rushlight.backends.portable.registry import ArrayModule, kernel
from rushlight.backends.twister import Draws, State

NORMAL_BLOCK = 16  # From this many contiguous elements on, normal numbers are made in blocks.

_CHUNK = 1 << 14
_FEW = 32  # Drawing this many one by one is quicker than handing the state to NumPy and taking it back.
_BYTES_PER_DRAW = 80
_per_thread = threading.local()


class _Source:
    """Draws numbers, and on leaving its `with` block records the state that it reached."""

    def __init__(self, draws: Draws) -> None:
        words, position, self.spare_normal = draws.start
        if not hasattr(_per_thread, "engine"):
            _per_thread.engine = np.random.MT19937(0)  # Making one takes longer than most calls.
        self._draws, self._engine = draws, _per_thread.engine
        key = np.frombuffer(words, np.uint32).tolist()
        self._engine.state = {"bit_generator": "MT19937", "state": {"key": key, "pos": position}}

    def __enter__(self) -> _Source:
        return self

    def __exit__(self, *error: object) -> None:
        state = self._engine.state["state"]
        self._draws.end = State(state["key"].tobytes(), state["pos"], self.spare_normal)

    def bits(self, count: int, wide: bool) -> Array:
        """Unsigned numbers of 64 random bits if `wide`, and otherwise of 32."""
        raw: Array = self._engine.random_raw(2 * count if wide else count)
        return raw[::2] << 32 | raw[1::2] if wide else raw

    def unit(self, count: int, dtype: np.dtype[Any] | type = np.float64) -> Array:
        """Numbers in [0, 1), in float64, with as many random bits as `dtype` has digits, and at least 24."""
        digits = 53 if dtype == np.float64 else 24
        return (self.bits(count, digits > 32) & (1 << digits) - 1) / (1 << digits)

    @contextlib.contextmanager
    def one_by_one(self) -> Iterator[Callable[[], float]]:
        """A function that draws like `unit`. It draws ahead, and on leaving gives back what was not used."""
        start, used = self._engine.state, 0

        def units() -> Iterator[float]:
            nonlocal used
            while True:
                for unit in self.unit(256).tolist():
                    used += 1
                    yield unit

        yield units().__next__
        self._engine.state = start
        self._engine.random_raw(2 * used, output=False)

    def normal_singly(self, count: int) -> Array:
        values = np.array([] if self.spare_normal is None else [self.spare_normal])
        angles, radii = self.unit((count - values.size + 1) // 2 * 2).reshape(-1, 2).T
        values = np.append(values, _box_muller(np.log1p(-radii), 2 * math.pi * angles))
        self.spare_normal = float(values[count]) if values.size > count else None
        return values[:count]

    def normal_blocks(self, count: int, dtype: np.dtype[Any]) -> Array:
        blocks = self.unit(count, dtype).astype(np.promote_types(dtype, np.float32)).reshape(-1, 2, NORMAL_BLOCK // 2)
        return _box_muller(np.log(1 - blocks[:, 0]), 2 * math.pi * blocks[:, 1]).astype(np.float64)

    def exponential(self, count: int, rate: float = 1) -> Array:
        values: Array = -1 / rate * np.log1p(-self.unit(count))
        return values


def _box_muller(logarithms: Array, angles: Array) -> Array:
    radii = np.sqrt(-2 * logarithms)
    return np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=1).ravel()


def _memory_order(array: Array) -> list[int]:
    return sorted(range(array.ndim), key=lambda axis: -array.strides[axis])


def _fill(xp: ArrayModule, out: Array, values: Callable[[int], Array]) -> None:
    """Fill `out` from `values(count)`, a chunk at a time."""
    ordered = out.transpose(_memory_order(out))
    flat = ordered.reshape(-1) if ordered.flags.c_contiguous else ordered.flat
    for first in range(0, out.size, _CHUNK):
        flat[first : first + _CHUNK] = xp.asarray(values(min(_CHUNK, out.size - first)).astype(out.dtype))


def _one_chunk(*operands: object, out: Layout, **parameters: object) -> int:
    return _BYTES_PER_DRAW * min(out.numel, _CHUNK)


def _all_at_once(*operands: object, out: Layout, **parameters: object) -> int:
    return _BYTES_PER_DRAW * max(layout.numel for layout in (*operands, out) if isinstance(layout, Layout))


@kernel(temporaries=_one_chunk)
def uniform(xp: ArrayModule, draws: Draws, low: float, high: float, *, out: Array) -> None:
    working = np.promote_types(out.dtype, np.float32)
    start, width = working.type(low), working.type(high) - working.type(low)

    def values(count: int) -> Array:
        rounded = (source.unit(count, out.dtype) * width + start).astype(working).astype(out.dtype)
        return np.where(rounded == high, low, rounded)  # Rounding must not reach the open end.

    with _Source(draws) as source:
        _fill(xp, out, values)


@kernel(temporaries=_one_chunk)
def normal(xp: ArrayModule, draws: Draws, mean: float, std: float, *, out: Array) -> None:
    with _Source(draws) as source:
        if out.size < NORMAL_BLOCK or not out.flags.c_contiguous:
            _fill(xp, out, lambda count: source.normal_singly(count) * std + mean)
            return
        working = np.promote_types(out.dtype, np.float32).type

        def values(count: int) -> Array:
            return source.normal_blocks(count, out.dtype) * float(working(std)) + float(working(mean))

        flat, extra = out.reshape(-1), out.size % NORMAL_BLOCK
        _fill(xp, flat[: out.size - extra], values)
        if extra:
            if out.dtype != np.float16:
                source.unit(extra, out.dtype)  # Drawn and never used.
            _fill(xp, flat[-NORMAL_BLOCK:], values)


@kernel(temporaries=_one_chunk)
def normal_each(xp: ArrayModule, draws: Draws, mean: Array | float, std: Array | float, *, out: Array) -> None:
    if isinstance(std, float):
        normal(xp, draws, 0, std, out=out)
    else:
        if std.size and not std.min() >= 0:
            raise RuntimeError(f"normal: expects all elements of std >= 0.0, but found {std.min()}")
        normal(xp, draws, 0, 1, out=out)
        out *= std
    out += mean


@kernel(temporaries=_one_chunk)
def exponential(xp: ArrayModule, draws: Draws, rate: float, *, out: Array) -> None:
    with _Source(draws) as source:
        _fill(xp, out, lambda count: source.exponential(count, rate))


@kernel(temporaries=_one_chunk)
def cauchy(xp: ArrayModule, draws: Draws, median: float, sigma: float, *, out: Array) -> None:
    with _Source(draws) as source:
        _fill(xp, out, lambda count: median + sigma * np.tan(math.pi * (source.unit(count) - 0.5)))


@kernel(temporaries=_one_chunk)
def log_normal(xp: ArrayModule, draws: Draws, mean: float, std: float, *, out: Array) -> None:
    with _Source(draws) as source:
        _fill(xp, out, lambda count: np.exp(source.normal_singly(count) * std + mean))


@kernel(temporaries=_one_chunk)
def geometric(xp: ArrayModule, draws: Draws, p: float, *, out: Array) -> None:
    with _Source(draws) as source:
        _fill(xp, out, lambda count: np.ceil(np.log(source.unit(count)) / math.log1p(-p)))


def _poisson_count(rate: float, unit: Callable[[], float]) -> int:
    """Knuth's product of uniform numbers for small rates, and else Hörmann's transformed rejection (1993)."""
    if rate < 10:
        count, product, floor = 0, unit() if rate else 0, math.exp(-rate)
        while product > floor:
            count, product = count + 1, product * unit()
        return count
    b = 0.931 + 2.53 * math.sqrt(rate)
    a, scale, sure = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4), 0.9277 - 3.6224 / (b - 2)
    while True:
        u, v = unit() - 0.5, unit()
        margin = 0.5 - abs(u)
        if margin < 0.013 and v >= margin:
            continue
        count = math.floor((2 * a / margin + b) * u + rate + 0.43)
        if margin >= 0.07 and v <= sure:
            return count
        if count >= 0:
            log_mass = count * math.log(rate) - rate - math.lgamma(count + 1)
            if not v or math.log(v * scale / (a / margin**2 + b)) <= log_mass:
                return count


@kernel(temporaries=_one_chunk)
def poisson(xp: ArrayModule, draws: Draws, rates: Array, *, out: Array) -> None:
    if not 0 <= rates.min() <= rates.max() < 2.0**63:
        raise RuntimeError(
            f"poisson: invalid Poisson rate, expected it to be non-negative and below 2**63, but it ranges from "
            f"{rates.min()} to {rates.max()}"
        )
    remaining = map(float, rates.flat)
    with _Source(draws) as source, source.one_by_one() as unit:
        _fill(xp, out, lambda count: np.array([_poisson_count(next(remaining), unit) for _ in range(count)], float))


@kernel(temporaries=_one_chunk)
def integers(xp: ArrayModule, draws: Draws, low: int, span: int, *, wide: bool, out: Array) -> None:
    if out.size <= _FEW and out.flags.c_contiguous and not wide:
        state, numbers = draws.start, []
        for _ in range(out.size):
            drawn, state = state.draw()
            numbers.append(low + drawn % span)
        out.reshape(-1)[:], draws.end = xp.asarray(numbers), state
        return

    def values(count: int) -> Array:
        bits = source.bits(count, wide)
        return (bits % span + low % 2**64 if span < 2**64 else bits).view(np.int64)

    with _Source(draws) as source:
        _fill(xp, out, values)


@kernel(temporaries=_one_chunk)
def bernoulli(xp: ArrayModule, draws: Draws, p: Array | float, *, out: Array) -> None:
    with _Source(draws) as source:
        if isinstance(p, float):
            _fill(xp, out, lambda count: source.unit(count) < p)
            return
        if p.size and not 0 <= p.min() <= p.max() <= 1:
            raise RuntimeError(f"bernoulli: expects p to be in [0, 1], but it ranges from {p.min()} to {p.max()}")
        chances = xp.broadcast_to(p, out.shape).transpose(_memory_order(out)).flat
        chunks = (chances[first : first + _CHUNK] for first in range(0, out.size, _CHUNK))
        _fill(xp, out, lambda count: xp.asarray(source.unit(count, p.dtype)) < next(chunks))


@kernel(temporaries=_all_at_once)
def randperm(xp: ArrayModule, draws: Draws, *, out: Array) -> None:
    items = list(range(out.size))
    with _Source(draws) as source:
        for index, bits in enumerate(source.bits(max(out.size - 1, 0), wide=False).data):
            other = index + bits % (out.size - index)
            items[index], items[other] = items[other], items[index]
    out[...] = xp.asarray(items)


@kernel(temporaries=_all_at_once)
def multinomial(xp: ArrayModule, draws: Draws, weights: Array, *, count: int, replacement: bool, out: Array) -> None:
    if not weights.size:
        return
    if not 0 <= weights.min() <= weights.max() < math.inf:
        raise RuntimeError(
            "multinomial: probability tensor contains either `inf`, `nan` or element < 0: "
            f"it ranges from {weights.min()} to {weights.max()}"
        )
    if not weights.any(-1).all():
        raise RuntimeError("multinomial: invalid multinomial distribution (sum of probabilities <= 0)")
    with _Source(draws) as source:
        if replacement and count > 1:
            for row, chosen in zip(xp.atleast_2d(weights), xp.atleast_2d(out), strict=True):
                bounds = xp.cumsum(row, dtype=xp.promote_types(row.dtype, xp.float32))
                found = xp.searchsorted(bounds / bounds[-1], xp.asarray(source.unit(count)))
                chosen[...] = xp.minimum(found, row.size - 1)
            return
        # A race: each category arrives after an exponential time, at the rate of its weight.
        speeds = xp.empty_like(weights)
        _fill(xp, speeds, source.exponential)
        xp.divide(weights, speeds, out=speeds)
        out[...] = speeds.argmax(-1, keepdims=True) if count == 1 else xp.argsort(-speeds, kind="stable")[..., :count]

"""Assertions for tests of numerical code."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rushlight.backends.interface import Array
from rushlight.core import devices, dtypes
from rushlight.core.tensor import read
from rushlight.ops.exchange import tensor
from rushlight.tensor import Tensor

__all__ = ["assert_allclose", "assert_close"]

_TOLERANCES = {  # Relative and absolute. Other dtypes must be equal.
    dtypes.float16: (1e-3, 1e-5),
    dtypes.bfloat16: (1.6e-2, 1e-5),
    dtypes.float32: (1.3e-6, 1e-5),
    dtypes.float64: (1e-7, 1e-7),
}
_OLD_TOLERANCES = {dtypes.float16: (1e-3, 1e-3), dtypes.float32: (1e-4, 1e-5), dtypes.float64: (1e-5, 1e-8)}
_NUMBERS = {bool: dtypes.bool, int: dtypes.int64, float: dtypes.float64, complex: dtypes.complex128}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Assert that `|actual - expected| <= atol + rtol * |expected|`, with tolerances that suit the dtype by default.

    Takes tensors, arrays, numbers, and sequences or mappings of them. There is one layout, so that check cannot fail.
    """
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        raise ValueError(f"assert_close: Both 'rtol' and 'atol' must be specified or omitted, but got {rtol=}, {atol=}")
    wanted = {"shape": True, "device": check_device, "dtype": check_dtype, "stride": check_stride}
    tolerances = None if rtol is None or atol is None else (rtol, atol)
    comparison = _Comparison([name for name in wanted if wanted[name]], tolerances, equal_nan, allow_subclasses)
    for path, problem in comparison.problems(actual, expected, ""):
        text = f"{problem}\n\nThe failure occurred for item {path}" if path else problem
        raise AssertionError(msg(text) if callable(msg) else text if msg is None else msg)


def assert_allclose(
    actual: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = True,
    msg: str = "",
) -> None:
    warnings.warn("assert_allclose is deprecated. Use assert_close", FutureWarning, stacklevel=2)
    actual = actual if isinstance(actual, Tensor) else tensor(actual)
    expected = expected if isinstance(expected, Tensor) else tensor(expected, dtype=actual.dtype)
    if rtol is None and atol is None:
        rtol, atol = _loosest(_OLD_TOLERANCES, actual, expected)
    assert_close(actual, expected, rtol=rtol, atol=atol, equal_nan=equal_nan, check_dtype=False, msg=msg or None)


def _loosest(table: Mapping[dtypes.dtype, tuple[float, float]], *tensors: Tensor) -> tuple[float, float]:
    relative, absolute = zip(*(table.get(each.dtype.to_real(), (0, 0)) for each in tensors), strict=True)
    return max(relative), max(absolute)


def _is_sequence(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def _number_as_tensor(value: Any) -> Tensor | None:
    value = value.item() if isinstance(value, np.generic) else value
    dtype = next((dtype for kind, dtype in _NUMBERS.items() if isinstance(value, kind)), None)
    return None if dtype is None else tensor(value, dtype=dtype, device=devices.CPU)


class _Comparison(NamedTuple):
    attributes: list[str]
    tolerances: tuple[float, float] | None
    equal_nan: bool
    allow_subclasses: bool

    def problems(self, actual: Any, expected: Any, path: str) -> Iterator[tuple[str, str]]:
        if _is_sequence(actual) and _is_sequence(expected):
            if len(actual) != len(expected):
                yield path, f"The length of the sequences mismatch: {len(actual)} != {len(expected)}"
            for index, pair in enumerate(zip(actual, expected, strict=False)):
                yield from self.problems(*pair, f"{path}[{index}]")
        elif isinstance(actual, Mapping) and isinstance(expected, Mapping):
            missing, extra = [key for key in expected if key not in actual], [k for k in actual if k not in expected]
            if missing or extra:
                yield path, f"The keys of the mappings do not match: the actual one lacks {missing} and adds {extra}"
            for key in actual:
                yield from self.problems(actual[key], expected[key], f"{path}[{key!r}]")
        elif actual is None or expected is None:
            if actual is not expected:
                yield path, f"None mismatch: {actual} is not {expected}"
        elif problem := self._mismatch(*self._as_tensors(actual, expected)):
            yield path, problem

    def _as_tensors(self, actual: Any, expected: Any) -> tuple[Tensor, Tensor]:
        first, second = _number_as_tensor(actual), _number_as_tensor(expected)
        if first is not None and second is not None:
            return first, second
        related = isinstance(actual, type(expected)) or isinstance(expected, type(actual))
        if type(actual) is type(expected) or (related and self.allow_subclasses):
            if isinstance(actual, Tensor):
                return actual, expected
            if isinstance(actual, np.ndarray):
                return tensor(actual, device=devices.CPU), tensor(expected, device=devices.CPU)
        raise TypeError(f"assert_close: cannot compare inputs of type {type(actual)} and {type(expected)}")

    def _mismatch(self, actual: Tensor, expected: Tensor) -> str | None:
        for name in self.attributes:
            found, wanted = (each.stride() if name == "stride" else getattr(each, name) for each in (actual, expected))
            if found != wanted:
                return f"The values for attribute {name!r} do not match: {found} != {wanted}."
        if devices.META in (actual.device, expected.device):
            return None
        rtol, atol = self.tolerances or _loosest(_TOLERANCES, actual, expected)
        common = dtypes.promote_types(actual.dtype, expected.dtype)
        exact = not (common.is_differentiable or rtol or atol)  # float64 would confuse large integers.
        wide = np.int64 if exact else np.complex128 if common.is_complex else np.float64
        ours, theirs = read(actual).astype(wide), read(expected).astype(wide)
        with np.errstate(all="ignore"):
            close = ours == theirs if exact else np.isclose(ours, theirs, rtol, atol, self.equal_nan)
            return None if close.all() else _describe(ours, theirs, ~close, rtol, atol)


def _describe(actual: Array, expected: Array, wrong: Array, rtol: float, atol: float) -> str:
    verdict = "close" if rtol or atol else "equal"
    if actual.ndim:
        count = f"{wrong.sum()} / {wrong.size} ({wrong.mean():.1%})"
        lines = [f"Tensor-likes are not {verdict}!\n", f"Mismatched elements: {count}"]
    else:
        lines = [f"Scalars are not {verdict}!\n", f"Expected {expected} but got {actual}."]
    gap = np.abs(actual - expected)
    for kind, difference, allowed in ("absolute", gap, atol), ("relative", gap / np.abs(expected), rtol):
        index = tuple(map(int, np.unravel_index(np.where(wrong, difference, -1).argmax(), wrong.shape)))
        line = f"{kind} difference: {difference[index]}"
        line = f"Greatest {line} at index {index}" if index else line.capitalize()
        lines.append(f"{line} (up to {allowed} allowed)" if rtol or atol else line)
    return "\n".join(lines)

"""From a list of samples to one batch of the same structure."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from rushlight.core import dtypes
from rushlight.ops.exchange import as_tensor, tensor
from rushlight.ops.joining import stack
from rushlight.tensor import Tensor
from rushlight.utils._containers import is_namedtuple, rebuilt
from rushlight.utils.data._utils import stacking

Rules: TypeAlias = dict[type | tuple[type, ...], Callable[..., Any]]

_NOT_NUMBERS = "SUO"  # NumPy's kinds for strings and objects.
default_collate_err_msg_format = (
    "default_collate: batch must contain tensors, numpy arrays, numbers, dicts or lists; found {}"
)


def default_convert(data: Any) -> Any:
    """Turn the NumPy arrays and numbers inside one sample into tensors."""
    if isinstance(data, np.ndarray | np.generic):
        return data if data.dtype.kind in _NOT_NUMBERS else as_tensor(data)
    if isinstance(data, Mapping):
        return rebuilt(data, {key: default_convert(data[key]) for key in data})
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _sequence_like(data, [default_convert(each) for each in data])
    return data


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack the samples' tensors, arrays and numbers along a new first dimension, keeping their nesting."""
    return collate(batch, collate_fn_map=default_collate_fn_map)


def collate(batch: Sequence[Any], *, collate_fn_map: Rules | None = None) -> Any:
    """Walk the samples together, and join their leaves by the rule for the first one's type."""
    first, rules = batch[0], collate_fn_map or {}
    rule = rules.get(type(first)) or next((rule for kind, rule in rules.items() if isinstance(first, kind)), None)
    if rule is not None:
        return rule(batch, collate_fn_map=collate_fn_map)
    if isinstance(first, Mapping):
        columns = {key: collate([sample[key] for sample in batch], collate_fn_map=collate_fn_map) for key in first}
        return rebuilt(first, columns)
    if not isinstance(first, Sequence):
        raise TypeError(default_collate_err_msg_format.format(type(first)))
    lengths = sorted(set(map(len, batch)))
    if len(lengths) > 1:
        raise RuntimeError(
            f"default_collate: each element in list of batch should be of equal size, but got lengths {lengths}. "
            "Pad the samples, or pass a collate_fn that does"
        )
    return _sequence_like(first, [collate(each, collate_fn_map=collate_fn_map) for each in zip(*batch, strict=True)])


def _sequence_like(model: Any, items: list[Any]) -> Any:
    """A plain tuple becomes a list, as in PyTorch."""
    return items if isinstance(model, tuple) and not is_namedtuple(model) else rebuilt(model, items)


def collate_tensor_fn(batch: Sequence[Tensor], *, collate_fn_map: Rules | None = None) -> Tensor:
    stacked = stacking.stack_tensors(batch) if stacking.lender else None
    return stack(list(batch)) if stacked is None else stacked


def _collate_arrays(batch: Sequence[Any], *, collate_fn_map: Rules | None = None) -> Any:
    if batch[0].dtype.kind in _NOT_NUMBERS:
        raise TypeError(default_collate_err_msg_format.format(batch[0].dtype))
    if stacking.lender and (collate_fn_map or {}).get(Tensor) is collate_tensor_fn:
        stacked = stacking.stack_arrays(batch)
        if stacked is not None:
            return stacked
    return collate([as_tensor(each) for each in batch], collate_fn_map=collate_fn_map)


def _collate_numbers(batch: Sequence[Any], *, collate_fn_map: Rules | None = None) -> Tensor:
    return tensor(batch, dtype=dtypes.float64 if isinstance(batch[0], float) else None)


def _collate_strings(batch: Sequence[Any], *, collate_fn_map: Rules | None = None) -> Sequence[Any]:
    return batch


default_collate_fn_map: Rules = {
    Tensor: collate_tensor_fn,
    np.ndarray: _collate_arrays,
    (np.bool_, np.number): _collate_numbers,
    float: _collate_numbers,
    int: _collate_numbers,
    str: _collate_strings,
    bytes: _collate_strings,
}

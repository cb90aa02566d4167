"""Chooses between a tuned kernel and the portable one."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from rushlight.backends.cpu.widening import is_narrow, needs_widening, widened
from rushlight.backends.interface import Launch, Layout
from rushlight.backends.portable import registry as portable

Library: TypeAlias = Any  # One `_kernels_*` extension.
Planner = TypeVar("Planner", bound=Callable[..., Launch | None])

FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
MAX_DIMS = 8  # kMaxDims in csrc/kernels/array.h.

_planners: dict[str, Callable[..., Launch | None]] = {}
_taking_bfloat16: set[str] = set()


def tuned(*, name: str | None = None, bfloat16: bool = False) -> Callable[[Planner], Planner]:
    """Register `planner(library, *operands, **parameters, out)`, which sees layouts in place of arrays.

    It returns None to leave the work to the portable kernel. It never sees an empty array, nor one of more than
    `MAX_DIMS` dimensions. Its choice may depend on nothing but its arguments. Unless it takes `bfloat16`, or if it
    declines that, it is asked about float32 copies.
    """

    def register(planner: Planner) -> Planner:
        _planners[name or planner.__name__] = planner
        if bfloat16:
            _taking_bfloat16.add(name or planner.__name__)
        return planner

    return register


def is_float(layout: Layout) -> bool:
    """For a planner that takes bfloat16."""
    return layout.dtype in FLOATS or is_narrow(layout, "bfloat16")


def _suits(name: str, layout: Layout) -> bool:
    has_dtype = layout.dtype.kind in "biuf" or (name in _taking_bfloat16 and is_float(layout))
    return layout.numel > 0 and layout.ndim <= MAX_DIMS and has_dtype


def is_tuned(name: str) -> bool:
    portable.import_families(f"{__package__}.tuned")
    return name in _planners


def load_library(instruction_set: str) -> Library:
    return importlib.import_module(f"{__package__}._kernels_{instruction_set}")


def resolve(
    library: Library | None,
    name: str,
    operands: Sequence[object],
    results: Sequence[Layout],
    parameters: Mapping[str, Any],
) -> Launch:
    portable.import_families(f"{__package__}.tuned")
    layouts = [layout for layout in (*operands, *results) if isinstance(layout, Layout)]
    if library and name in _planners and all(_suits(name, layout) for layout in layouts):
        launch = _planners[name](library, *operands, **parameters, out=portable.one_or_all(results))
        if launch is not None:
            return launch
    if needs_widening(name, layouts):
        return widened(lambda kernel, *each: resolve(library, kernel, *each), name, operands, results, parameters)
    return portable.resolve(np, name, operands, results, parameters)

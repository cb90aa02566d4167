"""Entries of PyTorch's `op_db` that cannot be compared as they stand. Each module here has a family's `NOTES`.

`NOTES` maps an entry's full name, such as "max.binary", to a `Note`.
"""

import dataclasses
import importlib
import pkgutil
from collections.abc import Callable


@dataclasses.dataclass(frozen=True)
class Note:
    reason: str
    # `call(torch, op, *args, **kwargs)` stands for `op(*args, **kwargs)` on each framework. What it returns is
    # compared and differentiated, so it can turn an ambiguous result into an invariant.
    call: Callable | None = None
    # Compare what the entry's `gradcheck_wrapper` and the sample's `output_process_fn_grad` make of the result.
    wrapped: bool = False
    # `unless(*args, **kwargs)` is true of PyTorch's arguments for the samples that are left out.
    unless: Callable | None = None
    tolerance: float = 1  # Multiplies the usual tolerances.
    gradients: bool = True
    absent: bool = False  # The name exists only to say that Rushlight lacks the operation.


def layout_only(torch, op, *args, **kwargs):
    """A `call` for results whose elements are undefined."""
    result = op(*args, **kwargs)
    return tuple(result.shape), result.stride() if result.numel() else (), str(result.dtype), result.requires_grad


def all_notes():
    modules = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return {name: note for module in modules for name, note in module.NOTES.items()}

"""How a primitive operation is declared."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar, dataclass_transform


class Rule(NamedTuple):
    """A method that computes gradients, and the names of what it reads."""

    method: Callable[..., Any]
    reads: tuple[str, ...]


class _Interning(type):
    """Equal arguments give the same object, so that an operation is cheap to make, and hashes by identity."""

    if not TYPE_CHECKING:
        __call__ = functools.lru_cache(maxsize=4096, typed=True)(type.__call__)


class Op(metaclass=_Interning):
    """A primitive. Its fields are the kernel's parameters; they must be hashable, and take few distinct values.

    `infer(self, *operands)` checks the operands and returns the `Spec` of the result, or a tuple of them. It sees
    a `Spec` for each tensor, None for None, and just the type of any other operand (`float`, say). Its answer is
    cached, so a number that changes from call to call belongs among the operands.

    Gradients come from one method for each differentiable operand, `grad_<operand>(self, grad, ...)`, or from one
    `backward(self, grad, ...)` that returns a gradient or None for each of the leading operands. Further
    parameters say what the rule reads, and the node saves nothing else:

    - the name of an operand or of a result: that tensor or number;
    - such a name with `_spec` appended: its `Spec`, which keeps no data alive; `specs`: those of all operands;
    - `needs`: a bool for each operand, true where a gradient is wanted;
    - `total`, in a rule for one operand: None, or a dense tensor of that operand's shape and dtype, which has its
      gradient so far. Given one, the rule adds its own part to it in place, and what it returns is ignored.

    The engine sums a gradient over broadcast dimensions and casts it to its operand's dtype. Rules are written in
    operations, so they can be differentiated again. They run with `is_grad_enabled()` true only in that case.
    """

    kernel: ClassVar[str]  # Defaults to the class's name in snake case.
    node_name: ClassVar[str]  # The type name of `grad_fn`. Defaults to the class's name and "Backward0".
    results: ClassVar[tuple[str, ...]] = ("out",)
    # How many leading results have gradients; None for all. Unless it is 1, `grad` is a tuple and may hold Nones.
    differentiable: ClassVar[int | None] = 1
    # Whether the rules are right as they stand for complex results, up to a conjugation that the engine adds.
    # Otherwise they must give PyTorch's complex gradients themselves, as those that only move elements do.
    holomorphic: ClassVar[bool] = True
    # A saved operand that the last rule passes to `consume_saved`, in place of passing its gradient to `consume`.
    spends: ClassVar[str | None] = None
    # The operands that `next_functions` and a node's hooks list, in PyTorch's order, even if they are None or numbers.
    # By default, the tensors that can have a gradient. One that needs a gradient is always listed.
    lists: ClassVar[tuple[str, ...] | None] = None

    operands: ClassVar[tuple[str, ...]]
    rules: ClassVar[dict[int, Rule]]
    joint_rule: ClassVar[Rule | None]

    infer: Callable[..., Any]

    def flops(self, *operands: Any) -> int:
        """Arithmetic beyond a few steps for each element, which eviction weighs. Takes what `infer` takes."""
        return 0

    def parameters(self) -> dict[str, Any]:
        return vars(self)


class ViewOp(Op):
    """An operation that computes nothing, and so has no kernel.

    `infer(self, x)` returns a list with the `Spec` of each view and its offset from the first element of `x`.
    """

    holomorphic = False


OpClass = TypeVar("OpClass", bound=type[Op])
primitives: list[type[Op]] = []


@dataclass_transform()
def primitive(cls: OpClass) -> OpClass:
    # Compiling a dataclass's methods for each of some 300 primitives would be a third of the time of the import.
    cls.__doc__ = cls.__doc__ or cls.__name__
    dataclasses.dataclass(init=False, repr=False, eq=False)(cls)
    for name, method in {"__init__": _set_fields, "__eq__": object.__eq__, "__hash__": object.__hash__}.items():
        setattr(cls, name, method)
    if "kernel" not in vars(cls):
        cls.kernel = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()
    if "node_name" not in vars(cls):
        cls.node_name = f"{cls.__name__}Backward0"
    cls.operands = _parameter_names(cls.infer)[1:]
    found = {index: _rule(cls, f"grad_{name}") for index, name in enumerate(cls.operands)}
    cls.rules = {index: rule for index, rule in found.items() if rule}
    cls.joint_rule = _rule(cls, "backward")
    primitives.append(cls)
    return cls


def _set_fields(op: Any, *args: Any, **kwargs: Any) -> None:
    by_position, defaults = _fields_of(op.__class__)
    given = dict(zip(by_position[: len(args)], args, strict=True), **kwargs)
    fields = defaults | given
    if len(fields) > len(defaults) or any(value is dataclasses.MISSING for value in fields.values()):
        raise TypeError(f"{type(op).__name__} takes {list(defaults)}, but got {list(given)}")
    vars(op).update(fields)


@functools.cache
def _fields_of(cls: Any) -> tuple[list[str], dict[str, Any]]:
    fields = dataclasses.fields(cls)
    return [field.name for field in fields if not field.kw_only], {field.name: field.default for field in fields}


def _parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.getargs(function.__code__).args)


def _rule(cls: type[Op], name: str) -> Rule | None:
    method = getattr(cls, name, None)
    if method is None:
        return None
    reads = _parameter_names(method)[2:]
    for read in reads:
        if read.removesuffix("_spec") not in (*cls.operands, *cls.results, "needs", "specs", "total"):
            raise TypeError(f"{cls.__name__}.{name} reads {read!r}, which is neither an operand nor a result")
    return Rule(method, reads)

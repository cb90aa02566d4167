"""The node of a primitive: saves what its rules read, and calls them."""

from __future__ import annotations

import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rushlight.core.modes import state
from rushlight.core.node import Edge, Gradients, Needs, Node, named
from rushlight.core.op import Op, Rule
from rushlight.core.saved import Saved, already_freed
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, detached, is_sole_holder, uninitialized
from rushlight.memory.origin import Origin


class _Gap(NamedTuple):
    """An argument of a rule that the node saves."""

    place: int  # Among the arguments, after the gradient.
    slot: int
    spec: Any
    output: int | None  # Its number, if it is a result that has a gradient.


class _Call(NamedTuple):
    """A rule, with its arguments as far as they are known before the operation runs."""

    operand: int | None  # The one whose gradient it gives. None for all of them.
    rule: Callable[..., Any]
    arguments: list[Any]
    gaps: list[_Gap]
    total: int | None  # The place of that argument.


class Route:
    """How to differentiate an operation when just some of its operands need a gradient."""

    __slots__ = ("adders", "calls", "needs", "saved_operands", "saved_results")

    def __init__(self, needs: Needs, calls: list[_Call]) -> None:
        self.needs, self.calls = needs, calls
        self.adders = [call.operand for call in calls if call.total is not None and call.operand is not None]
        slots = sorted({gap.slot for call in calls for gap in call.gaps})
        self.saved_operands = [slot for slot in slots if slot < len(needs)]
        self.saved_results = [slot for slot in slots if slot >= len(needs)]


class Derivative:
    """How to differentiate one operation on one set of specs. Slots number its operands, then its results."""

    def __init__(self, op: Op, operand_specs: Sequence[Any], result_specs: Sequence[Spec]) -> None:
        self.op, self.operand_count = op, len(operand_specs)
        self.result_specs = result_specs[: op.differentiable]
        self.takes_one_gradient = op.differentiable == 1
        self.node_class: type[OpNode] = named(OpNode, op.node_name)
        self.specs = *operand_specs, *result_specs
        exists = any(spec.dtype.is_differentiable for spec in self.result_specs)
        # The places of the operands that can have a gradient.
        self.differentiable = [
            place
            for place, spec in enumerate(operand_specs)
            if exists and isinstance(spec, Spec) and (op.joint_rule is not None or place in op.rules)
        ]
        self.conjugates = op.holomorphic and any(spec.dtype.is_complex for spec in self.result_specs)
        self.routes: dict[int, Route] = {}

    def route(self, wanted: int) -> Route:
        """`wanted` has a bit for each operand. Hot paths look in `routes` first."""
        if wanted not in self.routes:
            needs = tuple(bool(wanted >> place & 1) for place in range(self.operand_count))
            rules = {place: rule for place, rule in self.op.rules.items() if needs[place]}
            chosen = [(None, self.op.joint_rule)] if self.op.joint_rule else rules.items()
            self.routes[wanted] = Route(needs, [self._prepare(place, rule, needs) for place, rule in chosen])
        return self.routes[wanted]

    def _prepare(self, operand: int | None, rule: Rule, needs: Needs) -> _Call:
        slots = {name: index for index, name in enumerate(self.op.operands)}
        slots |= {name: index for index, name in enumerate(self.op.results, self.operand_count)}
        total = rule.reads.index("total") if "total" in rule.reads and not self.conjugates else None
        call = _Call(operand, types.MethodType(rule.method, self.op), [None] * len(rule.reads), [], total)
        for place, name in enumerate(rule.reads):
            if name == "specs":
                call.arguments[place] = self.specs[: self.operand_count]
            elif name == "needs":
                call.arguments[place] = needs
            elif name == "total":
                continue
            elif name not in slots:
                call.arguments[place] = self.specs[slots[name.removesuffix("_spec")]]
            elif (spec := self.specs[slot := slots[name]]) is not None:
                output = slot - self.operand_count
                call.gaps.append(_Gap(place, slot, spec, output if 0 <= output < len(self.result_specs) else None))
        return call


class OpNode(Node):
    __slots__ = ("derivative", "route", "saved")

    def __init__(self, derivative: Derivative, route: Route, edges: Sequence[Edge], origin: Origin) -> None:
        Node.__init__(self, edges, derivative.result_specs, origin, route.needs)
        self.derivative, self.route = derivative, route
        self.saved: dict[int, Any] | None = {}  # By slot.

    def save(self, operands: Sequence[Any], results: Sequence[Tensor]) -> None:
        """Save what the rules read of these. A write gives its operands before it runs, and its result after."""
        saved, route = self.saved, self.route
        assert saved is not None
        for slot in route.saved_operands if operands else ():
            item = operands[slot]
            saved[slot] = Saved(item, False) if isinstance(item, Tensor) else item
        for slot in route.saved_results if results else ():
            saved[slot] = Saved(results[slot - len(route.needs)], True)

    def release(self) -> None:
        if self.saved:
            self.saved = None

    def listed_edges(self) -> Sequence[int]:
        op, specs = self.derivative.op, self.derivative.specs
        if op.lists is None:
            usual = [place for place in self.derivative.differentiable if specs[place].dtype.is_differentiable]
        else:
            usual = [op.operands.index(name) for name in op.lists]
        return [*usual, *(place for place, edge in enumerate(self.edges) if edge and place not in usual)]

    def holdings(self) -> Sequence[object]:
        return [item.item for item in list((self.saved or {}).values()) if isinstance(item, Saved)]

    def backward(
        self, grads: Gradients, needs: Needs, spare: bool, totals: dict[int, Tensor] | None = None, spend: bool = False
    ) -> Gradients:
        """Edges that have one of `totals` add to that, and get None. If `spend`, it will never run again."""
        derivative, route = self.derivative, self.route
        if needs is not route.needs:
            route = derivative.route(sum(need << place for place, need in enumerate(needs)))
        if derivative.conjugates:
            # A rule multiplies by the derivative, and a complex gradient wants its conjugate: g f'* = (g* f')*.
            grads, spare = _conjugated(grads), False
        grad = grads[0] if derivative.takes_one_gradient else tuple(grads)
        found: Any = [None] * len(needs)
        last, saved = route.calls[-1], self.saved
        spent = self._spend() if spend else None
        for call in route.calls:
            operand, rule, arguments, gaps, total = call
            if gaps:
                if saved is None:
                    raise already_freed(self)
                arguments = arguments.copy()
                for place, slot, spec, output in gaps:
                    item = saved[slot]
                    if type(item) is Saved:
                        item = item.unpack(self, output)
                        if item._spec is not spec:
                            item = self._as_saved(item, spec)
                    arguments[place] = item
            is_added = totals is not None and operand in totals
            if is_added:
                arguments = arguments.copy()
                arguments[total] = totals[operand]  # type: ignore[index]
            # Only the last rule may write over the gradient, and only if no earlier one has handed it on.
            if spare and call is last and (len(route.calls) == 1 or not _any_share_memory(found, grad)):
                state.spare = grad
            if spent is not None and call is last:
                state.spare = spent
            try:
                made = rule(grad, *arguments) if arguments else rule(grad)
            finally:
                state.spare = None
            if operand is None:
                found = made
            elif not is_added:
                found[operand] = made
        return _conjugated(found) if derivative.conjugates else found

    def _spend(self) -> Tensor | None:
        """Give up the operand that the primitive `spends`, if nothing else holds its memory."""
        op = self.derivative.op
        saved = self.saved.get(op.operands.index(op.spends)) if self.saved else None
        if saved is None or saved.unpack_hook is not None:
            return None
        holder, saved.item = [saved.item], None
        try:
            is_free = is_sole_holder(holder, 0)
        finally:
            saved.item = holder[0]
        if not is_free:
            return None
        self.saved = None  # Now, since after an error its bytes could be anything.
        saved.item = spent = detached(holder[0])
        return spent

    def _as_saved(self, tensor: Tensor, spec: Spec) -> Tensor:
        """An unpack hook, or assigning to `.data`, can change a saved spec, on which fused backward kernels rely."""
        now = tensor._spec
        if (now.shape, now.dtype, now.device) != (spec.shape, spec.dtype, spec.device):
            raise RuntimeError(
                f"{self.name()} saved a {spec.dtype} tensor of shape {spec.shape}, but that has since been "
                f"replaced by a {now.dtype} tensor of shape {now.shape}"
            )
        return uninitialized(spec).copy_(tensor) if spec.is_dense else tensor


def _conjugated(grads: Gradients) -> Gradients:
    return [None if grad is None else grad.conj() for grad in grads]


def _any_share_memory(found: Gradients, grad: Any) -> bool:
    storage = grad._storage
    for each in found:  # noqa: SIM110, since a generator would cost as much as the allocation that this saves.
        if each is not None and each._storage is storage:
            return True
    return False

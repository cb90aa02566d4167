"""The backward pass."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, TypeAlias

from rushlight.autograd.anomaly_mode import checked_backward
from rushlight.autograd.hook_calls import Slots, calls_out, current_pass, replaced, run_tensor_hooks
from rushlight.autograd.leaf_locks import LOCK_COUNT, locks
from rushlight.core import events
from rushlight.core.aliasing import writable
from rushlight.core.dispatch import apply, apply_over
from rushlight.core.modes import state
from rushlight.core.node import AccumulateGrad, Needs, Node, Pass, anomaly, edge_to
from rushlight.core.op_node import OpNode
from rushlight.core.saved import SECOND_TIME
from rushlight.core.spec import Spec
from rushlight.core.storage import Storage
from rushlight.core.tensor import Tensor, fills_storage, is_sole_holder, new_tensor, uninitialized
from rushlight.memory.keeper import keeper
from rushlight.memory.origin import Site, here, running
from rushlight.ops.arithmetic import Add, add_into
from rushlight.ops.reduction import Sum

Goal: TypeAlias = tuple[Node, int]

_ADD = Add()


class BackwardPass:
    """Runs nodes from newest to oldest, and each leaf as soon as its gradient is complete.

    Gradients wait in lists, and nothing else here keeps hold of one. That is how `_claim` can tell when a gradient's
    memory is free to be written over, or to become `.grad`.
    """

    def __init__(
        self, goals: Sequence[Goal] | None, accumulate: bool, create_graph: bool, retain_graph: bool | None
    ) -> None:
        self._goals = None if goals is None else set(goals)
        self._accumulate = accumulate
        self._create_graph = bool(create_graph)
        self._retain_graph = self._create_graph if retain_graph is None else retain_graph
        is_nested = current_pass.callbacks is not None
        self._pass = Pass(here(2)[0], self._create_graph, self._retain_graph, accumulate and goals is None, is_nested)
        self._waiting: dict[Node, Slots] = {}
        self._added: set[AccumulateGrad] = set()  # Leaves whose `.grad` a rule has added to.
        self._order: list[Node] = []  # Those that have yet to run.
        self._users: dict[AccumulateGrad, int] = {}  # For each leaf, how many edges lead to it from those.
        self._in_use: set[weakref.ref[Storage]] | None = None  # What they will read. An `id` could be used again.
        self._calls_out = False  # Whether a hook or a `Function` is among them. It is found with `_in_use`.
        self._found: dict[Goal, Tensor] = {}
        self._link: tuple[Site, Site] | None = None  # Where the first freed node was made, and where it is used.

    def run(self, outputs: Sequence[Tensor], seeds: Sequence[Tensor]) -> dict[Goal, Tensor]:
        """Return the gradients of the goals, unless they are being accumulated."""
        roots = list(map(edge_to, outputs))
        order, users = _explore(dict(roots))
        self._order, self._users = order, users
        outer = state.grad_enabled, state.plain_backward, state.spare, state.autocast, running.fixed
        outer_callbacks = current_pass.callbacks
        try:
            current_pass.callbacks = []
            if events.backward_began:
                events.backward_began(self._pass, outputs, order)
            state.grad_enabled, state.plain_backward = self._create_graph, not self._create_graph
            state.spare = state.autocast = None
            for root, seed in zip(roots, seeds, strict=True):
                self._send(root, [seed], 0)
            keeper.run_backward(lambda: self._run(order, users))
            running.fixed = None
            for callback in current_pass.callbacks:  # One may queue another.
                callback()
        except RuntimeError as error:
            if self._link is not None and str(error).startswith(SECOND_TIME):
                error.args = (f"{error} {_advice_on_link(*self._link)}",)
            raise
        finally:
            state.grad_enabled, state.plain_backward, state.spare, state.autocast, running.fixed = outer
            current_pass.callbacks = outer_callbacks
            self._waiting.clear()
            if events.backward_ended:
                events.backward_ended(self._pass)
        with keeper.lock:
            keeper.safe_point()
        return self._found

    def _run(self, order: list[Node], users: dict[AccumulateGrad, int]) -> None:
        useful, waiting, this_pass = self._useful(order), self._waiting, self._pass
        for leaf, count in users.items():
            if not count:
                self._finish_leaf(leaf)

        while order:
            node = order.pop()
            needs = node.needs
            if useful is not None:
                needs = tuple([edge is not None and edge[0] in useful for edge in node.edges])
            if node in waiting:
                self._step(node, needs)
            if True in needs:
                if node.passed is None or node.passed.retains_graph:
                    node.passed = this_pass
                if not self._retain_graph:
                    node.release()
                if node.anchor is not None:
                    with keeper.lock:
                        keeper.leave_node(node.anchor, self._retain_graph)
            for edge in node.edges:
                if edge is not None and type(target := edge[0]) is AccumulateGrad:
                    users[target] = left = users[target] - 1
                    if not left:
                        self._finish_leaf(target)

    def _useful(self, order: list[Node]) -> set[Node] | None:
        """The nodes that are goals or lead to one; None for all."""
        if self._goals is None:
            return None
        useful = {node for node, _ in self._goals}
        for node in order:
            if any(edge is not None and edge[0] in useful for edge in node.edges):
                useful.add(node)
        return useful

    def _step(self, node: Node, needs: Needs) -> None:
        grads, hooks = self._waiting.pop(node), node.hooks
        # Gradients count for the module whose node makes them. The user's own code has lines of its own.
        running.fixed = (self._pass.site, node.origin[1]) if hooks is None and isinstance(node, OpNode) else None
        if node.anchor is not None:
            keeper.history.cursor = node.anchor.time
        if hooks is not None:
            run_tensor_hooks(hooks, grads)
        if self._goals is not None:
            self._capture(node, grads)
        if True not in needs:
            return
        if hooks is not None:
            for hook in list(hooks.before.values()):
                grads = replaced(grads, hook(tuple(grads)))
            if all(grad is None for grad in grads):
                return
        spare = hooks is None and len(grads) == 1 and self._claim(grads, 0)
        if anomaly.enabled:
            outgoing = [*checked_backward(node, grads, needs, spare)]
        elif hooks is None and isinstance(node, OpNode) and not self._create_graph:
            totals, turns = self._totals(node, needs, grads) if node.route.adders else (None, None)
            spend = node.derivative.op.spends is not None and not self._retain_graph
            if turns:
                with locks[min(turns)], locks[max(turns)]:
                    outgoing = [*node.backward(grads, needs, spare, totals, spend)]
            else:
                outgoing = [*node.backward(grads, needs, spare, totals, spend)]
            del totals
        else:
            outgoing = [*node.backward(grads, needs, spare)]
        if hooks is not None:
            outgoing += [None] * (len(needs) - len(outgoing))
            for hook in list(hooks.after.values()):
                _run_post_hook(hook, node, needs, outgoing, grads)
        del grads
        index = 0
        for edge in node.edges[: len(outgoing)]:
            if edge is not None and needs[index] and outgoing[index] is not None:
                if edge[0].passed is not None and self._link is None and _is_freed(edge[0]) and not _is_freed(node):
                    self._link = edge[0].origin[0], node.origin[0]
                self._send(edge, outgoing, index)
            index += 1  # noqa: SIM113, since `enumerate` is a twentieth of a small node's time.

    def _send(self, goal: Goal, source: list[Any], index: int) -> None:
        """Move a gradient from `source` to the node that waits for it."""
        node, output = goal
        spec = node.variable._spec if type(node) is AccumulateGrad else node.result_specs[output]
        given = source[index]._spec
        if given is not spec and not _is_alike(given, spec):
            source[index] = _conform(source[index], spec, node)
        slots: Any = self._waiting.get(node)
        if slots is None:
            slots = self._waiting[node] = [None] * len(node.result_specs)
        if slots[output] is None:
            slots[output] = source[index]
        else:
            donor = None
            if slots[output]._spec.is_dense and self._claim(slots, output):
                donor = slots[output]
            elif source[index]._spec.is_dense and self._claim(source, index):
                donor = source[index]
            slots[output] = apply_over(donor, _ADD, (slots[output], source[index]))
        source[index] = None

    def _claim(self, slots: list[Any], index: int) -> bool:
        """Whether a gradient's memory is free to be written over."""
        if self._create_graph or slots[index] is None or slots[index]._requires_grad:
            return False
        return is_sole_holder(slots, index) and slots[index]._storage.value.name is None

    def _totals(self, node: OpNode, needs: Needs, grads: Slots) -> tuple[dict[int, Tensor], list[int]]:
        """The gradients so far of the edges whose rules can add in place, and the locks of at most two leaves'.

        That may round differently from adding afterwards. So who holds a gradient, which a budget can change, decides
        only whether it is copied first.
        """
        totals: dict[int, Tensor] = {}
        turns: list[int] = []
        for place in node.route.adders:
            edge, spec = node.edges[place], node.derivative.specs[place]
            if edge is None or not needs[place]:
                continue
            target, output = edge
            slots: Any = self._waiting.get(target)
            if slots is not None and slots[output] is not None:
                if _is_alike(slots[output]._spec, spec):
                    is_ours = bool(totals) and any(each is slots[output] for each in totals.values())  # As in x @ x.
                    if not (is_ours or (slots[output]._spec.is_dense and self._claim(slots, output))):
                        slots[output] = uninitialized(slots[output]._spec.like()).copy_(slots[output])
                    totals[place] = slots[output]
            elif type(target) is AccumulateGrad and self._accumulate and _takes_parts(target, spec):
                total = target.variable._grad
                if total is not None and len(turns) < 2 and not self._could_be_seen(total, target, node, grads):
                    totals[place] = total
                    turns.append(id(target.variable) % LOCK_COUNT)
                    self._added.add(target)
        return totals, turns

    def _could_be_seen(self, total: Tensor, leaf: AccumulateGrad, node: Node, grads: Slots) -> bool:
        """Whether a node, or the user's code, could read a leaf's `.grad` while it has only some of its parts."""
        if self._in_use is None:
            groups = grads, node.holdings(), *self._waiting.values(), *(each.holdings() for each in self._order)
            self._in_use = {weakref.ref(x._storage) for group in groups for x in group if isinstance(x, Tensor)}
            self._calls_out = any(map(calls_out, (*self._order, *self._users)))
        if self._calls_out and self._users[leaf] > 1:
            return True
        storage = total._storage
        return weakref.ref(storage) in self._in_use or (grads[0] is not None and grads[0]._storage is storage)

    def _capture(self, node: Node, grads: Slots) -> None:
        assert self._goals is not None
        for output, grad in enumerate(grads):
            if grad is not None and not self._accumulate and (node, output) in self._goals:
                self._found[node, output] = writable(grad)

    def _finish_leaf(self, node: AccumulateGrad) -> None:
        leaf, grads = node.variable, self._waiting.pop(node, None)
        if grads is None and node in self._added:
            events.gradient_stored(leaf)
        if grads is None or (self._goals is not None and (node, 0) not in self._goals):
            return
        if leaf._hooks is not None or node.hooks is not None:
            running.fixed = None
        if leaf._hooks is not None:
            run_tensor_hooks(leaf._hooks, grads)
        if not self._accumulate:
            self._capture(node, grads)
            return
        for hook in list(node.hooks.before.values()) if node.hooks else ():
            grads = replaced(grads, hook(tuple(grads)))
        if leaf._requires_grad and grads[0] is not None:
            with locks[id(leaf) % LOCK_COUNT]:
                self._add_to_grad(leaf, grads)
            for listener in events.gradient_stored:
                listener(leaf)
            for hook in list(leaf._hooks.after_accumulation.values()) if leaf._hooks else ():
                hook(leaf)
        for hook in list(node.hooks.after.values()) if node.hooks else ():
            hook((), tuple(grads))

    def _add_to_grad(self, leaf: Tensor, grads: Slots) -> None:
        layout = leaf._spec if leaf._spec.is_dense else leaf._spec.new()
        owned = leaf._grad is None and self._claim(grads, 0)
        grad = grads[0]
        assert grad is not None
        if leaf._grad is not None and self._create_graph:
            leaf._grad = leaf._grad + grad
        elif leaf._grad is not None:
            add_into(leaf._grad, grad)
        elif owned and (grad._spec is layout or grad._spec.lies_like(layout)) and fills_storage(grad):
            leaf._grad = new_tensor(grad._storage, layout)
        else:
            leaf._grad = uninitialized(layout).copy_(grad)


def _explore(roots: Iterable[Node]) -> tuple[list[Node], dict[AccumulateGrad, int]]:
    """The nodes that distinct `roots` lead to, oldest first; and apart, the leaves with their numbers of edges."""
    users: dict[AccumulateGrad, int] = {}
    order: list[Node] = []
    for node in roots:
        if type(node) is AccumulateGrad:
            users[node] = 0
        else:
            order.append(node)
    seen = set(order)
    for node in order:
        for edge in node.edges:
            if edge is not None:
                target = edge[0]
                if type(target) is AccumulateGrad:
                    users[target] = users.get(target, 0) + 1
                elif target not in seen:
                    seen.add(target)
                    order.append(target)
    order.sort(key=attrgetter("sequence"))
    return order, users


def _is_freed(node: Node) -> bool:
    return node.passed is not None and not node.passed.retains_graph


def _advice_on_link(made: Site, used: Site) -> str:
    return (
        f"If not, the tensor made at {made} carries the old graph into the new one at {used}: "
        "detach() it between steps, or compute it again in each."
    )


def _conform(grad: Tensor, spec: Spec, node: Node) -> Tensor:
    """Undo broadcasting and type promotion."""
    extra = grad._spec.ndim - spec.ndim
    if extra > 0 and grad._spec.shape[extra:] == spec.shape:  # As for every bias.
        grad = apply(Sum(tuple(range(extra)), False), grad)
    elif grad._spec.shape != spec.shape:
        try:
            grad = grad.sum_to_size(spec.shape)
        except RuntimeError as error:
            if type(error) is not RuntimeError:
                raise
            raise RuntimeError(
                f"invalid gradient for {node.name()}: got {list(grad.shape)} but expected shape compatible with "
                f"{list(spec.shape)}"
            ) from None
    if grad._spec.dtype is spec.dtype and grad._spec.device is spec.device:
        return grad
    return (grad if spec.dtype.is_complex else grad.real).to(spec.device, spec.dtype)


def _run_post_hook(hook: Callable[..., Any], node: Node, needs: Needs, outgoing: Slots, incoming: Slots) -> None:
    """It sees just the gradients that are wanted, each in its operand's shape."""
    places = node.listed_edges()
    given: Slots = []
    for place in places:
        edge, grad = node.edges[place], outgoing[place]
        if edge is None or grad is None or not needs[place]:
            given.append(None)
        else:
            target, output = edge
            spec = target.variable._spec if type(target) is AccumulateGrad else target.result_specs[output]
            given.append(_conform(grad, spec, target))
    for place, grad in zip(places, replaced(given, hook(tuple(given), tuple(incoming))), strict=True):
        outgoing[place] = grad


def _is_alike(a: Spec, b: Spec) -> bool:
    return a is b or (a.shape, a.dtype, a.device) == (b.shape, b.dtype, b.device)


def _takes_parts(accumulator: AccumulateGrad, spec: Spec) -> bool:
    """Whether a rule may add straight to a leaf's `.grad`: it is dense, and no hook wants the sum first."""
    leaf = accumulator.variable
    total = leaf._grad
    if total is None or leaf._hooks is not None or accumulator.hooks is not None or not leaf._requires_grad:
        return False
    return not total._requires_grad and total._spec.is_dense and _is_alike(total._spec, spec)

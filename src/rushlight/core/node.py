"""The graph's nodes, and how tensors are tied to them."""

from __future__ import annotations

import functools
import itertools
import traceback
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from rushlight.core import events
from rushlight.core.hooks import Hooks, RemovableHandle
from rushlight.core.spec import Spec
from rushlight.core.tensor import Tensor, TensorFields
from rushlight.memory.origin import UNKNOWN, Origin, Site, here
from rushlight.memory.values import Anchor

Edge: TypeAlias = "tuple[Node, int] | None"  # A node, and which of its results.
Gradients: TypeAlias = "Sequence[Tensor | None]"
Needs: TypeAlias = tuple[bool, ...]  # For each edge, whether a gradient is wanted.
NodeClass = TypeVar("NodeClass", bound="type[Node]")

_sequence = itertools.count()


class anomaly:
    """Anomaly mode, in which each node remembers where it was made."""

    enabled = False
    check_nan = True


class Pass:
    """What nodes remember of a backward pass."""

    __slots__ = ("creates_graph", "fills_every_grad", "is_nested", "retains_graph", "site")

    def __init__(
        self, site: Site, creates_graph: bool, retains_graph: bool, fills_every_grad: bool, is_nested: bool
    ) -> None:
        self.site, self.creates_graph, self.retains_graph = site, creates_graph, retains_graph
        self.fills_every_grad = fills_every_grad  # Unlike `autograd.grad`, or `backward` with `inputs`.
        self.is_nested = is_nested  # Whether a hook or a `Function` of another pass has started it.


class Node:
    """One step of backward. Edges lead only to older nodes, so `sequence` is a topological order."""

    __slots__ = (
        "__weakref__",
        "anchor",
        "edges",
        "hooks",
        "needs",
        "origin",
        "passed",
        "result_specs",
        "sequence",
        "trace",
    )

    def __init__(
        self,
        edges: Sequence[Edge],
        result_specs: Sequence[Spec],
        origin: Origin | None = None,
        needs: Needs | None = None,
    ) -> None:
        self.edges, self.result_specs = edges, result_specs
        self.needs = tuple(map(bool, edges)) if needs is None else needs
        self.sequence = next(_sequence)
        self.origin = origin or here()
        self.passed: Pass | None = None  # The pass that freed what it saved, or else the last to run it.
        self.hooks: Hooks | None = None
        self.anchor: Anchor | None = None
        self.trace = traceback.extract_stack()[:-1] if anomaly.enabled else None
        for listener in events.node_made:
            listener(self)

    def backward(self, grads: Gradients, needs: Needs, spare: bool) -> Gradients:
        """From a gradient for each result, return one for each edge that `needs` it.

        If `spare`, nothing else holds the first gradient's memory.
        """
        raise NotImplementedError

    def release(self) -> None:
        """Let go of what was saved."""

    def holdings(self) -> Sequence[object]:
        """All that it keeps alive but for other nodes: tensors, and whatever else may hold some."""
        return ()

    def ensure_hooks(self) -> Hooks:
        if self.hooks is None:
            self.hooks = Hooks()
        return self.hooks

    def name(self) -> str:
        return type(self).__name__

    def listed_edges(self) -> Sequence[int]:
        """The places of the edges that programs see."""
        return range(len(self.edges))

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        return tuple(self.edges[place] or (None, 0) for place in self.listed_edges())

    def register_prehook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_outputs)` before this node runs. It may return replacements."""
        return RemovableHandle(self.ensure_hooks().before, hook)

    def register_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(grad_inputs, grad_outputs)` after this node has run. It may return new `grad_inputs`."""
        return RemovableHandle(self.ensure_hooks().after, hook)

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self):#x}>"


class AccumulateGrad(Node):
    """Where a leaf's gradient ends up. The backward pass runs it itself."""

    __slots__ = ("variable",)

    def __init__(self, variable: Tensor) -> None:
        Node.__init__(self, (), (variable._spec,), UNKNOWN, ())
        self.variable = variable


def next_sequence() -> int:
    """A number between those of the nodes made so far and those to come."""
    return next(_sequence)


@functools.cache
def named(base: NodeClass, name: str) -> NodeClass:
    """A subclass that differs in name alone, since programs read `type(grad_fn).__name__`."""
    return type(name, (base,), {"__slots__": ()})  # type: ignore[return-value]


def edge_to(tensor: Tensor) -> tuple[Node, int]:
    """Where the gradient of `tensor`, which requires one, must go."""
    if tensor._node is not None:
        return tensor._node, tensor._output
    known = tensor._accumulator
    accumulator = known() if known else None
    if accumulator is None:
        accumulator = AccumulateGrad(tensor)
        made = weakref.ref(accumulator)
        if tensor._accumulator is not known:  # Another thread was quicker. None can run between here and the store.
            return edge_to(tensor)
        tensor._accumulator = made
    return accumulator, 0


def set_history(tensor: TensorFields, node: Node, output: int = 0) -> None:
    old = tensor._node
    if old is not None and old.hooks is not None and tensor._output in old.hooks.retaining:
        node.ensure_hooks().retaining[output] = old.hooks.retaining.pop(tensor._output)
    tensor._node, tensor._output, tensor._requires_grad = node, output, True

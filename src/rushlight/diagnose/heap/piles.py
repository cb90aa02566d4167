"""Piles: the history that one holder keeps alive, and how often the program has repeated itself in it."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from rushlight.core.node import AccumulateGrad, Node, Pass
from rushlight.diagnose.heap.paths import Path
from rushlight.memory.origin import Site
from rushlight.memory.sizes import format_size

LEAST_TURNS = 4  # Fewer forward passes than this are one step's work, as in a triplet loss or a GAN.


class Mark(NamedTuple):
    """What the nodes that one operation of the program makes, time after time, have in common."""

    site: Site
    node_class: type
    module: int  # An id, or 0.


def mark_of(node: Node) -> Mark:
    site, call = node.origin
    return Mark(site, type(node), id(call[0]) if call else 0)


def count_turns(nodes: Iterable[Node]) -> int:
    """The forward passes that `nodes`, which have one mark, were made in. Outside a module, each is its own."""
    return len({id(node.origin[1][1] if node.origin[1] else node) for node in nodes})


class Pile:
    def __init__(self, holder: Path, example: Path, tensors: int, mark: Mark, window: int | None) -> None:
        self.holder, self.example = holder, example  # What all the held tensors are in, and one of them.
        self.tensors, self.mark = tensors, mark
        self.window = window  # The most that the holder can have, if it is a bounded deque.
        self.nodes: list[Node] = []
        self.size = 0  # The bytes that only the graph holds, evicted ones too.

    @functools.cached_property
    def members(self) -> list[Node]:
        """The nodes of the held tensors and of their like further back, oldest first."""
        return sorted((node for node in self.nodes if mark_of(node) == self.mark), key=lambda node: node.sequence)

    @functools.cached_property
    def reach(self) -> set[Node]:
        """Its nodes, and those of other piles that they lead straight to."""
        targets = (edge[0] for node in self.nodes for edge in node.edges if edge is not None and edge[0].edges)
        return {*self.nodes, *targets}

    @functools.cached_property
    def leaf_users(self) -> dict[int, list[Node]]:
        """By the id of each leaf tensor."""
        users = defaultdict(list)
        for node in self.nodes:
            for edge in node.edges:
                if edge is not None and isinstance(edge[0], AccumulateGrad):
                    users[id(edge[0].variable)].append(node)
        return users

    @functools.cached_property
    def turns(self) -> int:
        """How many forward passes it has: those that used one weight in one place, or that made one more member."""
        turns = 1
        for users in self.leaf_users.values():
            if len(users) > turns:
                alike = defaultdict(list)
                for node in users:
                    alike[mark_of(node)].append(node)
                turns = max(turns, *map(count_turns, alike.values()))
        # A loop over layers also makes members, but brings new weights with each.
        is_chain = 2 * len(self.leaf_users) <= len(self.members)
        return max(turns, count_turns(self.members)) if is_chain else turns

    @functools.cached_property
    def passes(self) -> Counter[Pass]:
        """Its nodes, by the backward pass that ran them. Passes that build a graph are part of a forward pass."""
        return Counter(node.passed for node in self.reach if node.passed is not None and not node.passed.creates_graph)

    @property
    def is_stepwise(self) -> bool:
        """Whether its turns have had backward passes of their own."""
        return len(self.passes) >= LEAST_TURNS

    @property
    def is_retraced(self) -> bool:
        """Whether one backward pass has run most of it, and has left it to be run again."""
        return any(each.retains_graph and 2 * count > len(self.reach) for each, count in self.passes.items())

    @property
    def is_waiting(self) -> bool:
        """Whether its turns have yet to have a backward pass, if they ever will."""
        if self.is_stepwise or 4 * self.passes.total() >= len(self.reach) or self.turns < LEAST_TURNS:
            return False
        # The graph that one pass builds over many turns is their derivative: they have had their pass.
        builders = {node.passed for node in self.reach if node.passed is not None and node.passed.creates_graph}
        return not 0 < len(builders) < LEAST_TURNS

    def describe(self, turns: str) -> str:
        """`turns` counts what it is the history of."""
        size = f" and {format_size(self.size)}" if self.size else ""
        return f"{self._subject()} keeps the history of {turns}: {len(self.nodes):,} graph nodes{size} so far"

    def _subject(self) -> str:
        if not self.holder.is_typeable:
            return "a collection or a sum that is still being built"
        if self.example is self.holder or self.example.parent is self.holder:
            return self.holder.describe()
        return f"{self.holder.describe()}, through `{self.example}` and its like,"

    def fix(self, is_training: bool) -> str:
        if not is_training:
            call = next((node.origin[1] for node in self.nodes if node.origin[1] is not None), None)
            where = f"the forward pass at {call[1].site}" if call and call[1].site.line else "these operations"
            return f"run {where} under `with torch.no_grad():`, or call .detach() on what you keep"
        if self.tensors > 1 and len(self.members) <= self.tensors:
            return "call .detach() on each tensor before you keep it, or .item() if it is one number"
        return "call .detach() on what goes into it (.item() for one number), or update it under `torch.no_grad()`"

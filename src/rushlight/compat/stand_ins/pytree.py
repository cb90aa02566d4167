"""`torch.utils._pytree`: take nested containers apart into leaves, and put them together again."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from rushlight.core.spec import Size

__all__ = [
    "SUPPORTED_NODES",
    "Context",
    "MappingKey",
    "PyTree",
    "TreeSpec",
    "_dict_flatten",
    "_dict_flatten_with_keys",
    "_dict_unflatten",
    "_register_pytree_node",
    "register_pytree_node",
    "tree_all",
    "tree_any",
    "tree_flatten",
    "tree_leaves",
    "tree_map",
    "tree_map_only",
    "tree_structure",
    "tree_unflatten",
]

PyTree: TypeAlias = Any
Context: TypeAlias = Any  # What a container needs, besides its children, to be made again.
IsLeaf: TypeAlias = Callable[[PyTree], bool] | None
Flatten: TypeAlias = Callable[[Any], tuple[list[Any], Context]]
Unflatten: TypeAlias = Callable[[list[Any], Context], Any]


class _Node(NamedTuple):
    flatten_fn: Flatten
    unflatten_fn: Unflatten


class MappingKey(NamedTuple):
    key: Any


def _dict_flatten(d: dict[Any, Any]) -> tuple[list[Any], Context]:
    return list(d.values()), list(d)


def _dict_flatten_with_keys(d: dict[Any, Any]) -> tuple[list[tuple[MappingKey, Any]], Context]:
    return [(MappingKey(key), value) for key, value in d.items()], list(d)


def _dict_unflatten(values: Iterable[Any], context: Context) -> dict[Any, Any]:
    return dict(zip(context, values, strict=True))


SUPPORTED_NODES: dict[Any, _Node] = {
    tuple: _Node(lambda items: (list(items), None), lambda items, _: tuple(items)),
    Size: _Node(lambda items: (list(items), None), lambda items, _: Size(items)),
    list: _Node(lambda items: (list(items), None), lambda items, _: items),
    deque: _Node(lambda items: (list(items), items.maxlen), deque),
    namedtuple: _Node(lambda items: (list(items), type(items)), lambda items, kind: kind(*items)),
    dict: _Node(_dict_flatten, _dict_unflatten),
    OrderedDict: _Node(_dict_flatten, lambda values, keys: OrderedDict(_dict_unflatten(values, keys))),
    defaultdict: _Node(
        lambda table: (list(table.values()), [table.default_factory, list(table)]),
        lambda values, context: defaultdict(context[0], _dict_unflatten(values, context[1])),
    ),
}


def register_pytree_node(cls: type, flatten_fn: Flatten, unflatten_fn: Unflatten, **for_export: Any) -> None:
    """The keywords say how to name and serialize the container in an exported program."""
    if cls in SUPPORTED_NODES:
        raise ValueError(f"{cls} is already registered as pytree node")
    SUPPORTED_NODES[cls] = _Node(flatten_fn, unflatten_fn)


_register_pytree_node = register_pytree_node


@dataclasses.dataclass(frozen=True)
class TreeSpec:
    """A tree without its leaves. A leaf's `type` is None."""

    type: Any = None
    context: Context = None
    children_specs: tuple[TreeSpec, ...] = ()

    @property
    def num_leaves(self) -> int:
        return 1 if self.is_leaf() else sum(child.num_leaves for child in self.children_specs)

    def is_leaf(self) -> bool:
        return self.type is None

    def flatten_up_to(self, tree: PyTree) -> list[PyTree]:
        """The parts of `tree` that lie where this has its leaves."""
        if self.is_leaf():
            return [tree]
        if _kind(tree) is self.type:
            children, context = SUPPORTED_NODES[self.type].flatten_fn(tree)
            if self.type is dict and set(context) == set(self.context):
                children, context = [tree[key] for key in self.context], self.context
            if context == self.context and len(children) == len(self.children_specs):
                pairs = zip(self.children_specs, children, strict=True)
                return [part for spec, child in pairs for part in spec.flatten_up_to(child)]
        raise ValueError(f"the trees differ in structure: expected {self}, but got {tree_structure(tree)}")

    def _build(self, leaves: Iterator[Any]) -> PyTree:
        if self.is_leaf():
            return next(leaves)
        children = [child._build(leaves) for child in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(children, self.context)


def _kind(tree: PyTree) -> Any:
    is_named = type(tree) not in SUPPORTED_NODES and isinstance(tree, tuple) and hasattr(tree, "_fields")
    return namedtuple if is_named else type(tree)


def tree_flatten(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    leaves: list[Any] = []
    return leaves, _collect(tree, is_leaf, leaves)


def _collect(tree: PyTree, is_leaf: IsLeaf, leaves: list[Any]) -> TreeSpec:
    kind = _kind(tree)
    if kind not in SUPPORTED_NODES or (is_leaf and is_leaf(tree)):
        leaves.append(tree)
        return TreeSpec()
    children, context = SUPPORTED_NODES[kind].flatten_fn(tree)
    return TreeSpec(kind, context, tuple(_collect(child, is_leaf, leaves) for child in children))


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> PyTree:
    leaves = list(leaves)
    if len(leaves) != treespec.num_leaves:
        raise ValueError(f"tree_unflatten: the tree has {treespec.num_leaves} leaves, but got {len(leaves)}")
    return treespec._build(iter(leaves))


def tree_leaves(tree: PyTree, is_leaf: IsLeaf = None) -> list[Any]:
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: PyTree, is_leaf: IsLeaf = None) -> TreeSpec:
    return tree_flatten(tree, is_leaf)[1]


def tree_map(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    leaves, spec = tree_flatten(tree, is_leaf)
    return tree_unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)), spec)


def tree_map_only(wanted: Any, /, func: Callable[[Any], Any], tree: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """`wanted` is a predicate, or what `isinstance` takes."""
    is_predicate = callable(wanted) and not isinstance(wanted, type)
    chosen = wanted if is_predicate else lambda leaf: isinstance(leaf, wanted)
    return tree_map(lambda leaf: func(leaf) if chosen(leaf) else leaf, tree, is_leaf=is_leaf)


def tree_all(pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return all(map(pred, tree_leaves(tree, is_leaf)))


def tree_any(pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return any(map(pred, tree_leaves(tree, is_leaf)))

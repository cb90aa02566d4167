"""The names of parameters, for a message."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.diagnose.heap.roots import walk_program
from rushlight.diagnose.heap.walk import Walk
from rushlight.diagnose.source import LISTED, listed


def list_parameters(parameters: Sequence[object], walk: Walk | None = None) -> tuple[str, str]:
    """The path of the first; and a phrase for them all, in the names that `named_parameters` gives."""
    walk = walk or walk_program()
    paths = {tensor.identity: path for tensor, path in walk.tensors}
    names = [
        walk.owners[id(each)][1] if id(each) in walk.owners else str(paths.get(id(each), "a parameter"))
        for each in parameters[:LISTED]
    ]
    return str(paths.get(id(parameters[0]), "")), listed(names, len(parameters))

"""Mending the history after an exception, such as Ctrl-C, has cut an update short.

Python looks for signals only at calls and at the ends of loops. Between any two of those, updates keep one thing true:
a value that has an owner or a reader is missing only if a whole recipe makes it. So no bytes are ever lost, and what
may be left wrong is only who still needs what. That is derived again here. This may itself be cut short.
"""

from __future__ import annotations

from rushlight.memory.history import History
from rushlight.memory.values import Recipe


def repair(history: History) -> None:
    recipes = list(history.recipes)
    values = dict.fromkeys([*history.held, *history.stranded, *history.evictable])
    for recipe in recipes:
        values.update(dict.fromkeys([*recipe.inputs, *recipe.outputs]))
        if not recipe.is_whole:
            history.forget(recipe, {})

    for value in values:
        owner = None if value.name is None else value.name()
        if value.name is not None and (owner is None or owner.value is not value):
            history.disown(value)
    for anchor in list(history.anchors):
        if anchor() is None:
            history.release(anchor)

    in_graphs = {recipe for anchor in history.anchors for recipe in anchor.recipes}
    history.retire([recipe for recipe in history.recipes if _is_done_with(recipe, in_graphs)])

    history.evictable.clear()
    for value in values:
        if value.recipe is None or value.name is None:
            history.stranded.pop(value, None)
        if value.recipe is None and value.name is None:
            history.held[value] = None
        history.tidy(value)
        if value.buffer is not None:
            history.give_buffer(value, value.buffer)
    history.cost = sum(recipe.cost for recipe in history.recipes if recipe.anchored)
    history.is_torn = False


def _is_done_with(recipe: Recipe, in_graphs: set[Recipe]) -> bool:
    if recipe.retiring or recipe.anchored:
        return recipe.retiring or recipe not in in_graphs
    return recipe.is_unused() or any(value.recipe is None and value.name is None for value in recipe.inputs)

"""All that a prompt's leftovers hold, whether or not the program holds it too."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from rushlight.diagnose.heap.blocks import Block
from rushlight.diagnose.heap.claims import Claims
from rushlight.diagnose.heap.roots import new_walk
from rushlight.diagnose.heap.session import LEFTOVERS, OUTPUTS, Leftover, names_of_outputs
from rushlight.diagnose.heap.survey import Survey


class Leftovers:
    """A survey gives each block its best name. This searches again, since deleting that name may free nothing."""

    def __init__(self, survey: Survey) -> None:
        self._names: dict[Block, dict[Leftover, list[str]]] = defaultdict(dict)
        for leftover in () if survey.walk.is_cut_short else LEFTOVERS:
            claims, roots = Claims(new_walk()), leftover.roots()
            claims.add(roots)
            aliases = names_of_outputs(roots) if leftover is OUTPUTS else {}
            for key, found in claims.blocks.items():
                if block := survey.blocks.get(key):
                    steps = found.holder.lineage() if aliases else ()
                    self._names[block][leftover] = next((aliases[at] for at in steps if at in aliases), [leftover.name])

    def holding(self, blocks: Iterable[Block]) -> list[Leftover]:
        """Those that hold any of `blocks`."""
        found = {leftover for block in blocks for leftover in self._names.get(block, ())}
        return [leftover for leftover in LEFTOVERS if leftover in found]

    def other_names(self, block: Block) -> list[str]:
        """What holds it beside its holder."""
        names = self._names.get(block, {})
        return [name for leftover, each in names.items() for name in each[leftover is block.leftover :]]

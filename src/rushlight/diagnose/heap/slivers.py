"""Slivers: small views that are all that keeps large storages alive."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from rushlight.diagnose.heap.blocks import Block
from rushlight.diagnose.heap.paths import Path, common_ancestor
from rushlight.diagnose.heap.survey import Survey
from rushlight.diagnose.kinds import Kind
from rushlight.memory.origin import Site
from rushlight.memory.sizes import format_size

_LARGEST_SHARE = 1 / 4  # Of a storage, that its views may show.

FIX = "keep a copy of the part that you need: add .clone(), or .copy() for a NumPy array"


class Slivers(NamedTuple):
    """Those that one line made for one holder."""

    site: Site
    holder: Path
    blocks: list[Block]
    shown: int
    held: int

    def describe(self) -> str:
        holder, shown, held = self.holder.describe(), format_size(self.shown), format_size(self.held)
        if len(self.blocks) == 1:
            return f"{holder} has a view of {shown}, which keeps alive a tensor of {held}"
        return f"{holder} has views of {shown}, which keep alive {len(self.blocks):,} tensors of {held} in all"


def find_slivers(survey: Survey) -> list[Slivers]:
    groups: dict[tuple[int, Site], list[Block]] = defaultdict(list)
    for block in survey.blocks.values():
        is_only_viewed = block.views and not block.is_needed and block.kind is Kind.OTHER and block.takes_room
        if is_only_viewed and _shown(block) <= block.size * _LARGEST_SHARE:
            _, (site, _), path = block.views[0]
            if block.views[0][0] and block.size >= 1024 and path.is_typeable:  # Small buffers are rounded up.
                groups[survey.patterns.of(path), site].append(block)
    return [
        Slivers(
            site,
            common_ancestor(block.views[0][2] for block in blocks),
            blocks,
            sum(map(_shown, blocks)),
            sum(block.size for block in blocks),
        )
        for (_, site), blocks in groups.items()
    ]


def _shown(block: Block) -> int:
    return sum(size for size, _, _ in block.views)

"""The holders of some memory, with those that differ only in an index as one."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator

from rushlight.diagnose.heap.blocks import Block, size_of
from rushlight.diagnose.heap.leftovers import Leftovers
from rushlight.diagnose.heap.paths import Path
from rushlight.diagnose.heap.survey import Survey
from rushlight.memory.origin import NOWHERE, Site

_FEW = 3  # This many siblings are listed one by one.
_STANDS_OUT = 4  # So is one that holds this many times the mean of the others, and has only a few rivals.


@dataclasses.dataclass(frozen=True)
class Holder:
    path: str  # What to type to reach it, such as `memory[12]`; or a phrase, if nothing can be typed.
    scope: str  # The function whose variable the path starts at, or "" for a global.
    bytes: int
    in_history: int  # The part of `bytes` that it holds through a graph, and that `detach()` would free.
    alike: int  # How many paths this stands for. They differ from `path`, which holds the most, only in their indices.
    line: str  # That made most of these bytes.
    also: tuple[str, ...] = ()  # What a prompt or a notebook holds them by as well, such as `Out[3]` and `_`.
    also_bytes: int = 0  # The part of `bytes` that those hold. Deleting `path` alone frees none of it.

    def __str__(self) -> str:
        text = self.path + (f" and {self.alike - 1:,} like it" if self.alike > 1 else "")
        return text + (f", in {self.scope}" if self.scope else "")


def holders_of(survey: Survey, blocks: list[Block], leftovers: Leftovers) -> list[Holder]:
    return sorted(_holders(survey, blocks, leftovers), key=lambda holder: -holder.bytes)


def _holders(survey: Survey, blocks: list[Block], leftovers: Leftovers) -> Iterator[Holder]:
    families: dict[int, dict[Path, list[Block]]] = defaultdict(lambda: defaultdict(list))
    for block in blocks:
        holder = block.holder if block.holder.is_typeable else block.holder.root
        families[survey.patterns.of(holder)][holder].append(block)
    for family in families.values():
        sizes = {path: size_of(held) for path, held in family.items()}
        paths, rest = sorted(family, key=lambda path: -sizes[path]), sum(sizes.values())
        for place, path in enumerate(paths):
            others, rest = len(paths) - place - 1, rest - sizes[path]
            has_rivals = others >= _FEW and 2 * sizes[paths[place + _FEW]] > sizes[path]
            if path.is_typeable and (others < _FEW or (sizes[path] * others >= _STANDS_OUT * rest and not has_rivals)):
                yield _holder(path, 1, family[path], leftovers)
            else:
                alike = others + 1 if path.is_typeable else 1
                yield _holder(path, alike, [block for each in paths[place:] for block in family[each]], leftovers)
                break


def _holder(path: Path, alike: int, blocks: list[Block], leftovers: Leftovers) -> Holder:
    sites = Counter[Site]()
    for block in blocks:
        sites[block.site] += block.size
    ((site, _),) = sites.most_common(1)
    shared = [block for block in blocks if leftovers.other_names(block)]
    return Holder(
        path=str(path),
        scope=path.root.scope,
        bytes=sites.total(),
        in_history=size_of(block for block in blocks if block.pile is not None),
        alike=alike,
        line="" if site == NOWHERE else str(site),
        also=tuple(dict.fromkeys(name for block in shared for name in leftovers.other_names(block))),
        also_bytes=size_of(shared),
    )

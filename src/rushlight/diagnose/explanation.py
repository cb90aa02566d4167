"""`explain()`: live memory by kind, by holder, by line and by module."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator

from rushlight.diagnose import tables
from rushlight.diagnose.heap.blocks import Block, size_of
from rushlight.diagnose.heap.leftovers import Leftovers
from rushlight.diagnose.heap.reflection import name_of
from rushlight.diagnose.heap.session import is_interactive
from rushlight.diagnose.heap.survey import NO_VARIABLE, Survey
from rushlight.diagnose.heap.walk import MAX_OBJECTS
from rushlight.diagnose.holders import Holder, holders_of
from rushlight.diagnose.kinds import Kind
from rushlight.diagnose.source import printable, source_line
from rushlight.diagnose.tables import Row, holder_rows, shortened
from rushlight.memory.allocator import Allocator
from rushlight.memory.keeper import keeper
from rushlight.memory.origin import SPILLED, Site
from rushlight.memory.sizes import format_size

_WORTH_A_NOTE = 1 / 100  # Of the memory, for what a prompt keeps.


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """One device's live memory, in bytes. Each table has its largest entry first.

    Those named `by_*` add up to `total`, and those named `spilled_by_*` to `spilled`.
    """

    device: str
    total: int
    evicted: int  # What is alive but not in memory now, whether it will be recomputed or read back.
    spilled: int  # The part of `evicted` that will be read back.
    by_kind: dict[str, int]
    by_holder: list[Holder]
    by_line: dict[str, int]
    by_module: dict[str, int]
    spilled_by_kind: dict[str, int]
    spilled_by_holder: list[Holder]
    _store: str
    _source: dict[str, str]
    _caveat: str
    _notes: list[str]

    def __repr__(self) -> str:
        lines = [self._headline(), *self._notes]
        for title, rows in self._tables():
            lines += ["", title, *tables.as_text(rows)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return tables.as_html([self._headline(), *self._notes], list(self._tables()))

    def _headline(self) -> str:
        evicted = f", and {format_size(self.evicted)} more is evicted" if self.evicted else ""
        share = "All of that" if self.spilled == self.evicted else f"Of that, {format_size(self.spilled)}"
        spilled = printable(f" {share} is spilled to {self._store}.") if self.spilled else ""
        return f"{format_size(self.total)} is in use on {self.device}{evicted}.{spilled}{self._caveat}"

    def _tables(self) -> Iterator[tuple[str, list[Row]]]:
        if self.total:
            yield "By kind", [Row(size, kind) for kind, size in self.by_kind.items() if size]
            yield "By holder", shortened(holder_rows(self.by_holder))
            yield "By line", shortened([Row(size, line, self._source[line]) for line, size in self.by_line.items()])
            yield "By module", shortened([Row(size, module) for module, size in self.by_module.items()])
        if self.spilled:
            yield "Spilled, by kind", [Row(size, kind) for kind, size in self.spilled_by_kind.items() if size]
            yield "Spilled, by holder", shortened(holder_rows(self.spilled_by_holder))


def explain(allocator: Allocator | None) -> Explanation:
    with keeper.lock:
        keeper.catch_up()
        for each in keeper.allocators.values():
            keeper.stewards[each].spiller.settle()
            each.drop_scratch()
        survey = Survey(thorough=True)  # Other threads wait, so that the account is of one moment.
        real = [each for each in keeper.allocators.values() if each.device != "meta"]
        return explanation_of(
            survey, Leftovers(survey), allocator or max(real, key=lambda each: _own_bytes(survey, each))
        )


def _own_bytes(survey: Survey, allocator: Allocator) -> int:
    """What a CUDA device has spilled counts for it, and not for the host."""
    return size_of(block for block in survey.kept(allocator) if block.origin is not SPILLED)


def explanation_of(survey: Survey, leftovers: Leftovers, allocator: Allocator) -> Explanation:
    blocks, spilled = survey.resident(allocator), survey.spilled(allocator)
    store = keeper.stewards[allocator].spiller.store
    sites, modules = Counter[Site](), Counter[str]()
    names: dict[int, str] = {}
    for block in blocks:
        sites[block.site] += block.size
        modules[_module_name(survey, block, names)] += block.size
    evicted = [block for block in survey.blocks.values() if block.is_evicted and block.allocator is allocator]
    return Explanation(
        device=allocator.device,
        total=size_of(blocks),
        evicted=size_of(evicted),
        spilled=size_of(spilled),
        by_kind=_by_kind(blocks),
        by_holder=holders_of(survey, blocks, leftovers),
        by_line={str(site): size for site, size in sites.most_common()},
        by_module=dict(modules.most_common()),
        spilled_by_kind=_by_kind(spilled),
        spilled_by_holder=holders_of(survey, spilled, leftovers),
        _store=store.name if spilled and store is not None else "",
        _source={
            str(site): source_line(site) if place <= tables.ROWS else ""
            for place, (site, _) in enumerate(sites.most_common())
        },
        _caveat=f" The search for holders stopped after {MAX_OBJECTS:,} objects." if survey.walk.is_cut_short else "",
        _notes=list(_notes(leftovers, blocks + spilled)),
    )


def _notes(leftovers: Leftovers, blocks: list[Block]) -> Iterator[str]:
    least = size_of(blocks) * _WORTH_A_NOTE
    for leftover in leftovers.holding(blocks):
        held = [block for block in blocks if leftover in leftovers.holding([block])]
        size = size_of(held)
        alone = size_of(block for block in held if block.leftover is leftover and len(leftovers.holding([block])) == 1)
        if size >= least:
            effect = f"frees {format_size(alone)} of it, and the rest has other holders too"
            if alone >= size * (1 - _WORTH_A_NOTE):
                effect = "frees it"
            elif not alone:
                effect = "lets go of it, but it has other holders too"
            yield f"{format_size(size)} is held by {leftover.name}: {leftover.fix} {effect}."
    unnamed = size_of(block for block in blocks if block.holder.key is NO_VARIABLE)
    if unnamed > least and is_interactive():
        yield f"{format_size(unnamed)} has no variable. If an older error's traceback has it, gc.collect() frees it."


def _by_kind(blocks: list[Block]) -> dict[str, int]:
    kinds = Counter(dict.fromkeys(Kind, 0))
    for block in blocks:
        kinds[block.kind] += block.size
    return {kind.label: size for kind, size in kinds.most_common()}


def _module_name(survey: Survey, block: Block, names: dict[int, str]) -> str:
    """Weights, gradients and state count for the module that owns them, and all else for the one that made it."""
    path, call = block.module, block.origin[1]
    module = call[0]() if call else None
    if path is None and module is not None:
        path = survey.walk.modules.get(id(module))
        if path is None:
            return f"an unnamed {name_of(type(module))}"
    if path is None:
        return "no module"
    if id(path) not in names:
        names[id(path)] = str(path)
    return names[id(path)]

"""`explain()`: live memory by kind, by holder, by line and by module."""

from __future__ import annotations

import dataclasses
import html
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rushlight.diagnose.heap.members import name_of
from rushlight.diagnose.heap.paths import Path
from rushlight.diagnose.heap.survey import Block, Survey, size_of
from rushlight.diagnose.heap.walk import MAX_OBJECTS
from rushlight.diagnose.kinds import Kind
from rushlight.diagnose.source import printable, source_line
from rushlight.memory.allocator import Allocator
from rushlight.memory.keeper import keeper
from rushlight.memory.origin import NOWHERE, SPILLED, Site
from rushlight.memory.sizes import format_size

_ROWS = 8  # Of each table, when it is printed.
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

    def __str__(self) -> str:
        text = self.path + (f" and {self.alike - 1:,} like it" if self.alike > 1 else "")
        return text + (f", in {self.scope}" if self.scope else "")

    def _remark(self) -> str:
        if not self.in_history:
            return f"made at {self.line}" if self.line else ""
        part = "" if self.in_history >= 0.99 * self.bytes else f"{format_size(self.in_history)} "
        return f"{part}through the graph"


class _Row(NamedTuple):
    size: int
    name: str
    remark: str = ""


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

    def __repr__(self) -> str:
        lines = [self._headline()]
        for title, rows in self._tables():
            lines += ["", title, *format_rows(rows)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        parts = [f"<p>{html.escape(self._headline())}</p><table>"]
        for title, rows in self._tables():
            parts.append(f'<tr><th colspan="3" style="text-align:left">{title}</th></tr>')
            for size, *texts in rows:
                cells = "".join(f'<td style="text-align:left">{html.escape(printable(text))}</td>' for text in texts)
                parts.append(f"<tr><td>{format_size(size)}</td>{cells}</tr>")
        return "".join([*parts, "</table>"])

    def _headline(self) -> str:
        evicted = f", and {format_size(self.evicted)} more is evicted" if self.evicted else ""
        share = "All of that" if self.spilled == self.evicted else f"Of that, {format_size(self.spilled)}"
        spilled = printable(f" {share} is spilled to {self._store}.") if self.spilled else ""
        return f"{format_size(self.total)} is in use on {self.device}{evicted}.{spilled}{self._caveat}"

    def _tables(self) -> Iterator[tuple[str, list[_Row]]]:
        if self.total:
            yield "By kind", [_Row(size, kind) for kind, size in self.by_kind.items() if size]
            yield "By holder", _shortened(holder_rows(self.by_holder))
            yield "By line", _shortened([_Row(size, line, self._source[line]) for line, size in self.by_line.items()])
            yield "By module", _shortened([_Row(size, module) for module, size in self.by_module.items()])
        if self.spilled:
            yield "Spilled, by kind", [_Row(size, kind) for kind, size in self.spilled_by_kind.items() if size]
            yield "Spilled, by holder", _shortened(holder_rows(self.spilled_by_holder))


def holder_rows(holders: list[Holder]) -> list[_Row]:
    return [_Row(holder.bytes, str(holder), holder._remark()) for holder in holders]


def format_rows(rows: list[_Row]) -> list[str]:
    width = min(max((len(row.name) for row in rows if row.remark), default=0), 60)
    return [printable(f"{format_size(size):>12}  {name:{width}}  {remark}").rstrip() for size, name, remark in rows]


def _shortened(rows: list[_Row]) -> list[_Row]:
    rest = rows[_ROWS:]
    return rows if len(rest) <= 1 else [*rows[:_ROWS], _Row(sum(row.size for row in rest), f"{len(rest):,} others")]


def explain(allocator: Allocator | None) -> Explanation:
    with keeper.lock:
        keeper.catch_up()
        for each in keeper.allocators.values():
            keeper.stewards[each].spiller.settle()
            each.drop_scratch()
        survey = Survey(thorough=True)  # Other threads wait, so that the account is of one moment.
        real = [each for each in keeper.allocators.values() if each.device != "meta"]
        return summarise(survey, allocator or max(real, key=lambda each: _own_bytes(survey, each)))


def _own_bytes(survey: Survey, allocator: Allocator) -> int:
    """What a CUDA device has spilled counts for it, and not for the host."""
    return size_of(block for block in survey.kept(allocator) if block.origin is not SPILLED)


def summarise(survey: Survey, allocator: Allocator) -> Explanation:
    blocks, spilled, store = (
        survey.resident(allocator),
        survey.spilled(allocator),
        keeper.stewards[allocator].spiller.store,
    )
    sites, modules = Counter[Site](), Counter[str]()
    names: dict[int, str] = {}
    for block in blocks:
        sites[_site_of(block)] += block.size
        modules[_module_name(survey, block, names)] += block.size
    evicted = [block for block in survey.blocks.values() if block.is_evicted and block.allocator is allocator]
    return Explanation(
        device=allocator.device,
        total=size_of(blocks),
        evicted=size_of(evicted),
        spilled=size_of(spilled),
        by_kind=_by_kind(blocks),
        by_holder=holders_of(survey, blocks),
        by_line={str(site): size for site, size in sites.most_common()},
        by_module=dict(modules.most_common()),
        spilled_by_kind=_by_kind(spilled),
        spilled_by_holder=holders_of(survey, spilled),
        _store=store.name if spilled and store is not None else "",
        _source={
            str(site): source_line(site) if place <= _ROWS else ""
            for place, (site, _) in enumerate(sites.most_common())
        },
        _caveat=f" The search for holders stopped after {MAX_OBJECTS:,} objects." if survey.walk.is_cut_short else "",
    )


def _by_kind(blocks: list[Block]) -> dict[str, int]:
    kinds = Counter(dict.fromkeys(Kind, 0))
    for block in blocks:
        kinds[block.kind] += block.size
    return {kind.label: size for kind, size in kinds.most_common()}


def _site_of(block: Block) -> Site:
    return NOWHERE if block.origin is SPILLED else block.origin[0]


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


def holders_of(survey: Survey, blocks: list[Block]) -> list[Holder]:
    return sorted(_holders(survey, blocks), key=lambda holder: -holder.bytes)


def _holders(survey: Survey, blocks: list[Block]) -> Iterator[Holder]:
    families: dict[int, dict[Path, list[Block]]] = defaultdict(lambda: defaultdict(list))
    for block in blocks:
        holder = block.holder if block.holder.is_typeable else block.holder.root
        families[survey.patterns.of(holder)][holder].append(block)
    for family in families.values():
        sizes = {path: sum(block.size for block in held) for path, held in family.items()}
        paths, rest = sorted(family, key=lambda path: -sizes[path]), sum(sizes.values())
        for place, path in enumerate(paths):
            others, rest = len(paths) - place - 1, rest - sizes[path]
            has_rivals = others >= _FEW and 2 * sizes[paths[place + _FEW]] > sizes[path]
            if path.is_typeable and (others < _FEW or (sizes[path] * others >= _STANDS_OUT * rest and not has_rivals)):
                yield _holder(path, 1, family[path])
            else:
                alike = others + 1 if path.is_typeable else 1
                yield _holder(path, alike, [block for each in paths[place:] for block in family[each]])
                break


def _holder(path: Path, alike: int, blocks: list[Block]) -> Holder:
    sites = Counter[Site]()
    for block in blocks:
        sites[_site_of(block)] += block.size
    ((site, _),) = sites.most_common(1)
    in_history = sum(block.size for block in blocks if block.pile is not None)
    return Holder(str(path), path.root.scope, sites.total(), in_history, alike, "" if site == NOWHERE else str(site))

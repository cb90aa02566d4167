"""Tables of sizes, as text and as HTML."""

from __future__ import annotations

import html
from typing import NamedTuple

from rushlight.diagnose.holders import Holder
from rushlight.diagnose.source import listed, printable
from rushlight.memory.sizes import format_size

ROWS = 8  # Of each table, when it is shown.

# Notebooks have light and dark themes and styles of their own, so text inherits its colour and each cell is styled.
_CELL = "padding:2px 14px 2px 0;border:0;vertical-align:baseline;text-align:left"
_CODE = "padding:0;background:none;color:inherit;white-space:pre-wrap;overflow-wrap:anywhere"
_BAR = "height:0.6em;min-width:1px;background:#dd9c20"


class Row(NamedTuple):
    size: int
    name: str
    remark: str = ""


def holder_rows(holders: list[Holder]) -> list[Row]:
    return [Row(holder.bytes, str(holder), _remark(holder)) for holder in holders]


def _remark(holder: Holder) -> str:
    def part(size: int) -> str:
        return "" if size >= 0.99 * holder.bytes else f"{format_size(size)} "

    making = f"{part(holder.in_history)}through the graph" if holder.in_history else ""
    making = making or (holder.line and f"made at {holder.line}")
    sharing = f"{part(holder.also_bytes)}also held by {listed(holder.also)}" if holder.also else ""
    return "; ".join(filter(None, (making, sharing)))


def shortened(rows: list[Row]) -> list[Row]:
    rest = rows[ROWS:]
    return rows if len(rest) <= 1 else [*rows[:ROWS], Row(sum(row.size for row in rest), f"{len(rest):,} others")]


def as_text(rows: list[Row]) -> list[str]:
    width = min(max((len(row.name) for row in rows if row.remark), default=0), 64)
    return [printable(f"{format_size(size):>12}  {name:{width}}  {remark}").rstrip() for size, name, remark in rows]


def as_html(paragraphs: list[str], tables: list[tuple[str, list[Row]]]) -> str:
    """The classes keep MathJax from reading the user's dollar signs as formulas."""
    parts = ['<div class="tex2jax_ignore mathjax_ignore">', *(f"<p>{_escaped(each)}</p>" for each in paragraphs)]
    parts.append('<table style="margin:0;border:0;border-collapse:collapse;table-layout:auto">')
    for title, rows in tables:
        parts.append(_html_row(f'<th colspan="3" style="{_CELL};padding-top:12px">{_escaped(title)}</th>'))
        total = sum(row.size for row in rows) or 1
        parts += [_html_row(_html_cells(row, row.size / total)) for row in rows]
    return "".join([*parts, "</table></div>"])


def _html_row(cells: str) -> str:
    return f'<tr style="background:none">{cells}</tr>'


def _html_cells(row: Row, share: float) -> str:
    return (
        f'<td style="{_CELL};text-align:right;white-space:nowrap">{format_size(row.size)}</td>'
        f'<td style="{_CELL}"><div style="width:80px"><div style="{_BAR};width:{share:.1%}"></div></div></td>'
        f'<td style="{_CELL}"><code style="{_CODE};margin-right:1.5em">{_escaped(row.name)}</code> '
        f'<code style="{_CODE};display:inline-block;opacity:0.7">{_escaped(row.remark)}</code></td>'
    )


def _escaped(text: str) -> str:
    return html.escape(printable(text))

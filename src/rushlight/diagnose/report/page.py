"""A report as one HTML file that needs nothing else.

The summary and the findings are written here, so they can be read and searched without a script. The scripts in
`assets/` draw the rest.
"""

from __future__ import annotations

import base64
import hashlib
import html
import shlex
from importlib import resources
from string import Template

from rushlight.diagnose.report.document import DeviceRecord, FindingRecord, Page, Report
from rushlight.diagnose.report.payload import pack
from rushlight.diagnose.source import printable
from rushlight.memory.origin import place
from rushlight.memory.sizes import format_size

_SCRIPTS = ("text.js", "viewport.js", "chart.js", "gestures.js", "moment.js", "memory.js", "lanes.js", "graph.js")
_LINKS = '<nav><a href="#findings">Findings</a><a href="#memory">Memory</a><a href="#graph">Graph</a></nav>'
_FRAME = "width:100%;height:1000px;box-sizing:border-box;border:1px solid #8886;border-radius:6px;resize:vertical"
_LONGEST_LINE = 400
_LONGEST_MESSAGE = 20_000
_OPEN_FINDINGS = 3  # The rest start folded, so that the chart stays near.


def render(page: Page, is_framed: bool = False) -> str:
    report = page["report"]
    style = _asset("page.css")
    script = "\n".join(['"use strict";', *map(_asset, _SCRIPTS), _asset("start.js")])
    command = report.get("stretch") or shlex.join(report["command"])
    return Template(_asset("page.html")).substitute(
        policy=f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        "base-uri 'none'; form-action 'none'",
        style=style,
        links="" if is_framed else _LINKS,  # In a frame they would lead to the notebook's own address.
        script=script,
        title=_text(command, 80),
        command=_text(command, 2000),
        outcome=_text(report["outcome"]),
        totals=_totals(report),
        devices="\n".join(_device(device) for device in report["devices"]),
        error=f'<pre id="error" tabindex="0">{_paragraphs(report["error"])}</pre>' if report["error"] else "",
        finding_count=len(report["findings"]) or "",
        findings=_findings(report["findings"]),
        payload=pack(page),
    )


def render_framed(page: Page) -> str:
    """For a notebook's cell. The frame keeps the two pages' styles and scripts from each other."""
    content = html.escape(render(page, is_framed=True))
    return f'<iframe title="Memory report" sandbox="allow-scripts" style="{_FRAME}" srcdoc="{content}"></iframe>'


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _digest(content: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"


def _text(text: str, limit: int = _LONGEST_LINE) -> str:
    return html.escape(printable(text, limit))


def _paragraphs(text: str) -> str:
    shown = "\n".join(_text(line, _LONGEST_MESSAGE) for line in text[:_LONGEST_MESSAGE].split("\n"))
    return shown + "…" if len(text) > _LONGEST_MESSAGE else shown


def _totals(report: Report) -> str:
    seconds = report["seconds"]
    minutes = round(seconds / 60)
    parts = [f"{seconds:.1f} s" if seconds < 600 else f"{minutes // 60} h {minutes % 60} min".removeprefix("0 h ")]
    for count, noun in ((report["operations"], "operation"), (report["steps"], "optimizer step")):
        parts.append(f"{count:,} {noun}{'' if count == 1 else 's'}")
    return "".join(f"<span>{part}</span>" for part in parts)


def _device(device: DeviceRecord) -> str:
    budget = device["budget_bytes"]
    figures = {
        "Device": _text(device["name"]),
        "Peak": format_size(device["peak_bytes"]),
        "Peak with cache": format_size(device["peak_reserved_bytes"]),
        "Budget": "none" if budget is None else format_size(budget),
        "Evicted": format_size(device["evicted_bytes"]),
        "Recomputed": format_size(device["recomputed_bytes"]),
        "Spilled": format_size(device.get("spilled_bytes", 0)),
    }
    cells = "".join(f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in figures.items())
    return f'<dl class="figures">{cells}</dl>'


def _findings(findings: list[FindingRecord]) -> str:
    if not findings:
        return '<p class="calm">Rushlight noticed no mistake in this run.</p>'
    return "\n".join(_finding(finding, index < _OPEN_FINDINGS) for index, finding in enumerate(findings))


def _finding(finding: FindingRecord, is_open: bool) -> str:
    holder = f"<span>held by <code>{_text(finding['holder'])}</code></span>" if finding["holder"] else ""
    size = f"<span>{format_size(finding['bytes'])}</span>" if finding["bytes"] else ""
    source = "".join(
        f'<div class="{"culprit" if number == finding["line"] else "context"}">'
        f'<span class="number">{number}</span><code>{_text(text.rstrip())}</code></div>'
        for number, text in finding["source"]
    )
    listing = f'<div class="listing">{source}</div>' if source else ""
    return f"""<details class="finding"{" open" if is_open else ""}>
<summary><b class="kind">{_text(finding["kind"])}</b>
<code class="place">{place(_text(finding["file"]), finding["line"])}</code> {holder} {size}</summary>
<div class="body"><div><p class="message">{_paragraphs(finding["message"])}</p>
<p class="fix"><b>Fix</b> <span>{_paragraphs(finding["fix"])}</span></p></div>{listing}</div>
</details>"""

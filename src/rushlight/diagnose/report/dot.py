"""The graph of one step, in Graphviz's DOT language."""

from __future__ import annotations

from rushlight.diagnose.report.document import GraphNode, Line, Page
from rushlight.diagnose.source import printable
from rushlight.memory.origin import place
from rushlight.memory.sizes import format_size

_LONGEST_LINE = 120
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})  # Graphviz reads entities even in plain labels.


def render(page: Page) -> str:
    """Edges point forward. The more that a node saves, the deeper its colour."""
    graph = page["graph"]
    nodes = graph["nodes"]
    caption = [f"{format_size(graph['saved_bytes'])} saved for backward" if nodes else "No backward pass ran"]
    if graph["omitted"]:
        caption.append(f"Older nodes left out: {graph['omitted']:,}")
    heaviest = max((node["saved_bytes"] for node in nodes), default=0)
    statements = [
        f'graph [label={_label(caption)}, labelloc=t, fontname="Helvetica"]',
        'node [shape=box, style="filled,rounded", fillcolor=white, fontname="Helvetica", fontsize=10]',
    ]
    for index, node in enumerate(nodes):
        attributes = [f"label={_label(_describe(node, page['lines']))}"]
        if node["leaf"]:
            attributes.append('style=filled, fillcolor="#d6eaf8"')
        elif node["saved_bytes"]:
            attributes.append(f'fillcolor="0.11 {0.1 + 0.7 * node["saved_bytes"] / heaviest:.2f} 1"')
        statements.append(f"n{index} [{', '.join(attributes)}]")
        statements.extend(f"n{source} -> n{index}" for source in node["inputs"])
    return "digraph step {\n" + "".join(f"  {statement};\n" for statement in statements) + "}\n"


def _describe(node: GraphNode, lines: list[Line]) -> list[str]:
    parts = [node["name"], str(node["shape"])]
    if node["saved_bytes"]:
        parts.append(f"saves {format_size(node['saved_bytes'])}")
    if node["module"]:
        parts.append(node["module"])
    if node["line"] >= 0:
        line = lines[node["line"]]
        where = place(line["file"], line["line"])
        parts.append(where if len(where) <= _LONGEST_LINE else "…" + where[1 - _LONGEST_LINE :])
    return parts


def _label(parts: list[str]) -> str:
    return '"' + "\\n".join(printable(part, _LONGEST_LINE).translate(_ESCAPES) for part in parts) + '"'

"""What the user's source says, where running it cannot tell. Source that cannot be read says nothing."""

from __future__ import annotations

import ast
import dis
import functools
import itertools
import linecache
import sys
import warnings
from types import FrameType

from rushlight.diagnose.heap.paths import ATTRIBUTE, Path
from rushlight.diagnose.heap.reflection import scope_of
from rushlight.memory.origin import Site, is_users

_SHAPE_ONLY = ("shape", "size", "dtype", "device")


@functools.lru_cache(maxsize=1024)
def may_flow(start: Site, end: Site) -> bool:
    """Whether assignments carry what one line computes to a later one."""
    if start == end:
        return True
    carriers: set[str] = set()
    for first, last, sources, targets in _statements(start.file) if start.file == end.file else ():
        if last >= start.line and first <= end.line and (first <= start.line or not carriers.isdisjoint(sources)):
            if last >= end.line:
                return True
            carriers |= targets
    return False


def may_be_read_later(holder: Path, made_at: Site) -> bool:
    """Whether code that has yet to run names it, perhaps in a branch that this run will not take."""
    attributes = [step.key for step in holder.lineage() if step.form == ATTRIBUTE]
    if attributes:
        return _is_read_in_another_function(str(attributes[-1]), made_at)
    root = holder.root
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        scope = "" if frame.f_code.co_name == "<module>" else scope_of(frame.f_code)
        if scope == root.scope and is_users(frame.f_code.co_filename) and _is_next_loaded(frame, root.key):
            return True
        frame = frame.f_back
    return False


def _is_next_loaded(frame: FrameType, name: object) -> bool:
    """Whether the frame's next mention of a variable uses its value."""
    ahead = [each for each in dis.get_instructions(frame.f_code) if each.offset > frame.f_lasti]
    for instruction, following in itertools.pairwise(ahead):
        names = instruction.argval if type(instruction.argval) is tuple else (instruction.argval,)
        is_variable = instruction.opname.split("_")[1:2] in (["FAST"], ["NAME"], ["GLOBAL"], ["DEREF"])
        if is_variable and name in names and following.argval not in _SHAPE_ONLY:
            return instruction.opname.startswith("LOAD")
    return False


def _is_read_in_another_function(attribute: str, site: Site) -> bool:
    tree = _tree(site.file)
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    spans = [range(node.lineno, (node.end_lineno or 0) + 1) for node in functions]
    own = min((span for span in spans if site.line in span), key=len, default=range(site.line + 1))
    return any(
        isinstance(node, ast.Attribute)
        and node.attr == attribute
        and isinstance(node.ctx, ast.Load)
        and node.lineno not in own
        for node in ast.walk(tree)
    )


@functools.lru_cache(maxsize=16)
def _statements(file: str) -> list[tuple[int, int, set[str], set[str]]]:
    """In order: the first and last lines of each, the names that it reads, and those that it may put data in."""
    found = []
    pending: list[tuple[ast.AST, str]] = [(_tree(file), "")]
    for node, function in pending:
        inner = node.name if isinstance(node, ast.FunctionDef) else function
        pending += [(child, inner) for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]
        value: ast.expr | None = None
        targets: list[ast.expr] = []
        match node:
            case ast.Assign():
                value, targets = node.value, node.targets
            case ast.AugAssign() | ast.AnnAssign():
                value, targets = node.value, [node.target]
            case ast.For():
                value, targets = node.iter, [node.target]
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=receiver))):  # As in `rows.append(row)`.
                value, targets = node.value, [receiver]
            case ast.Expr():
                value = node.value
            case ast.Return():
                value, targets = node.value, [ast.Name(function)]
        if value is not None and isinstance(node, ast.stmt):
            sources = {name for part in ast.walk(value) for name in _names(part)}
            filled = {name for target in targets for name in _names(target)}
            found.append((node.lineno, value.end_lineno or node.lineno, sources, filled))
    return sorted(found, key=lambda statement: statement[0])


def _names(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return [name]
        case ast.Subscript(value=value) | ast.Starred(value=value):
            return _names(value)
        case ast.Tuple(elts=parts) | ast.List(elts=parts):
            return [name for part in parts for name in _names(part)]
    return []


def _tree(file: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # Python gave them when it compiled the file.
        try:
            return ast.parse("".join(linecache.getlines(file)))
        except (SyntaxError, ValueError, RecursionError):
            return ast.Module([], [])

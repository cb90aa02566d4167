"""How IPython shows an `OutOfMemoryError`."""

from __future__ import annotations

from types import TracebackType

from rushlight.memory.origin import ipython_shell, is_rushlights


def render_for_ipython(error: BaseException) -> list[str]:
    """Without Rushlight's frames. They are the same each time, and IPython gives each a paragraph."""
    entries, entry = [], error.__traceback__
    while entry is not None:
        if not is_rushlights(entry.tb_frame.f_globals.get("__name__")):
            entries.append(entry)
        entry = entry.tb_next
    shown = None
    for entry in reversed(entries):
        shown = TracebackType(shown, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    lines: list[str] = ipython_shell().InteractiveTB.structured_traceback(type(error), error, shown)
    return lines

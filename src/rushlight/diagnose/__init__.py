"""Reads the graph and the heap: explanations, findings, reports and estimates. Each part loads on first use."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rushlight import memory
from rushlight.diagnose.tracebacks import render_for_ipython
from rushlight.memory import errors
from rushlight.memory.allocator import Allocator

if TYPE_CHECKING:
    from rushlight.diagnose.explanation import Explanation
    from rushlight.diagnose.recording import Recording


def connect() -> None:
    """Give `rushlight.memory`, which cannot import this room, what it offers of it."""
    memory._Diagnosis.explain, memory._Diagnosis.record = _explain, _record
    memory._Diagnosis.forget_outputs, memory._Diagnosis.forget_traceback = _forget_outputs, _forget_traceback
    errors.explainers.append(_explain_shortage)
    errors.OutOfMemoryError._render_traceback_ = render_for_ipython  # type: ignore[attr-defined]


def _explain(allocator: Allocator | None) -> Explanation:
    from rushlight.diagnose.explanation import explain

    return explain(allocator)


def _record(paths: Sequence[str | os.PathLike[str]], ignore: str | Iterable[str]) -> Recording:
    from rushlight.diagnose.recording import Recording

    return Recording(paths, ignore)


def _forget_outputs() -> None:
    from rushlight.diagnose.heap.session import forget_outputs

    forget_outputs()


def _forget_traceback() -> None:
    from rushlight.diagnose.heap.session import forget_traceback

    forget_traceback()


def _explain_shortage(device: str, requested: int) -> str:
    try:
        from rushlight.diagnose.shortage import explain_shortage

        return explain_shortage(device, requested)
    except (MemoryError, RecursionError):  # The error that is being explained matters more.
        return ""
    except Exception as error:  # Programs catch that error by its type.
        return f"A bug in Rushlight kept it from saying who holds the memory: {error!r}"

"""Report files: which there can be, and writing them."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence

from rushlight.diagnose.report import assembly, document
from rushlight.diagnose.report.recorder import Recorder
from rushlight.diagnose.source import printable, say
from rushlight.memory.origin import short_path
from rushlight.serialization.atomic import replacing

SUFFIXES = (".html", ".json", ".dot", ".pickle")


def checked_path(path: str | os.PathLike[str]) -> str:
    """`path` in full, since the program may change directory. Raises ValueError now, rather than after a long run."""
    path = os.fspath(path)
    full = os.path.abspath(os.path.expanduser(path))
    folder = os.path.dirname(full)
    if not full.lower().endswith(SUFFIXES):
        raise ValueError(f"the name {path!r} must end in {', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]}")
    if os.path.isdir(full):
        raise ValueError(f"{path!r} is a folder")
    if not os.path.isdir(folder):
        raise ValueError(f"cannot write {path!r}: there is no folder {folder!r}")
    if not os.access(folder, os.W_OK):
        raise ValueError(f"cannot write {path!r}: the folder {folder!r} is not writable")
    return full


def write(path: str, recorder: Recorder, report: document.Report) -> None:
    content = _render(os.path.splitext(path)[1].lower() or os.path.basename(path).lower(), recorder, report)
    with replacing(path) as file:
        file.write(content)


def write_all(paths: Sequence[str], recorder: Recorder, report: document.Report) -> list[str]:
    """Return those that could be written. One that cannot must cost no other, nor hide the program's own error."""
    written = []
    for path in paths:
        try:
            write(path, recorder, report)
            written.append(path)
        except OSError as error:
            say(printable(f"rushlight: cannot write {short_path(path)}: {error.strerror or error}"))
    return written


def _render(suffix: str, recorder: Recorder, report: document.Report) -> bytes:
    from rushlight.diagnose.report import dot, page, snapshot

    if suffix == ".json":
        return json.dumps(report, indent=2).encode() + b"\n"
    if suffix == ".pickle":
        return snapshot.render(recorder)
    return (dot if suffix == ".dot" else page).render(assembly.page(recorder, report)).encode()  # type: ignore[no-any-return]

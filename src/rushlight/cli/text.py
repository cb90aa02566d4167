"""Users' text: reading it from a file, and showing it on a terminal."""

from __future__ import annotations

import io
import re
import sys
import unicodedata

import charset_normalizer

from rushlight.cli.errors import UsageError

MAX_MIB = 16  # As `rushlight demo --help` says.

_UNICODE = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_WINDOWS = ["cp874", "cp932", "gb18030", "cp949", "cp950", *(f"cp{number}" for number in range(1250, 1259))]

# Control characters but for tab and newline, and those that reorder the text around them.
_ACTS_ON_TERMINALS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def read_text(path: str, least: int) -> tuple[str, str]:
    """The file's text, which must have at least `least` characters, and the encoding that it was taken to be in."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_MIB * 2**20 + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path!r}: {error.strerror}") from None
    if len(data) > MAX_MIB * 2**20:
        raise UsageError(f"{path!r} is larger than the limit of {MAX_MIB} MiB; give a part of it")
    matches = charset_normalizer.from_bytes(data, cp_isolation=_UNICODE + _WINDOWS)
    match = matches.best()
    if match is None or str(match).count("\0") > len(str(match)) / 100:
        raise UsageError(f"{path!r} is not a text file, or not in an encoding that can be recognised; try UTF-8")
    if match.encoding in _WINDOWS:  # The library breaks ties by name, which reads "naïve" as Central European.
        ties = (each for each in matches if each.coherence >= match.coherence)
        match = next((each for each in ties if "cp1252" in each.could_be_from_charset), match)
    text = unicodedata.normalize("NFC", re.sub(r"\r\n?", "\n", str(match)))
    if not text.strip():
        raise UsageError(f"{path!r} is empty")
    if len(text) < least:
        raise UsageError(f"{path!r} is too short to learn from: it has {len(text)} characters, and needs {least}")
    return text, match.encoding.replace("_", "-")


def tolerate_any_character() -> None:
    """A text or a path may have characters that the terminal's encoding lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


def without_controls(text: str) -> str:
    return _ACTS_ON_TERMINALS.sub("\ufffd", text)

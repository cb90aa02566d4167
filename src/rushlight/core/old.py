"""Warnings for spellings that PyTorch has dropped."""

from __future__ import annotations

import os
import sys
import warnings

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_warned: set[str] = set()


def warn_once(old: str, new: str) -> None:
    """Say once in a process, at the user's line, what to write today."""
    if old in _warned:
        return
    _warned.add(old)
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(f"{old} is an old spelling that Rushlight still accepts. Today, use {new}.", stacklevel=level)

"""How a run ended."""

from __future__ import annotations

import traceback
from typing import Literal, NamedTuple


class Ending(NamedTuple):
    outcome: Literal["finished", "failed", "interrupted"]
    error: str | None = None

    @staticmethod
    def by(error: BaseException) -> Ending:
        if isinstance(error, SystemExit) and error.code in (None, 0):
            return Ending("finished")
        text = "".join(traceback.format_exception_only(error)).rstrip()
        return Ending("interrupted" if isinstance(error, KeyboardInterrupt) else "failed", text)

"""The ways from one rate to another, as `progress` goes from 0 to 1."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight.optim.lr_scheduler.base import Rate


def progress_at(epoch: float, total: float) -> float:
    return min(epoch / total, 1) if total else 0


def linear(start: Rate, end: Rate, progress: float) -> Any:
    return start + (end - start) * progress


def cosine(start: Rate, end: Rate, progress: float) -> Any:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def annealing(strategy: str) -> Callable[[Rate, Rate, float], Any]:
    if strategy not in ("cos", "linear"):
        raise ValueError(f"anneal_strategy must be 'cos' or 'linear', not {strategy!r}")
    return cosine if strategy == "cos" else linear

"""What `importlib.metadata` finds for `torch` while Rushlight stands in. Nothing is on disk, so pip never sees it."""

from __future__ import annotations

import os
from importlib.metadata import Distribution
from pathlib import Path


class TorchDistribution(Distribution):
    def __init__(self, version: str) -> None:
        self._text = f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\nSummary: Rushlight, as torch\n"

    def read_text(self, filename: str) -> str | None:
        return self._text if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parents[2] / path

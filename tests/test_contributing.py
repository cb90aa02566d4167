"""CONTRIBUTING.md quotes the source, and must not drift from it."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8")
# A block's first line is a comment that names its file. Blank lines part its excerpts.
BLOCKS = [block.split("\n", 1) for block in re.findall(r"^```\w+\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)]


def without_layout(text):
    return " ".join(text.split())


@pytest.mark.parametrize(("heading", "code"), BLOCKS, ids=[heading.split()[-1] for heading, _ in BLOCKS])
def test_each_excerpt_is_in_the_file_that_it_names(heading, code):
    source = without_layout((ROOT / heading.lstrip("#/ ")).read_text(encoding="utf-8"))
    assert [excerpt for excerpt in code.split("\n\n") if without_layout(excerpt) not in source] == []


def test_no_block_is_passed_over_and_every_path_exists():
    assert 2 * len(BLOCKS) == PAGE.count("```") > 0
    paths = set(re.findall(r"(?<![\w/])(?:src|csrc|tests|docs|benchmarks)/[\w/]*(?:\.\w+)?", PAGE))
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []

"""Sizes, as people type and read them."""

from __future__ import annotations

import re
from fractions import Fraction

_SIZE = re.compile(r"(?P<number>\d+\.?\d*(e\+?\d\d?)?|\.\d+)\s*(?P<unit>%|bytes?|b|[kmgt](i?b|i)?|)", re.ASCII)
_LONGEST = 40
LARGEST = 2**62


def parse_size(text: str, whole: int) -> int:
    """Read `2GB`, `2 gib`, `1.5G`, `512m`, `1000000`, or `50%` of `whole`.

    GB is 10^9 bytes. GiB, Gi and a bare G are 2^30, as in Docker and Slurm.
    """
    match = _SIZE.fullmatch(text.strip().lower()) if len(text) <= _LONGEST else None
    if not match:
        raise ValueError(f"cannot read {text[:_LONGEST]!r} as a size: write it like 2GiB, 1.5G, 500MB or 50%")
    number, unit = Fraction(match["number"]), match["unit"]
    if unit == "%":
        if number > 100:
            raise ValueError(f"a size cannot be more than 100% of the memory, but got {text!r}")
        size = int(number * whole / 100)
    elif unit[:1] in ("", "b"):
        size = int(number)
    else:
        size = int(number * (1000 if unit[1:] == "b" else 1024) ** ("kmgt".index(unit[0]) + 1))
    if not 0 < size <= LARGEST:
        raise ValueError(f"a size must be between 1 byte and 4 EiB, but got {text!r}")
    return size


def format_size(size: int, round_up: bool = False) -> str:
    """Write `size` to a tenth of its unit, in a form that `parse_size` reads back."""
    power = min(max(size.bit_length() - 1, 0) // 10, 4)
    if not power:
        return f"{size} B"
    tenths = Fraction(10 * size, 1024**power)
    return f"{(-(-tenths // 1) if round_up else round(tenths)) / 10:.1f} {'KMGT'[power - 1]}iB"

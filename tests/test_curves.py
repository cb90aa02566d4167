"""What benchmarks/curves.py concludes from its measurements. Nothing is timed here."""

import pytest
from tradeoff.points import BY_HAND, ON_DISK, OURS, Measurements, Point
from tradeoff.report import verdict


@pytest.mark.parametrize(
    ("seconds", "memory", "expected"),
    [
        (3.5, 500, "nowhere."),
        (1.5, 2000, "nowhere."),  # The run that spills nothing needs no page cache.
        (1.5, 500, "PyTorch, blocks checkpointed takes 1.50 s in 500 MiB, and Rushlight takes 2.00 s in 170 MiB."),
        (9, 100, "PyTorch, blocks checkpointed takes 9.00 s in 100 MiB, and Rushlight needs 170 MiB."),
        (
            2.5,
            500,
            "Without the page cache, PyTorch, blocks checkpointed takes 2.50 s in 500 MiB, "
            "and Rushlight takes 3.00 s in 170 MiB.",
        ),
    ],
)
def test_the_verdict_says_where_a_rival_is_lower(tmp_path, seconds, memory, expected):
    measurements = Measurements(tmp_path / "curves.json")
    measurements.add(Point("deep", OURS, None, "", seconds=1, memory=1600))
    measurements.add(Point("deep", OURS, 160, "", seconds=2, memory=170, has_spilled=True))
    measurements.add(Point("deep", ON_DISK, 160, "", seconds=3, memory=170, has_spilled=True))
    measurements.add(Point("deep", OURS, 64, "", fault="out of memory"))
    measurements.add(Point("deep", BY_HAND, None, "", seconds=seconds, memory=memory))
    assert verdict(Measurements(tmp_path / "curves.json"), "deep") == expected

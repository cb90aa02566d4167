"""The benchmarks' models give PyTorch's losses and gradients, and a budget changes no bit. Nothing is timed here."""

import json
import sys

import compare
import pytest
from processes import RUN, succeed

# Whole batches of these would take minutes. benchmarks/compare.py makes the same checks on them.
CROPS = {"resnet": [8], "unet": [2], "deep": [1], "gpt2": [2, 65]}
BUDGETS_MIB = compare.BUDGETS_MIB | {"resnet": 240, "unet": 130, "deep": 130}


def train(name, budget=None):
    launcher = [*RUN, "--budget", budget] if budget else [sys.executable]
    crop = ["--crop", *CROPS[name]] if name in CROPS else []
    result = succeed(*launcher, compare.TRAIN, name, "--steps", 2, *crop)
    return json.loads(result.stdout), result.stderr


@pytest.mark.parametrize("name", compare.STEPS)
def test_workload(name):
    unlimited, _ = train(name, "off")
    assert compare.agree(name, unlimited, train(name)[0])
    if name in BUDGETS_MIB:
        limited, summary = train(name, f"{BUDGETS_MIB[name]}MiB")
        assert compare.identical(limited, unlimited)
        assert "recomputed" in summary and "nothing recomputed" not in summary

"""The benchmarks' models give PyTorch's losses and gradients, and a budget changes no bit. Nothing is timed here."""

import json
import sys

import compare
import pytest
from processes import RUN, succeed


def train(name, budget=None):
    launcher = [*RUN, "--budget", budget] if budget else [sys.executable]
    result = succeed(*launcher, compare.TRAIN, name, "--steps", 2)
    return json.loads(result.stdout), result.stderr


@pytest.mark.parametrize("name", compare.STEPS)
def test_workload(name):
    unlimited, _ = train(name, "off")
    assert compare.agree(name, unlimited, train(name)[0])
    if name in compare.BUDGETS_MIB:
        limited, summary = train(name, f"{compare.BUDGETS_MIB[name]}MiB")
        assert compare.identical(limited, unlimited)
        assert "recomputed" in summary and "nothing recomputed" not in summary

"""The sanitizers can fail: a kernel that goes one element too far is caught. Only .ci/sanitize runs this."""

import os

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from sanitized.guards import guarding

import rushlight
from rushlight.backends.cpu import registry
from rushlight.backends.interface import Launch
from rushlight.core.plan import forget_plans

SIZE = 1 << 18  # Whole pages, which the allocator would take from its cache.


def negate_with_fault(victim, is_view):
    """Has `neg` take its operand, its result or its scratch for one element longer than it is."""

    def plan(library, x, *, out):
        def run(x, out, scratch):
            longer, spare = (SIZE + (victim is not None),), np.zeros(SIZE + 1, np.float32)
            room = scratch[-scratch.ctypes.data % 64 :][: 4 * SIZE].view(np.float32)
            pairs = {None: (x, out), "operand": (x, spare), "result": (spare, out), "scratch": (spare, room)}
            library.neg(*(as_strided(array, longer) for array in pairs[victim]))

        return Launch(run, scratch=4 * SIZE)

    registry._planners["neg"] = guarding(plan)
    forget_plans()
    rushlight.ones(2 * SIZE if is_view else SIZE)[:SIZE].neg()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("victim", "is_view"), [(None, False), ("operand", False), ("operand", True), ("result", False), ("scratch", False)]
)
def test_an_overrun_is_fatal(victim, is_view, capfd):
    if not (child := os.fork()):
        try:
            negate_with_fault(victim, is_view)
            os._exit(0)
        finally:
            os._exit(2)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert (status, "ERROR: AddressSanitizer" in capfd.readouterr().err) == ((1, True) if victim else (0, False))

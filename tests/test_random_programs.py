"""No program can tell that its values were evicted."""

import os
import random

import pytest
import torch
from faults import failing_writes, is_interrupted
from harness import assert_close, assert_same_bits, forced_eviction, nothing_left
from hypothesis import HealthCheck, Phase, given, settings, strategies as st
from random_programs import COMPUTING, INSTRUCTIONS, WRITING, execute

import rushlight
from rushlight import memory
from rushlight.memory.keeper import keeper

EXAMPLES = int(os.environ.get("RUSHLIGHT_EXAMPLES", "300"))
seeded = settings(
    max_examples=EXAMPLES, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
fewer = settings(seeded, max_examples=EXAMPLES // 3, phases=[Phase.generate])  # Their faults shift as they shrink.
REPEATABLE = {*COMPUTING, "through_host", "look", "detach", "export", "second_order"} - {"noise"}
CHANGING = [*WRITING, "backward", "backward", "backward", "zero_grad"]
sizes = st.sampled_from([4, 4, 4, 96])  # The larger takes its buffers from the page cache.


def programs(*more):
    instruction = st.tuples(st.sampled_from([*INSTRUCTIONS, *more]), st.integers(0, 7), st.integers(0, 29))
    return st.lists(instruction, min_size=12, max_size=50)


def assert_same_trace(ours, theirs):
    for (name, a), (_, b) in zip(ours, theirs, strict=False):
        assert isinstance(a, str) == isinstance(b, str), f"{name} failed on one side"
        if not isinstance(a, str):
            assert_same_bits(a, b)


@seeded
@given(
    programs("dropout", "dropout", "noise_from_device", "through_host"),
    sizes,
    st.sampled_from([0.1, 0.5, 1.0]),
    st.floats(0.4, 1.0),
)
def test_eviction_changes_no_bit_keeps_the_cap_and_leaves_nothing(device, program, size, chance, share):
    with nothing_left(device):
        memory.reset_peak_stats(device)
        before = memory.stats(device).allocated
        free = execute(rushlight, program, size, device)
        peak = memory.stats(device).peak_allocated - before

    with nothing_left(device), forced_eviction(chance, seed=len(program), device=device):
        forced = execute(rushlight, program, size, device)
    assert len(forced) == len(free)
    assert_same_trace(forced, free)

    cap = before + int(share * peak)
    with nothing_left(device), forced_eviction(chance / 4, seed=len(program), budget=cap, device=device):
        memory.reset_peak_stats(device)
        capped = execute(rushlight, program, size, device)
        assert memory.stats(device).peak_reserved <= cap
    assert_same_trace(capped, free)


@fewer
@given(programs("dropout", "through_host"), sizes, st.sampled_from([0.1, 0.5, 1.0]), st.floats(0.2, 0.8), st.booleans())
def test_spilling_changes_no_bit_even_if_writes_fail(spilling, device, program, size, chance, share, writes_fail):
    program = program[:18] * 2  # The second time round, there is something to foretell and to prefetch.
    memory.reset_peak_stats(device)
    before = memory.stats(device).allocated
    free = execute(rushlight, program, size, device)
    cap = before + int(share * (memory.stats(device).peak_allocated - before))

    with failing_writes(0.3 * writes_fail, seed=len(program)):
        with nothing_left(device), forced_eviction(chance, seed=len(program), device=device):
            forced = execute(rushlight, program, size, device)
        with nothing_left(device), forced_eviction(chance / 8, seed=len(program), budget=cap, device=device):
            memory.reset_peak_stats(device)
            capped = execute(rushlight, program, size, device)
            assert memory.stats(device).peak_reserved <= cap
    assert len(forced) == len(free)
    assert_same_trace(forced, free)
    assert_same_trace(capped, free)


@fewer
@given(programs("through_host"), st.sampled_from(CHANGING), sizes, st.integers(0, 2**32), st.booleans())
def test_ctrl_c_at_any_point_loses_nothing(spilling, device, program, last, size, seed, is_tight):
    """What changes no state is interrupted and tried again. What does is interrupted at the end, and stays so."""
    rng, program = random.Random(seed), program[:24]
    ending = [(last, rng.randrange(8), rng.randrange(30))]
    memory.reset_peak_stats(device)
    start = memory.stats(device).allocated
    before, after = (execute(rushlight, program, size, device, ending=each) for each in ((), ending))
    budget = start + (memory.stats(device).peak_allocated - start) * 3 // 4 if is_tight and size > 4 else "16GiB"

    def perform(place, name, action):
        if place == len(program):
            is_interrupted(action, after=int(2 ** rng.uniform(0, 11)))
        elif name not in REPEATABLE or all(is_interrupted(action, after=int(2 ** rng.uniform(0, 10))) for _ in "123"):
            action()

    with nothing_left(device), forced_eviction(0.1 if is_tight else 0.6, seed, budget, device):
        ours = execute(rushlight, program, size, device, perform=perform, ending=ending)
    assert not keeper.checkpoints and not keeper.is_in_checkpoint()
    assert_same_trace(ours[: len(program)], before)
    if len(ours) == len(after):
        assert len(ours[-1][1]) == len(after[-1][1])
        for place, arrays in enumerate(zip(ours[-1][1], before[-1][1], after[-1][1], strict=True)):
            found, *allowed = (None if array is None else array.tobytes() for array in arrays)
            assert found in allowed or (last == "backward" and place < 2)  # A gradient may have some of its parts.


@seeded
@given(programs("through_host"), sizes)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_results_agree_with_pytorch(device, program, size):
    with forced_eviction(0.5, device=device):
        ours = execute(rushlight, program, size, device)
    theirs = execute(torch, program, size, device if torch.cuda.is_available() else "cpu", apart=device != "cpu")
    for (name, a), (_, b) in zip(ours, theirs, strict=True):
        if name == "second_order" and b == "failed":
            break  # PyTorch checks the versions of saved tensors that the wanted gradient does not even read.
        assert isinstance(a, str) == isinstance(b, str), f"{name} failed on one side"
        if not isinstance(a, str):
            assert_close(a, b)
        elif name == "backward":
            break  # Which gradients a failed pass has already added depends on the order of its nodes.


def test_these_programs_do_evict_and_replay(device):
    program = [("layer", 0, 0), ("view", 0, 2), ("write", 0, 1), ("multiply", 1, 0), ("step_through_data", 0, 0)]
    before = memory.stats(device).recomputed_operations
    with forced_eviction(device=device):
        execute(rushlight, program, 4, device)
    assert memory.stats(device).recomputed_operations >= before + 4

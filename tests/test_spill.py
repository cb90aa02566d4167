"""Spilling when nothing goes wrong. test_emulated_cuda.py runs this file on an emulated device too."""

import random
import threading
from collections import Counter

import pytest
from cuda_simulator.isolation import on_simulator
from cuda_simulator.machine import machine
from spills import KIB, MIB, Training, are_intact, is_spilled, numbered, room, spilled_bytes

import rushlight as torch
from rushlight import memory
from rushlight.memory.eviction import drop
from rushlight.memory.keeper import keeper
from rushlight.memory.spill.files import _FileSlot
from rushlight.memory.spill.pinned import _PinnedSlot
from rushlight.memory.values import Value

pytestmark = pytest.mark.usefixtures("spilling")


@pytest.fixture
def reads(monkeypatch):
    """Counts those that were "ahead" of need, and those "on demand"."""
    counts = Counter()
    for slot in _FileSlot, _PinnedSlot:

        def read(self, buffer, at_once, real=slot.read):
            counts["on demand" if at_once else "ahead"] += 1
            return real(self, buffer, at_once)

        monkeypatch.setattr(slot, "read", read)
    return counts


def same_bits_in_a_share_of_the_state(share, program, device, **shape):
    free = Training(device, **shape)
    program(free)
    expected, size = free.bits(), int(free.state * share)
    del free
    before = spilled_bytes(device)
    with room(size, device):
        tight = Training(device, **shape)
        program(tight)
        assert tight.bits() == expected
    assert spilled_bytes(device) - before > size


@pytest.mark.parametrize("shape", [{}, {"width": 512, "depth": 5}], ids=["moved at once", "moved by threads"])
def test_training_in_less_than_its_weights_gradients_and_state(device, shape):
    same_bits_in_a_share_of_the_state(0.3, lambda run: [run.step() for _ in range(3)], device, **shape)


def test_many_tiny_parameters(device):
    same_bits_in_a_share_of_the_state(0.7, lambda run: [run.step(4) for _ in range(2)], device, width=32, depth=40)


def test_the_search_for_small_values_passes_over_one_that_is_half_made(device, monkeypatch):
    monkeypatch.setattr(keeper.allocators[device], "least_listed", MIB)
    interrupted = Value.__new__(Value)  # As the traceback of a Ctrl-C may hold it.
    same_bits_in_a_share_of_the_state(0.7, lambda run: run.step(4), device, width=32, depth=40)
    del interrupted


def test_a_loop_that_stops_repeating(device):
    def program(run):
        run.step()
        for change in (lambda: run.step(170), run.evaluate, lambda: run.step(branches=True)):
            run.step()
            change()

    same_bits_in_a_share_of_the_state(0.5, program, device)


def test_a_repeating_loop_reads_ahead(device, reads):
    with room(1536 * KIB, device):
        run = Training(device)
        run.step()
        assert reads["on demand"] > reads["ahead"]
        run.step()
        run.step()
        reads.clear()
        run.step()
        assert reads["ahead"] > reads["on demand"]


def test_an_unchanged_value_is_written_once(device, reads):
    before = spilled_bytes(device)
    with room(512 * KIB, device):
        tensors = numbered(range(12), device=device)
        for _ in range(4):
            assert [each[0].item() for each in tensors] == list(range(12))
    assert reads.total() >= 4 * 8
    assert 8 * 128 * KIB <= spilled_bytes(device) - before <= 12 * 128 * KIB


def through_numpy(tensor):
    tensor.numpy()[:] += 1


WRITES = {
    "in place": lambda tensor: tensor.add_(1),
    "views": lambda tensor: (tensor[::2].add_(1), tensor[1::2].add_(1)),
    "data": lambda tensor: tensor.data.add_(1),
    "copy": lambda tensor: tensor.copy_(tensor + 1),
    "out": lambda tensor: torch.add(tensor, 1, out=tensor),
    "index": lambda tensor: tensor.__setitem__(..., tensor + 1),
    "storage": lambda tensor: tensor.untyped_storage().copy_((tensor + 1).untyped_storage()),
    "numpy": pytest.param(through_numpy, marks=pytest.mark.only_on_cpu),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_changed_value_is_written_again(device, write):
    with room(640 * KIB, device):
        tensors = numbered(range(10), device=device)
        for _ in range(2):
            for tensor in tensors:
                write(tensor)
        assert are_intact(tensors, first=2)


def test_what_is_spilled_outlasts_the_budget_and_the_setting(device):
    with room(256 * KIB, device):
        tensors = numbered(range(6), device=device)
    memory.set_spill("off")
    assert sum(map(is_spilled, tensors)) >= 4 and are_intact(tensors)


def test_threads_spill_at_once(device):
    def work(number, results):
        weights = [torch.full((128, 128), (number + place) / 999, device=device) for place in range(12)]
        for _ in range(3):
            x = shared
            for weight in weights:
                x = (x @ weight.requires_grad_()).sin()
            for weight, grad in zip(weights, torch.autograd.grad(x.sum(), weights), strict=True):
                weight.data.sub_(grad.tanh(), alpha=0.01)
        results[number] = [weight.detach().cpu().numpy().tobytes() for weight in weights]

    shared, expected, found = torch.randn(128, 128, device=device), {}, {}
    for number in range(3):
        work(number, expected)
    before = spilled_bytes(device)
    with room(1536 * KIB, device):
        threads = [threading.Thread(target=work, args=(number, found)) for number in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert found == expected and spilled_bytes(device) > before


@pytest.mark.only_on_cpu
def test_batches_of_changing_size_evict_nothing(device, steps=40):
    def largest_need():
        start = memory.stats(device).allocated
        memory.reset_peak_stats(device)
        run = Training(device, depth=2)
        run.step(1024)
        run.step(1024)
        return memory.stats(device).peak_allocated - start

    rng, before = random.Random(0), memory.stats(device).evicted_bytes
    with room(1 << 30, device):
        need = largest_need()
    with room(int(need * 1.05), device):
        run = Training(device, depth=2)
        for step in range(steps):
            run.step(1024 if step % 7 == 6 else rng.randint(1, 1024))
            run.losses.clear()
    assert memory.stats(device).evicted_bytes == before


@pytest.mark.only_on_cpu
@pytest.mark.parametrize("is_on", [True, False], ids=["spilling", "not spilling"])
def test_auto_records_from_an_eighth_of_its_budget_if_it_can_spill_what_came_before(monkeypatch, books, is_on):
    def chain():
        y = x = torch.linspace(0, 1, MIB // 4).requires_grad_()
        has_recipe = []
        for _ in range(80):
            y = y.sin()
            has_recipe.append(y._storage.value.recipe is not None)
        y.sum().backward()
        return has_recipe, x.grad.numpy().tobytes()

    _, expected = chain()
    held = memory.stats().allocated
    if held > 4 * MIB:
        pytest.skip("other tests have left too much memory behind")
    monkeypatch.setattr(keeper.allocators["cpu"].backend, "capacity", lambda: 128 * MIB)
    if not is_on:
        memory.set_spill("off")
    with memory.budget("auto"):
        assert memory.stats().budget == 64 * MIB
        has_recipe, found = chain()
    assert found == expected and books.evicted_bytes
    unrecorded = has_recipe.index(True)
    assert all(has_recipe[unrecorded:]) and unrecorded == ((7 * MIB - held) // MIB if is_on else 0)


@pytest.mark.not_on_cpu
def test_pinned_memory_counts_in_the_budget_of_the_host(device):
    tensors, before = [], memory.stats().allocated
    with room(MIB), room(512 * KIB, device), pytest.raises(torch.OutOfMemoryError, match=r"host's budget .* is full"):
        for number in range(20):
            tensors += numbered([number], device=device)
    assert len(tensors) >= 10 and memory.stats().allocated - before >= 768 * KIB
    assert are_intact(tensors)
    del tensors
    memory.empty_cache(device)
    assert memory.stats().allocated <= before


@on_simulator
@pytest.mark.only_on_cpu
@pytest.mark.parametrize("has_side_stream", [False, True])
def test_the_cuda_back_end_orders_its_copies_and_never_waits(reads, has_side_stream):
    """The simulator reports any use of memory that no stream has waited for."""

    def program(run):
        waits = machine.waits
        for step in range(4):
            with torch.cuda.stream(side if step % 2 else None):
                run.step(8)
        assert machine.waits == waits

    known, side = len(machine.violations), torch.cuda.Stream("cuda:0") if has_side_stream else None
    same_bits_in_a_share_of_the_state(0.7, program, "cuda:0", width=64, depth=6)
    assert reads["ahead"] and reads["on demand"]
    assert machine.violations[known:] == []


def test_a_replay_needs_no_room_for_the_operands_that_wait_for_it(device):
    with room(3 * MIB + 64 * KIB, device):
        a, b = (torch.full((MIB // 4,), each, device=device, requires_grad=True) for each in (1.0, 2.0))
        total = a + b
        other = torch.tensor([4.0], device=device).repeat(MIB // 4)
        assert drop(keeper.history, total._storage.value) or total._storage.value.is_missing
        assert (other * total).detach().min().item() == 12


@pytest.mark.parametrize("budget", ["auto", "1GiB"])
def test_a_request_that_could_never_fit_spills_nothing(device, budget):
    with memory.budget(budget, device):
        held, before = numbered(range(2), 2 * MIB, device), spilled_bytes(device)
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(2**45, device=device)
        assert spilled_bytes(device) == before and are_intact(held)

"""What a budget promises, on programs small enough to count by hand."""

import gc
import os
import threading
import weakref

import numpy as np
import pytest
from harness import assert_same_bits, forced_eviction, nothing_left, threads, to_array

import rushlight as torch
from rushlight import memory, nn
from rushlight.memory.keeper import keeper
from rushlight.memory.sizes import format_size, parse_size
from rushlight.utils.checkpoint import checkpoint, checkpoint_sequential

MIB = 2**20
ONE_MIB = MIB // 4  # Elements.


def mebibytes(size):
    return round(size / MIB)


def chain(x, length):
    for _ in range(length):
        x = x.sin()
    return x


def leaf(elements=ONE_MIB):
    return torch.tensor(np.linspace(0, 1, elements, dtype=np.float32), requires_grad=True)


@pytest.mark.parametrize("budget", [None, "auto"])
def test_backward_needs_no_temporary(books, budget):
    memory.set_budget(budget)
    x = torch.zeros(16 * ONE_MIB, requires_grad=True)
    y = 5 * x
    y.mean().backward()
    assert mebibytes(books.peak_reserved) == 3 * 16


@pytest.mark.parametrize("budget", [None, "auto"])
def test_an_unnamed_result_is_freed_at_once(books, budget):
    memory.set_budget(budget)
    x = torch.zeros(16 * ONE_MIB, requires_grad=True)
    (5 * x).mean().backward()
    assert mebibytes(books.peak_reserved) == 2 * 16


def test_a_gradient_that_nothing_else_holds_is_written_over(books):
    x = leaf()
    (((x * 2) * 3) * 4).sum().backward()
    books_before = books.allocated
    x.grad = None
    loss = (((x * 2) * 3) * 4).sum()
    memory.reset_peak_stats()
    loss.backward()
    assert mebibytes(books.peak_allocated) == mebibytes(books_before) == 2


def test_a_gradient_that_the_user_holds_is_not():
    x, seed, kept = leaf(8), torch.ones(8), []
    y = x * 2
    y.register_hook(kept.append)
    (y * 3).backward(seed)
    assert (seed.tolist(), kept[0].tolist(), x.grad.tolist()) == ([1] * 8, [3] * 8, [6] * 8)


def test_a_chain_fits_in_a_fifth_with_the_same_bits(books):
    x = leaf()
    chain(x, 100).sum().backward()
    expected, x.grad = to_array(x.grad), None
    assert books.peak_allocated > 100 * MIB
    with books.cap(20 * MIB):
        memory.reset_peak_stats()
        chain(x, 100).sum().backward()
        assert books.peak_reserved <= 20 * MIB
    assert_same_bits([to_array(x.grad)], [expected])
    assert 80 <= books.recomputed_operations <= 160  # A square-root scheme needs about one more forward pass.


def test_runs_repeat(books):
    counts = []
    for _ in range(2):
        with books.cap(12 * MIB):
            before = books.recomputed_operations
            chain(leaf(), 60).sum().backward()
            counts.append(books.recomputed_operations - before)
    assert counts[0] == counts[1] > 0


def test_a_replay_longer_than_the_recursion_limit(books):
    x = y = leaf(4)
    with books.cap(MIB):
        for _ in range(5000):
            y = y + 1
        with forced_eviction():
            (y * y).sum().backward()
    assert books.recomputed_operations >= 5000 and x.grad[0].item() == 10000


def test_an_impossible_budget_says_what_is_needed_and_the_program_goes_on(books):
    with nothing_left(), books.cap(5 * MIB // 2):
        x, start = leaf(), memory.stats().allocated
        with pytest.raises(
            torch.OutOfMemoryError, match=r"allocate 1.0 MiB .* cannot be evicted .* at least"
        ) as caught:
            chain(x, 3)
        error = caught.value
        assert (error.requested, error.unevictable, error.needed) == (MIB, start + MIB, start + 2 * MIB)
        del caught, error
        assert memory.stats().allocated == start
        assert (x * 2).sum().item() == pytest.approx(ONE_MIB)
        del x


def test_following_the_errors_advice_ends_in_success(books):
    x, limit = leaf(), memory.stats().allocated + 1
    for _ in range(10):
        try:
            with memory.budget(limit):
                chain(x, 4).sum().backward()
            break
        except torch.OutOfMemoryError as error:
            assert error.needed > limit
            limit = error.needed
    assert x.grad is not None


def test_a_budget_that_would_thrash_fails_instead(books):
    x = leaf(1024)
    with books.cap(7 * 4096), pytest.raises(torch.OutOfMemoryError, match="50 times over"):
        chain(x, 1500).sum().backward()
    assert books.recomputed_operations < 60 * 1500


def test_setting_a_budget_evicts_at_once_or_changes_nothing(books):
    with books.cap(100 * MIB):
        before, loss = memory.stats().budget, chain(leaf(), 10).sum()
        with pytest.raises(torch.OutOfMemoryError, match="tried to set"):
            memory.set_budget(1000)
        assert memory.stats().budget == before
        with books.cap(6 * MIB):
            assert books.reserved <= 6 * MIB
            loss.backward()


def test_more_than_the_system_has_is_an_error_without_a_budget():
    with pytest.raises(torch.OutOfMemoryError, match="system refused"):
        torch.empty(2**58)


def test_an_optimizer_step_copies_no_weights(books):
    weight = leaf(4 * ONE_MIB)
    optimizer, total = torch.optim.SGD([weight], lr=0.1), 0
    with books.cap(100 * MIB):
        loss = (weight * 2).sin().sum()
        total = total + loss  # A node that no backward pass will release.
        loss.backward()
        memory.reset_peak_stats()
        optimizer.step()
        assert mebibytes(books.peak_allocated) == 8


def test_an_evicted_result_survives_the_step_after_its_graph(books):
    weight = leaf()
    expected = to_array((weight * 2).sin())
    with forced_eviction():
        hidden = (weight * 2).sin()
        chain(hidden, 3).sum().backward()
        torch.optim.SGD([weight], lr=1).step()
    assert not keeper.history.stranded
    assert_same_bits([to_array(hidden)], [expected])


def test_results_that_do_not_fit_together_keep_their_recipes(books):
    weight = leaf()
    expected = [(weight * gain).sin().sum().item() for gain in range(20)]
    with books.cap(9 * MIB):
        kept = [(weight * gain).sin() for gain in range(20)]
        sum(each.sum() for each in kept).backward()
        torch.optim.SGD([weight], lr=1).step()
        assert [each.detach().sum().item() for each in kept] == expected


def test_a_result_that_the_user_holds_is_not_evicted_on_the_way_back(books):
    x = leaf()
    with books.cap(25 * MIB):
        y = x
        for _ in range(100):
            y = (y * x).tanh()
        y.mean().backward()
    assert books.recomputed_operations < 200  # Restoring `y` afterwards would take that many alone.


def test_recipes_keep_no_input_alive_for_a_small_result(books):
    weight, means = leaf(1), []
    with books.cap(100 * MIB):
        for _ in range(10):
            means.append((torch.tensor(np.ones(ONE_MIB, np.float32)) + weight).mean())
        assert mebibytes(books.allocated) == 0


def test_recipes_outside_a_graph_keep_nothing_alive_and_do_not_pile_up(books):
    with books.cap(100 * MIB):
        x = torch.tensor(np.ones(ONE_MIB, np.float32))
        for _ in range(300):
            x = x * 1
        assert mebibytes(books.allocated) == 1
        assert sum(type(each).__name__ == "Recipe" and bool(each.outputs) for each in gc.get_objects()) <= 32


def test_a_mask_made_outside_the_graph_is_evicted_too(books):
    x = leaf()
    with books.cap(8 * MIB):
        y = x
        for step in range(20):
            y = y * (torch.ones(ONE_MIB) + step / 100)
        y.sum().backward()
    assert x.grad[0].item() == pytest.approx(np.prod([1 + step / 100 for step in range(20)]), rel=1e-5)


def test_exported_memory_stays_put_and_writes_to_it_reach_no_replay():
    x = leaf(8)
    with forced_eviction():
        y = x * 2
        z = y.sin() + 1
        array, expected = y.detach().numpy(), to_array(z)
        array[:] = 7
        assert (y + 0).tolist() == [7] * 8
        assert_same_bits([to_array(z * 1)], [expected])


def test_a_recipe_copies_the_little_that_it_reads_of_foreign_memory(books):
    data, weight = np.ones((1000, 256), np.float32), leaf(1024)
    alive = weakref.ref(data)
    with forced_eviction():
        y = torch.from_numpy(data)[3, :, None] + weight
        data[:] = 5
        del data
        assert alive() is None
        torch.ones(1)
        assert books.allocated < MIB / 8 and y[0, 0].item() == 1


def test_an_address_stays_with_its_storage():
    with forced_eviction():
        y = leaf().sin()
        address = y.data_ptr()
        others = [torch.ones(ONE_MIB) for _ in range(3)]
        y.mul_(2)
        assert y.data_ptr() == address and address not in [other.data_ptr() for other in others]


def test_running_statistics_move_once_under_eviction():
    plain, evicted, x = nn.BatchNorm1d(4), nn.BatchNorm1d(4), torch.randn(8, 4)
    plain(x).sin().sum().backward()
    with forced_eviction():
        evicted(x).sin().sum().backward()
    assert torch.equal(plain.running_var, evicted.running_var)


def test_a_frozen_layer_saves_nothing_for_backward(books):
    frozen, head = nn.Linear(512, 512).requires_grad_(False), nn.Linear(512, 1)
    start = books.allocated
    loss = head(frozen(frozen(torch.ones(512, 512)).relu())).sum()
    assert mebibytes(books.allocated - start) == 1  # The head's input alone.
    # After a layer that trains, a frozen one passes the gradient on with its weight, and does not need its input.
    loss = frozen(torch.ones(512, 512) + head.bias).sum()
    assert mebibytes(books.allocated - start) == 0 and loss.requires_grad


def test_a_checkpoint_keeps_only_its_ends(books):
    x = leaf()
    y = checkpoint(chain, x, 10)
    assert mebibytes(books.allocated) == 2
    y.sum().backward()
    assert (mebibytes(books.allocated), books.recomputed_operations) == (3, 9)


def test_segments_replay_from_their_own_inputs(books):
    layers = [lambda x: (x + 1).sin()] * 40  # No node saves a segment's input.
    checkpoint_sequential(layers, 8, leaf()).sum().backward()
    assert books.peak_allocated < 17 * MIB and books.recomputed_operations <= 70


def rollout(velocity, steps):
    """No node saves `position`, yet every saved value is made from it."""
    position, loss = velocity * 0, 0
    for _ in range(steps):
        position = position + 0.01 * velocity
        loss = loss + ((position - 1) ** 2).sum()
    return loss


def test_a_running_sum_is_not_replayed_from_its_start_each_time(books):
    checkpoint(rollout, leaf(16), 400).backward()
    assert books.recomputed_operations < 3 * 400 + 5
    with books.cap(4 * MIB):
        rollout(leaf(16384), 600).backward()
    assert books.recomputed_operations < 3 * 400 + 4 * 3 * 600


def test_a_checkpoint_stays_small_through_a_retained_pass(books):
    y = checkpoint(chain, leaf(), 10)
    y.sum().backward(retain_graph=True)
    assert mebibytes(books.allocated) == 3


def test_an_empty_tensor_that_is_filled_in_parts_is_evicted(books):
    x = y = leaf()
    with books.cap(12 * MIB):
        for _ in range(30):
            whole = torch.empty(ONE_MIB)
            whole[:100], whole[100:] = y[:100], y[100:]
            y = whole.sin()
        y.sum().backward()
    assert torch.equal(x.grad, torch.autograd.grad(chain(x, 30).sum(), x)[0])


def test_many_threads_need_no_larger_budget_than_one(books):
    x = torch.ones(1024, 1024)
    with threads(1):
        x @ x
    with threads(64), books.cap(books.peak_allocated):
        assert (x @ x)[5, 7].item() == 1024


def test_threads_train_at_once_under_one_budget(books):
    x = leaf()
    (expected,) = torch.autograd.grad(chain(x, 30).sum(), x)
    agreed = []

    def train():
        for _ in range(3):
            agreed.append(torch.equal(torch.autograd.grad(chain(x, 30).sum(), x)[0], expected))

    with books.cap(40 * MIB):
        memory.reset_peak_stats()
        workers = [threading.Thread(target=train) for _ in range(3)]
        for thread in workers:
            thread.start()
        for thread in workers:
            thread.join()
        assert agreed == [True] * 9 and books.peak_reserved <= 40 * MIB


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_computes_with_threads_of_its_own():
    def multiply():
        return (torch.ones(512, 512) @ torch.ones(512, 512)).mean().item()

    multiply()
    if not (child := os.fork()):
        os._exit(multiply() != 512)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("2GB", 2 * 10**9),
        ("2 gib", 2**31),
        ("1.5G", 3 * 2**29),
        (" 512m ", 2**29),
        ("4Ki", 4096),
        ("1e6", 10**6),
        ("100 bytes", 100),
        ("50%", 500),
    ],
)
def test_sizes_read_as_people_type_them(text, size):
    assert parse_size(text, whole=1000) == size


@pytest.mark.parametrize(
    "size",
    ["", "lots", "-1G", "0", "1,5G", "2GiBs", "101%", "1e99T", "9" * 50, 0, -1.0, 10**20],
)
def test_a_bad_size_is_refused_in_one_line(size):
    with pytest.raises(ValueError, match=r"^[^\n]{,150}$"):
        memory.set_budget(size)


@pytest.mark.parametrize("size", [1, 1023, 1025, 3 * MIB + 1, 2**40 - 1])
def test_a_size_that_is_rounded_up_is_enough(size):
    assert size <= parse_size(format_size(size, round_up=True), 0) <= size * 1.1

"""The kernels on several threads of the pool, and training in several threads of Python."""

import _thread
import contextlib
import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from harness import assert_close, assert_same_bits, run, threads, to_array
from large_rows import ROWS

import rushlight
from rushlight import nn
from rushlight.backends.cpu import _runtime, limits, registry
from rushlight.backends.cpu.backend import cpu
from rushlight.core import events

# Each draws from one stream, works on a number for each channel, or does nothing.
NEVER_SPLIT = {"uniform", "normal", "bernoulli", "randperm", "update_running_statistics", "empty"}


def arrays_of(framework, row):
    return [array for sample in row.samples for array in run(framework, row, sample).arrays]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_kernels_give_the_same_bits_on_any_number_of_threads(row):
    with threads(1):
        alone = arrays_of(rushlight, row)
    if "pytorch" not in row.skip:
        assert_close(alone, arrays_of(torch, row), row.tolerance)
    for count in (2, 3, 16):
        with threads(count):
            assert_same_bits(arrays_of(rushlight, row), alone)


def planner_of(kernel):
    """Kernels that share a planner, as the pointwise formulas do, share their loops too."""
    planner = registry._planners.get(kernel)
    return getattr(planner, "func", planner)


def test_a_large_row_splits_the_work_of_every_planner(monkeypatch):
    resolve, split = cpu.resolve, set()

    def resolve_watched(kernel, *arguments):
        launch = resolve(kernel, *arguments)

        def watched(*arrays):
            before = _runtime.shared_loops()
            launch.run(*arrays)
            if _runtime.shared_loops() > before:
                split.add(planner_of(kernel))

        return launch._replace(run=watched)

    monkeypatch.setattr(cpu, "resolve", resolve_watched)
    with threads(2):
        for row in ROWS:
            arrays_of(rushlight, row)
    unsplit = {kernel for kernel in registry._planners if planner_of(kernel) not in split} - NEVER_SPLIT
    assert not unsplit, f"large_rows.py needs samples for {sorted(unsplit)}"


def test_no_more_threads_run_than_there_are_cpus(monkeypatch):
    with threads(1), monkeypatch.context() as patch:
        patch.setattr(limits, "usable_cpus", lambda: 3)
        rushlight.set_num_threads(16)
        assert (rushlight.get_num_threads(), _runtime.get_threads()) == (16, 3)


def trainee(width):
    blocks = [(nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), nn.GELU()) for _ in range(8)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 10)
    model = nn.Sequential(*(layer for block in blocks for layer in block), *head)
    return model, rushlight.randn(8, width, 32, 32), rushlight.randint(10, (8,))


def train(model, images, labels, before_step=lambda: None):
    optimizer, losses = rushlight.optim.Adam(model.parameters()), []
    for _ in range(4):
        before_step()
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        with rushlight.no_grad():  # Which must not reach the other threads.
            losses.append(loss + model(images).sum())
    return [to_array(tensor) for tensor in (*losses, *model.state_dict().values())]


@pytest.mark.parametrize("mib", [None, 16], ids=["no budget", "one budget"])
def test_python_threads_train_at_once_as_each_would_alone(mib, books):
    trainees = [trainee(width) for width in (12, 16, 16, 20)]
    alone = [train(*copy.deepcopy(each)) for each in trainees]
    in_step = threading.Barrier(len(trainees), timeout=60)
    with threads(2), books.cap(mib << 20) if mib else contextlib.nullcontext():
        rushlight.memory.reset_peak_stats()
        with ThreadPoolExecutor(len(trainees)) as pool:
            together = list(pool.map(lambda each: train(*each, before_step=in_step.wait), trainees))
        if mib:
            assert books.recomputed_operations > 0 and books.peak_reserved <= mib << 20
    for found, expected in zip(together, alone, strict=True):
        assert_same_bits(found, expected)


@pytest.mark.parametrize("use", ["product", "embedding", "pointwise"])
def test_threads_that_share_a_leaf_lose_no_gradient(use):
    w, row, index = rushlight.zeros(256, 256, requires_grad=True), rushlight.ones(1, 256), rushlight.arange(256)
    forward = {"product": lambda: row @ w, "embedding": lambda: w[index], "pointwise": lambda: w * 1}[use]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: forward().sum().backward(), range(1000)))
    assert w.grad.unique().tolist() == [1000]


def test_a_leaf_that_two_threads_first_use_at_once_has_one_accumulator():
    w, theirs = rushlight.ones(2, requires_grad=True), []

    def switch_threads(node):
        events.node_made.remove(switch_threads)
        with ThreadPoolExecutor(1) as pool:
            theirs.append(pool.submit(w.sum).result())

    events.node_made.append(switch_threads)
    ours = w.sum()
    assert [rushlight.autograd.grad(loss, w)[0].tolist() for loss in (ours, *theirs)] == [[1, 1]] * 2


def test_backward_as_the_first_frame_of_a_thread():
    w, done = rushlight.ones(2, requires_grad=True), threading.Event()
    w.register_post_accumulate_grad_hook(lambda _: done.set())
    _thread.start_new_thread(rushlight.autograd.backward, (w.sum(),))
    assert done.wait(5) and w.grad.tolist() == [1, 1]

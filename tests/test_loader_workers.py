"""A loader's workers give what PyTorch's give, overwrite nothing that is kept, and leave nothing behind."""

import contextlib
import copy
import gc
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from both import error_of, same_on_both

import rushlight
from rushlight.backends.cpu import shared
from rushlight.utils.data import DataLoader, IterableDataset, TensorDataset, default_collate
from rushlight.utils.data._utils import alarm, buffers, channel, pool

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, and forks"),
    pytest.mark.filterwarnings("ignore:.*(fork|will create)"),
]
LARGE = buffers.LEAST_SHARED // 4  # The floats that earn a shared buffer.
PATIENCE = 60


class Samples:
    def __init__(self, count, sample):
        self.count, self.sample = count, sample

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.sample(index)


def image(index):
    return np.full(LARGE, index, np.float32), index


def load(count, sample, **options):
    return DataLoader(Samples(count, sample), **{"num_workers": 2, "multiprocessing_context": "fork"} | options)


def as_it_is(sample):
    return sample


def holdings():
    gc.collect()
    shared.family_descriptor()
    shared.HostSharing().collect()
    return len(os.listdir("/proc/self/fd")), set(multiprocessing.active_children()), shared.occupied()


@pytest.fixture
def nothing_left():
    before = holdings()
    yield
    descriptors, children, nbytes = holdings()
    assert descriptors <= before[0] and children <= before[1] and nbytes <= before[2]  # Earlier tests' may have gone.


# The same as PyTorch


@pytest.mark.parametrize("persistent", [False, True])
@same_on_both
def test_seeds_and_shuffles(torch, persistent):
    started = []

    def sample(index):
        info = torch.utils.data.get_worker_info()
        facts = info.id, info.num_workers, info.seed, torch.initial_seed(), torch.get_num_threads(), started[0]
        return index, facts, random.random(), np.random.rand(), torch.rand(2), torch.randint(-3, 9, (2,))

    options = {"num_workers": 2, "worker_init_fn": started.append, "persistent_workers": persistent}
    loader = torch.utils.data.DataLoader(Samples(11, sample), 2, shuffle=True, **options)
    epochs = [[(batch, torch.rand(1)) for batch in loader] for _ in range(2)]
    for column in 2, 3:
        assert len({draw for epoch in epochs for batch, _ in epoch for draw in batch[column].tolist()}) == 22
    abandoned = next(iter(loader))
    return epochs, abandoned, list(loader), len(iter(loader)), torch.rand(1)


@same_on_both
def test_a_sampler_that_draws_as_it_starts(torch):
    class Eager:
        def __iter__(self):
            return iter(torch.randperm(6).tolist())

    return list(torch.utils.data.DataLoader(range(6), None, sampler=Eager(), num_workers=1)), torch.rand(1)


@pytest.mark.parametrize("options", [{"batch_size": 2}, {"batch_size": 2, "drop_last": True}, {"batch_size": None}])
@same_on_both
def test_streams_of_unequal_length(torch, options):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            number = torch.utils.data.get_worker_info().id
            return iter(range(100 * number, 100 * number + (3, 11, 0)[number]))

    loader = torch.utils.data.DataLoader(Stream(), num_workers=3, persistent_workers=True, **options)
    return list(loader), next(iter(loader)), list(loader)


@same_on_both
def test_collation(torch):
    grid = torch.randn(6, 3, 4)

    def sample(index):
        tensors = grid[index], grid[index].t(), grid[index, 0, 0], grid[index, :0], grid[index].bfloat16()
        arrays = np.full((2, 3), index, np.int16).T, np.array(index > 2), np.zeros(0), np.full(LARGE, index)
        return {"tensors": tensors, "arrays": arrays, "mixed": np.ones(1, "fd"[index % 2]), "text": "x" * 40_000}

    data = torch.utils.data
    rows = data.Subset(data.TensorDataset(grid, grid.transpose(1, 2), torch.arange(6)), [5, -2, 0, 3, 6])
    batches = iter(data.DataLoader(rows, 2, num_workers=1))
    first = next(iter(data.DataLoader(Samples(1, lambda _: sample(3)), None, num_workers=1)))
    alike = data.DataLoader(Samples(3, lambda index: sample(2 * index)), 2, num_workers=1)
    return first, list(alike), next(batches), next(batches), error_of(next, batches)


@same_on_both
def test_bad_options(torch):
    load = torch.utils.data.DataLoader
    errors = [error_of(load, [1], num_workers=1, multiprocessing_context=each) for each in ("thread", 3)]
    return errors, error_of(iter, load([1], timeout=1))


# Order and prefetching


def test_a_slow_batch_is_overtaken_only_if_allowed(nothing_left):
    gate = multiprocessing.Semaphore(0)
    batches = iter(load(8, lambda index: index or gate.acquire() * 0, batch_size=None, in_order=False))
    early = [next(batches) for _ in range(6)]
    gate.release()
    assert (early, list(batches)) == ([1, 3, 4, 5, 6, 7], [0, 2])


def test_prefetching_is_bounded_and_long_requests_do_not_deadlock():
    asked = []
    sampler = (asked.append(index) or [index] * 150_000 for index in range(8))
    batches = iter(DataLoader(range(8), batch_sampler=sampler, collate_fn=tuple, num_workers=2, prefetch_factor=3))
    assert len(asked) == 6
    assert [(batch[0], len(batch)) for batch in batches] == [(index, 150_000) for index in range(8)]


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_workers_that_are_not_forked(method):
    x = rushlight.randn(4, LARGE)
    loader = DataLoader(TensorDataset(x), 2, num_workers=1, multiprocessing_context=method, persistent_workers=True)
    for _ in range(2):
        assert rushlight.cat([batch for (batch,) in loader]).equal(x)
    assert copy.copy(loader)._iterator is None
    with pytest.raises(Exception, match=r"pickle|local object"):
        iter(load(1, lambda index: index, multiprocessing_context=method))


def test_workers_outlive_the_thread_that_started_them(nothing_left):
    started = []
    thread = threading.Thread(target=lambda: started.append(iter(load(12, int, batch_size=None))))
    thread.start()
    thread.join()
    assert list(started.pop()) == list(range(12))


# Buffers


def test_buffers_are_reused_but_never_those_that_are_kept(nothing_left):
    ways = [as_it_is, lambda x: x[0, 5:], lambda x: x.numpy()[0, 5:], lambda x: x.detach().untyped_storage()]
    kept, blocks = {}, set()
    for index, (images, _) in enumerate(load(120, image)):
        blocks.add(images._storage.value.buffer.base.block._offset)
        if index % 20 == 3:
            kept[index] = ways[len(kept) % 4](images)
    assert len(blocks) <= 2 * 4 + len(kept)
    for index, each in kept.items():
        values = rushlight.empty(0).set_(each) if isinstance(each, rushlight.UntypedStorage) else each
        assert (values == index).all()


def test_a_forked_child_keeps_its_batch(nothing_left):
    def check(images):
        go.acquire()
        sys.exit(int(images.max()))

    go, batches = multiprocessing.Semaphore(0), iter(load(30, image))
    child = multiprocessing.get_context("fork").Process(target=check, args=next(batches)[:1])
    child.start()
    assert sum(1 for _ in batches) == 29
    go.release()
    child.join(PATIENCE)
    assert child.exitcode == 0
    child.close()


def test_a_batch_that_the_dataset_keeps_is_copied():
    class Counting(IterableDataset):
        def __iter__(self):
            total = default_collate([rushlight.zeros(LARGE)])
            for _ in range(8):
                yield total.add_(1), total.numpy()

    batches = list(DataLoader(Counting(), None, collate_fn=as_it_is, num_workers=1))
    assert [(int(tensor.max()), int(array.max())) for tensor, array in batches] == [(n, n) for n in range(1, 9)]


def test_batches_count_in_the_budget_and_labels_keep_no_images(nothing_left):
    start, size = rushlight.memory.stats().allocated, 8 * 4 * LARGE
    labels, occupied = [], shared.occupied()
    for _, label in load(160, image, batch_size=8):
        assert size <= rushlight.memory.stats().allocated - start < size + 8192
        labels.append(label)
    del _
    assert shared.occupied() < occupied + size
    assert rushlight.cat(labels).tolist() == list(range(160))


def test_under_a_budget_kept_batches_spill_and_workers_are_free(tmp_path):
    def sample(index):
        return rushlight.full((1 << 22,), float(index))[: 1 << 18].add(table[0])

    program = rushlight.memory
    gc.collect()
    program.set_spill(tmp_path)
    try:
        with program.budget(program.stats().allocated + (6 << 20)):
            table, before = rushlight.ones(1 << 19), program.stats().spilled_bytes
            for _ in range(2):  # The second workers find the table spilled.
                kept = list(load(12, sample))
                assert [int(batch.max()) for batch in kept] == list(range(1, 13))
            assert program.stats().spilled_bytes > before
    finally:
        program.set_spill()


# Faults


class Picky(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")
        self.first, self.lock = first, threading.Lock()

    def __str__(self):
        return f"picky about {self.lock}"


def test_errors_arrive_with_their_types_and_tracebacks(nothing_left):
    class Local(KeyError):
        pass

    actions = [
        (KeyError, lambda: {}["absent"]),
        (FileNotFoundError, lambda: Path("/no/such/file").read_text()),
        (UnicodeDecodeError, lambda: b"\xff".decode()),
        (Picky, lambda: fail(Picky(1, 2))),
        (Local, lambda: fail(Local())),
        (ArithmeticError, lambda: fail(type("MadeInWorker", (ArithmeticError,), {})())),
        (TypeError, lambda: (image(0), threading.Lock())),
        (RuntimeError, lambda: rushlight.ones(1, requires_grad=True) * 2),
    ]

    def fail(error):
        raise error

    def sample(index):
        return actions[index][1]() if index < len(actions) else "fine"

    batches, errors = iter(load(len(actions) + 1, sample, batch_size=None)), []
    for index, (kind, _) in enumerate(actions):
        with pytest.raises(kind, match=rf"in DataLoader worker process {index % 2}.\nOriginal Traceback") as caught:
            next(batches)
        errors.append(caught.value)
    assert list(batches) == ["fine"]
    assert "in sample" in str(errors[0]) and errors[1].errno == 2 and errors[3].first == 1
    assert type(errors[4]) is Local and type(errors[5]).__name__ == "MadeInWorker"
    assert "could not pickle its batch" in str(errors[6])
    with pytest.raises(ZeroDivisionError):
        list(load(2, int, worker_init_fn=lambda number: 1 / number))


def die_halfway(index):
    def send(self, message):
        self.socket.sendall(channel._framed(message)[:20])
        os.kill(os.getpid(), signal.SIGKILL)

    if index == 3:
        channel.Channel.send = send
    return index


def die_before_a_child(index):
    if index == 1 and os.fork():
        os.kill(os.getpid(), signal.SIGTERM)
    if index == 1:  # It has the worker's socket, and leaves when the main process closes the other end.
        (end,) = [
            each
            for each in gc.unfreeze() or gc.get_objects()
            if type(each) is channel.Channel and each.socket.fileno() > 0
        ]
        with contextlib.suppress(OSError):
            while end.socket.recv(4096):
                pass
        os._exit(0)
    return index


@pytest.mark.parametrize(
    "sample, words",
    [
        (die_halfway, "killed by signal SIGKILL"),
        (die_before_a_child, "killed by signal SIGTERM"),
        (lambda index: index == 1 and os._exit(7), "exit code 7"),
    ],
)
def test_a_dead_worker_is_named(sample, words, nothing_left):
    loader = load(20, sample, persistent_workers=True, timeout=PATIENCE)
    batches = iter(loader)
    with pytest.raises(RuntimeError, match=rf"worker 1 \(pid {batches._workers[1].pid}\) .*{words}"):
        list(batches)
    assert not any(worker.is_alive() for worker in batches._workers)
    with pytest.raises(RuntimeError, match="lost its workers"):
        next(batches)
    loader.dataset.sample = int
    assert len(list(loader)) == 20


def test_a_dead_worker_interrupts_a_busy_program_unless_that_handles_the_signal(nothing_left, monkeypatch):
    monkeypatch.setattr(alarm, "_DELAY", 0.05)
    batches = iter(load(20, lambda _: time.sleep(0.01) or 0))
    first, second = batches._workers
    next(batches)
    before = signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        first.terminate()
        time.sleep(0.2)
        with pytest.raises(RuntimeError, match=rf"worker 1 \(pid {second.pid}\) .*SIGKILL"):
            second.kill()
            time.sleep(PATIENCE)
    finally:
        signal.signal(signal.SIGTERM, before)
    with pytest.raises(RuntimeError, match="exited unexpectedly"):
        list(batches)


def test_a_timeout_names_the_late_worker(nothing_left):
    with pytest.raises(RuntimeError, match=r"timed out after 0.05 seconds, waiting for worker 0"):
        list(load(4, lambda _: time.sleep(PATIENCE), timeout=0.05))


def test_abandoned_iterators_leave_nothing(nothing_left, monkeypatch):
    loader, before = load(40, image), set(multiprocessing.active_children())
    for (_, a), (_, b) in zip(loader, loader, strict=True):
        assert a == b
        if a == 5:
            break
    assert set(multiprocessing.active_children()) == before
    monkeypatch.setattr(pool, "_GRACE", 0.05)
    next(iter(load(4, lambda index: index and time.sleep(PATIENCE))))


PROGRAM = """
import os, resource, signal, sys, threading, time
import numpy as np
from rushlight.utils.data import DataLoader

class Slow:
    def __len__(self):
        return 99
    def __getitem__(self, index):
        time.sleep(100 * (index > 1))
        return os.getpid()

def start():
    loaders.append(batches := iter(DataLoader(Slow(), None, num_workers=2, multiprocessing_context="fork")))
    print(next(batches), next(batches), flush=True)

loaders = []
if sys.argv[1] == "keep":
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    rows = np.broadcast_to(np.arange(10_000, dtype=np.int16)[:, None], (10_000, 1 << 15))
    sizes = [row[: 1 << 15 if index % 8 == 0 else 1] for index, row in enumerate(rows)]
    kept = list(DataLoader(sizes, num_workers=2))
    assert [batch.numpy()[0, -1] for batch in kept] == list(range(10_000))
    loaders.append(batches := iter(DataLoader(range(99), num_workers=2)))
    print(*(worker.pid for worker in batches._workers))
else:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    start()
    thread = threading.Thread(target=start)
    thread.start()
    thread.join()
    next(loaders[0])
"""


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    return False


@pytest.mark.parametrize("ending", ["keep", "interrupt", "kill"])
def test_workers_end_with_the_program(ending):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", PROGRAM, ending], start_new_session=True, **streams) as program:
        try:
            pids = [pid for _ in range(2) for pid in program.stdout.readline().split()]
            if ending == "interrupt":
                os.killpg(program.pid, signal.SIGINT)
            elif ending == "kill":
                program.kill()
            errors = program.communicate(timeout=PATIENCE)[1]  # The workers have these pipes too.
            deadline = time.monotonic() + PATIENCE
            while any(map(is_running, pids)) and time.monotonic() < deadline:
                time.sleep(0.01)
            assert len(pids) == (2 if ending == "keep" else 4) and not any(map(is_running, pids)), errors
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(program.pid, signal.SIGKILL)
    assert program.returncode == {"keep": 0, "interrupt": -signal.SIGINT, "kill": -signal.SIGKILL}[ending], errors
    assert errors.count("Traceback") == errors.count("KeyboardInterrupt") == (ending == "interrupt"), errors

"""Tensors in several processes: who sees which writes, what the books say, and that nothing is left behind."""

import gc
import multiprocessing
import os
import re
import resource
import signal
import subprocess
import sys
import textwrap
import threading
import time
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest
from processes import RUN, succeed

import rushlight as torch
from rushlight import memory, nn
from rushlight.backends.cpu import shared

MIB = 1 << 20
FORK = multiprocessing.get_context("fork")


def sent(value):
    return ForkingPickler.loads(ForkingPickler.dumps(value))


def in_child(function, *arguments):
    child = FORK.Process(target=function, args=arguments)
    child.start()
    child.join(60)
    return child.exitcode


def run(tmp_path, script, *options):
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    return succeed(*RUN, *options, tmp_path / "script.py", timeout=120).stdout.splitlines()


@pytest.fixture
def occupied():
    """How much more shared memory the system holds than before the test."""
    gc.collect()
    memory.empty_cache()
    shared.family_descriptor()
    start = shared.occupied()
    return lambda: shared.occupied() - start


class Tagged(torch.Tensor):
    pass


def test_views_classes_and_attributes_arrive_and_gradients_stay():
    class_made_later = type("Later", (torch.Tensor,), {})
    assert class_made_later in ForkingPickler._extra_reducers
    base, weight = torch.arange(24).view(4, 6), nn.Parameter(torch.ones(2))
    weight.grad, weight.note = torch.ones(2), "kept"
    column, row, other, tagged, storage = sent(
        (base[:, 1], base[2].expand(3, 6), weight, torch.ones(1).as_subclass(Tagged), base.untyped_storage())
    )
    assert (column.stride(), column.storage_offset(), row.stride()) == ((6,), 1, (0, 1))
    column.zero_()
    assert base[2].tolist() == row[0].tolist() == [12, 0, 14, 15, 16, 17]
    assert storage.is_shared() and storage.data_ptr() == base.data_ptr()
    assert (type(other), other.requires_grad, other.grad, other.note) == (nn.Parameter, True, None, "kept")
    assert type(tagged) is Tagged and tagged.is_shared()


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.complex128])
@pytest.mark.parametrize("shape", [(), (0, 3), (5000,)])
def test_every_kind_of_tensor_arrives(dtype, shape):
    tensor = torch.ones(shape, dtype=dtype)
    assert sent(tensor).dtype is dtype and torch.equal(sent(tensor), tensor)
    assert tensor.clone().share_memory_().is_shared()
    assert sent(tensor.to("meta")).shape == shape


def test_a_graph_is_refused():
    with pytest.raises(RuntimeError, match=r"non-leaf tensor.*detach"):
        sent(torch.ones(2, requires_grad=True) * 2)


def test_gradients_are_private():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    weight = model[0].weight
    weight.grad = torch.zeros(2, 2)
    model.share_memory()

    def step():
        weight.grad += 1
        weight.data.fill_(7)
        model(torch.randn(4, 2))

    assert in_child(step) == 0
    assert (weight == 7).all() and model[1].num_batches_tracked == 1 and not weight.grad.any()


def test_the_budget_counts_shared_memory_and_cannot_evict_it(books, occupied, spilling):
    tensor = torch.ones(MIB).share_memory_()
    assert books.allocated == 4 * MIB
    message = ForkingPickler.dumps(tensor)
    with books.cap(6 * MIB), pytest.raises(memory.OutOfMemoryError, match="processes share it"):
        torch.ones(3 * MIB // 4)
    del tensor
    gc.collect()
    assert books.allocated == 0 and occupied() >= 4 * MIB
    tensor = ForkingPickler.loads(message)
    assert books.allocated == 4 * MIB and tensor.sum() == MIB
    del tensor
    assert books.allocated == occupied() == 0
    with pytest.raises(RuntimeError, match="received once already"):
        ForkingPickler.loads(message)


def test_a_tensor_with_no_room_to_move_is_unharmed(books):
    tensor = torch.ones(MIB)
    with books.cap(6 * MIB), pytest.raises(memory.OutOfMemoryError):
        tensor.share_memory_()
    assert not tensor.is_shared() and tensor.sum() == MIB


def test_replays_do_not_see_another_process_write(books):
    def gradient(room):
        torch.manual_seed(0)
        weight, x = torch.randn(1 << 16, requires_grad=True), torch.randn(1 << 16)
        with books.cap(room):
            y = weight + x
            x.share_memory_()
            for _ in range(16):
                y = (y + x).sin()
            assert in_child(x.zero_) == 0
            y.sum().backward()
        return weight.grad.numpy().copy()

    assert (gradient(100 * MIB) == gradient(6 * MIB)).all()


def test_a_queue_waits_for_the_kernel_that_is_writing():
    tensor, queue = torch.zeros(4), FORK.Queue()
    as_a_kernel_has_it = tensor._storage.buffer()
    queue.put(tensor)
    time.sleep(0.05)
    as_a_kernel_has_it.view("float32")[:] = 3
    del as_a_kernel_has_it
    assert queue.get(timeout=30).tolist() == tensor.tolist() == [3] * 4


def test_a_forked_child_keeps_what_its_parent_drops_until_it_is_killed(occupied):
    kept, (ours, theirs) = [torch.ones(MIB).share_memory_()], FORK.Pipe()

    def report():
        theirs.recv()
        theirs.send(kept[0].sum().item())
        time.sleep(60)

    child = FORK.Process(target=report)
    child.start()
    kept.clear()
    memory.empty_cache()
    ours.send(None)
    assert ours.recv() == MIB and occupied() >= 4 * MIB
    os.kill(child.pid, signal.SIGKILL)
    child.join()
    memory.empty_cache()
    assert occupied() == 0


def test_what_ended_processes_held_does_not_pile_up(occupied):
    def leave_some():
        leave_some.kept = torch.ones(2 * MIB).share_memory_()

    for _ in range(12):
        assert in_child(leave_some) == 0
    assert 0 < occupied() <= 32 * MIB


def test_ten_thousand_tensors_under_a_limit_of_files():
    def collect():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        queue = FORK.Queue()
        sender = FORK.Process(target=lambda: [queue.put(torch.full((2,), each)) for each in range(10_000)])
        sender.start()
        kept = [queue.get(timeout=30) for _ in range(10_000)]
        sender.join()
        assert [each[0].item() for each in kept] == list(range(10_000))
        message = ForkingPickler.dumps(kept)  # They can all be sent on, too.
        assert in_child(lambda: ForkingPickler.loads(message)[-1].zero_()) == 0
        assert kept[-1].tolist() == [0, 0]

    assert in_child(collect) == 0


def test_threads_share_and_drop_at_once(occupied):
    def churn(number, sums):
        sums[number] = sum(sent(torch.full((3,), number)).sum().item() for _ in range(200))

    sums = {}
    threads = [threading.Thread(target=churn, args=(number, sums)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sums == {number: 600 * number for number in range(4)} and occupied() == 0


def test_ctrl_c_is_not_lost_while_a_block_is_freed(monkeypatch):
    def interrupted(hold):
        monkeypatch.undo()
        shared._release(hold)
        raise KeyboardInterrupt

    block = shared.create(8)
    monkeypatch.setattr(shared, "_release", interrupted)
    with pytest.raises(KeyboardInterrupt):
        del block
        time.sleep(30)
    assert not shared.is_busy()


def test_a_stranger_is_reached_while_it_lives():
    script = """if True:
        import sys, rushlight
        from multiprocessing.reduction import ForkingPickler
        tensor = rushlight.ones(2)
        print(ForkingPickler.dumps(tensor).hex(), ForkingPickler.dumps(tensor).hex(), flush=True)
        input()
        print(tensor.tolist())
    """
    with subprocess.Popen([sys.executable, "-c", script], stdin=-1, stdout=-1, text=True) as stranger:
        first, second = map(bytes.fromhex, stranger.stdout.readline().split())
        descriptors = len(os.listdir("/proc/self/fd"))
        ForkingPickler.loads(first).add_(1)
        assert len(os.listdir("/proc/self/fd")) == descriptors
        assert stranger.communicate("\n")[0] == "[2.0, 2.0]\n"
    with pytest.raises(RuntimeError, match=f"process {stranger.pid} sent: that process has ended"):
        ForkingPickler.loads(second)


def test_each_start_method_and_cuda(tmp_path):
    """A sender may have ended, and the standard module will do."""
    script = """
        import multiprocessing, operator, torch

        def make(queue):
            queue.put(torch.arange(3))

        def attempt(work):
            try:
                work()
            except RuntimeError as error:
                print(str(error)[:46], flush=True)

        if __name__ == "__main__":
            for method in "spawn", "forkserver", "fork":
                context = multiprocessing.get_context(method)
                queue = context.Queue()
                child = context.Process(target=make, args=(queue,))
                child.start()
                child.join()
                tensor = queue.get()
                print(tensor.tolist(), tensor.is_shared(), flush=True)
            on_device = torch.ones(2, device="cuda:1").add_(1)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                back = pool.apply(operator.imul, (on_device, 2))
            print(on_device.tolist(), back.device, back.data_ptr() == on_device.data_ptr(), flush=True)
            for work in on_device.tolist, lambda: on_device.add_(1), lambda: torch.tensor([1], device="cuda:0"):
                child = context.Process(target=attempt, args=(work,))
                child.start()
                child.join()
    """
    forked = "Cannot re-initialize CUDA in forked subprocess"
    expected = ["[0, 1, 2] True"] * 3 + ["[4.0, 4.0] cuda:1 True"] + [forked] * 3
    assert run(tmp_path, script, "--emulate-cuda", "2x64MiB") == expected


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_the_hogwild_example(method):
    example = Path(__file__).parents[1] / "examples/hogwild.py"
    result = succeed(*RUN, example, "--start-method", method, timeout=120)
    before, after = map(int, re.findall(r"(\d+)%", result.stdout))
    assert before < 50 and after > 95
    assert "hogwild.py" not in result.stderr  # No finding.

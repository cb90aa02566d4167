"""What PyTorch's gloo cannot vouch for. Three ranks run each check, for test_collectives.py.

    collective_checks.py FOLDER [NAME ...]

Without names they run all checks, and then collective_programs.py.
"""

import builtins
import re
import signal
import sys
import threading
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import numpy as np

import rushlight as torch
import rushlight.distributed as dist
from rushlight.distributed import ReduceOp, work
from rushlight.utils.checkpoint import checkpoint

SIZE = 3
MiB = 1 << 20


@contextmanager
def raises(kind, pattern):
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error)), error
        name = type(error).__name__
        assert hasattr(builtins, name) or name in dist.distributed_c10d.__all__, f"{name} is not a public class"
    else:
        raise AssertionError(f"no {kind.__name__}")


def noise(rank, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(rank))


def ramp(rank, *shape, dtype=torch.float32):
    return torch.tensor((np.arange(np.prod(shape, dtype=int)).reshape(shape) + rank) % 4, dtype=dtype)


def same(x, y):
    return x.dtype is y.dtype and x.cpu().tolist() == y.cpu().tolist()


def check_sums_go_in_the_order_of_ranks_at_any_size_and_place(rank):
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        terms = [noise(each, 500_001).to(dtype) for each in range(SIZE)]
        whole, part = terms[rank].clone(), terms[rank][1001:1004].clone()
        dist.all_reduce(whole)
        dist.all_reduce(part)
        assert torch.equal(whole, terms[0] + terms[1] + terms[2]) and torch.equal(part, whole[1001:1004])
    x = torch.tensor([float("nan") if each == rank else 1.0 for each in range(SIZE)])
    dist.all_reduce(x, ReduceOp.MAX)
    assert x.isnan().all()
    x = torch.ones(2)
    dist.all_reduce(x, ReduceOp.PREMUL_SUM(rank + 0.5))
    assert x.tolist() == [4.5, 4.5]


def check_strided_and_overlapping_tensors(rank):
    x, expected = ramp(rank, 4, 6), ramp(rank, 4, 6)
    expected[:, ::2] = sum(ramp(each, 4, 6) for each in range(SIZE))[:, ::2]
    dist.all_reduce(x[:, ::2], async_op=True).wait()
    assert same(x, expected)
    x = ramp(rank, 2, 3) if rank else ramp(rank, 3, 2).t()
    dist.broadcast(x, 1)
    assert same(x, ramp(1, 2, 3))
    columns = torch.empty(2, SIZE)
    dist.all_gather(list(columns.unbind(1)), torch.tensor(float(rank)).expand(2))
    assert columns.tolist() == [[0, 1, 2]] * 2
    for rows in ([0, 1, 2], [0, 0, 0]):
        x = ramp(rank, SIZE, 2)
        dist.all_gather_into_tensor(x, x[rows[rank]])
        assert same(x, torch.stack([ramp(each, SIZE, 2)[row] for each, row in enumerate(rows)]))
    x = ramp(rank, SIZE, 2)
    dist.reduce_scatter_tensor(x[rank], x)
    assert same(x[rank], sum(ramp(each, SIZE, 2)[rank] for each in range(SIZE)))
    x = ramp(rank, SIZE)
    dist.all_to_all_single(x, x)
    assert x.tolist() == [(rank + each) % 4 for each in range(SIZE)]
    parts = [torch.empty(each) for each in range(SIZE)]
    dist.all_gather(parts, ramp(rank, rank))
    assert all(same(part, ramp(each, each)) for each, part in enumerate(parts))
    with raises(RuntimeError, "single memory location"):
        dist.all_reduce(torch.ones(1).expand(3))
    with raises(RuntimeError, "read-only"):
        dist.all_reduce(torch.from_numpy(np.frombuffer(bytes(8))))


def check_messages_of_several_pieces(rank):
    for size in (0, 8 * MiB, 8 * MiB + 1):
        sent, received = (torch.arange(size + SIZE).to(torch.uint8), torch.empty(size, dtype=torch.uint8))
        sending = dist.isend(sent[rank : rank + size], (rank + 1) % SIZE)
        sender = dist.recv(received)
        sending.wait()
        assert sender == (rank - 1) % SIZE and torch.equal(received, sent[sender : sender + size])
        dist.broadcast(received, 1)
        assert torch.equal(received, sent[:size])


def check_messages_from_any_rank(rank):
    group = dist.new_group(timeout=timedelta(seconds=30))
    for size in (0, 1, 1000, 100_000) * 50:
        received = torch.empty(size)
        sending = dist.isend(torch.full((size,), float(rank)), (rank + 1) % SIZE, group)
        sender = dist.recv(received, group=group)
        assert sending.wait() and sender == (rank - 1) % SIZE and (received == sender).all()
        dist.barrier(group)


def train(rank, wrap):
    """Collectives overwrite values that recipes have read, and values that recipes have made."""

    def block(x, weight, scale):
        made = (x @ weight).tanh()
        before = (made * scale.sin()).sin()
        shared = made.detach() * 2
        old = (shared.cos() * made).sin()
        dist.all_reduce(shared)
        dist.all_reduce(scale, ReduceOp.AVG)
        return dist.nn.all_reduce(before + old + (shared * made).sin()) / SIZE

    weights = [(noise(index, 64, 64) / 8).requires_grad_() for index in range(6)]
    x, scale = noise(rank, 1024, 64), noise(rank + 5, 1024, 64)
    for weight in weights:
        x = wrap(block)(x, weight, scale)
    x.square().mean().backward()
    return torch.stack([weight.grad for weight in weights])


def check_nothing_is_replayed_and_no_bit_changes(rank):
    started, start = [], work.progress.start
    work.progress.start = lambda task, *rest: started.append(task.name) or start(task, *rest)
    try:
        expected, count = train(rank, lambda block: block), len(started)
        before = torch.memory.stats()
        assert torch.equal(
            train(rank, lambda block: lambda *given: checkpoint(block, *given, use_reentrant=False)), expected
        )
        between = torch.memory.stats()
        with torch.memory.budget(between.allocated + (4 + rank) * MiB):  # So the ranks evict different things.
            assert torch.equal(train(rank, lambda block: block), expected)
    finally:
        del work.progress.start
    assert before.recomputed_bytes < between.recomputed_bytes < torch.memory.stats().recomputed_bytes
    assert len(started) == 3 * count > 0


def check_operands_are_restored_and_pinned_only_in_flight(rank):
    with torch.memory.budget(torch.memory.stats().allocated + 6 * MiB):
        tensors = [torch.full((MiB // 2,), float(rank + index)) for index in range(5)]
        assert any(each._storage.value.buffer is None for each in tensors)
        works = []
        for each in tensors:
            works.append(dist.all_reduce(each, async_op=True))
            held = [torch.ones(MiB // 4) for _ in range(6)]  # These evict all that can go.
            del held
            works[-1].wait()
        assert not any(each._storage.value.buffer is not None and each._storage.value.is_pinned() for each in tensors)
        assert [(each.min().item(), each.max().item()) for each in tensors] == [(3 + 3 * n,) * 2 for n in range(5)]


def check_a_mismatch_is_an_error_on_all_ranks_and_harms_nothing(rank):
    x = torch.ones(3)
    with raises(dist.DistBackendError, r"3 elements, SUM, torch.float32\) on rank 0, 1; all_reduce\(2 .* on rank 2"):
        dist.all_reduce(x[: 3 - rank // 2])
    with raises(RuntimeError, r"barrier\(\) on rank 0; broadcast"):
        dist.broadcast(x, 1) if rank else dist.barrier()
    with raises(RuntimeError, "float32.*int32"):
        dist.all_reduce(x.int() if rank else x, async_op=True).get_future().wait()
    with raises(RuntimeError, "rank 0 sends 4 bytes to rank 1, which expects 8"):
        dist.all_to_all_single(torch.empty(3), x, [2, 1, 0] if rank == 1 else None)
    for tag, (size, words) in enumerate([(2, "8"), (4, "more"), (MiB // 2, "more")], 1):
        if rank == 0:
            dist.send(torch.ones(size), 1, tag=tag)
        elif rank == 1:
            with raises(RuntimeError, f"has 12 bytes, but the sender's has {words}"):
                dist.recv(torch.empty(3), 0, tag=tag)
    dist.all_reduce(x)
    assert x.tolist() == [3, 3, 3]


def check_work_goes_on_while_nobody_waits(rank):
    x, done = torch.ones(MiB // 2), threading.Event()
    dist.all_reduce(x, async_op=True).get_future().add_done_callback(lambda _: done.set())
    assert done.wait(60) and x.min().item() == 3
    first, second = dist.new_group(), dist.new_group()
    x, y = torch.ones(1), torch.full((1,), 2.0)
    calls = [(x, first), (y, second)][:: 1 if rank else -1]
    for each in [dist.all_reduce(tensor, group=group, async_op=True) for tensor, group in calls]:
        each.wait()
    assert (x.item(), y.item()) == (3, 6)


def check_ctrl_c_ends_a_wait(rank):
    group = dist.new_group()
    if rank == 0:
        previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
        with raises(KeyboardInterrupt, ""):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            dist.recv(torch.empty(1), 1, group)
        signal.signal(signal.SIGALRM, previous)


def check_timeouts(rank):
    """No group can be made after this, until the next check has started afresh."""
    brief, x = timedelta(seconds=0.05), torch.ones(1)
    if rank == 0:
        pending = dist.all_reduce(x, async_op=True)
        with raises(RuntimeError, "all_reduce: Operation timed out after 0.05 s"):
            pending.wait(brief)
        assert not pending.is_completed()
        for peer in (1, 2):
            dist.send(x.new_zeros(1), peer)
        pending.wait()
    else:
        dist.recv(torch.empty(1), 0)
        dist.all_reduce(x)
    assert x.item() == 3
    group, called = dist.new_group(), dist.new_group()
    if rank == 0:
        with raises(RuntimeError, r"barrier: Timed out after 0.05 s of waiting for ranks \[1, 2\]"):
            dist.barrier(group, timeout=brief)
        with raises(RuntimeError, "cannot be used after an earlier operation has failed"):
            dist.all_reduce(x, group=group)
        with raises(RuntimeError, "Ranks 1, 2 failed to pass monitoredBarrier in 50 ms"):
            dist.monitored_barrier(called, brief, wait_all_ranks=True)
        with raises(RuntimeError, "new_group: Timed out"):
            dist.new_group([0, 1], timeout=brief)
        with raises(RuntimeError, "earlier operation has failed: new_group"):
            dist.new_group()


def check_back_ends(rank):
    for backend, config in [("MPI", "cpu:mpi,cuda:mpi"), ("cpu:gloo,cuda:nccl",) * 2, (None, "cpu:gloo,cuda:nccl")]:
        dist.destroy_process_group()
        dist.init_process_group(backend)
        assert dist.get_backend_config() == config and dist.get_backend() == (backend or "undefined").lower()
        for place in ("cpu", f"cuda:{rank}"):
            dist.all_reduce(x := torch.ones(2, device=place))
            assert x.tolist() == [3, 3]
    with raises(AssertionError, "Unknown backend type smoke"):
        dist.new_group(backend="smoke")


def check_cuda_tensors(rank):
    """On the simulator too, which raises if any use of a buffer is not ordered after the last."""
    place, after, before = f"cuda:{rank}", (rank + 1) % SIZE, (rank - 1) % SIZE
    nccl = dist.new_group(backend="nccl")
    with raises(RuntimeError, "No backend type associated with device type cpu"):
        dist.all_reduce(torch.ones(1), group=nccl)
    with raises(ValueError, "BAND with NCCL"):
        dist.all_reduce(ramp(0, 1, dtype=torch.int32).to(place), ReduceOp.BAND, nccl)
    for group in (nccl, dist.new_group(backend="gloo")):
        for dtype in (torch.bool, torch.int64, torch.bfloat16, torch.float32, torch.complex64):
            with torch.cuda.stream(torch.cuda.Stream(place)):
                x = ramp(rank, 5, dtype=dtype).to(place)
            dist.all_reduce(x, group=group, async_op=True).wait()
            assert same(x, ramp(0, 5, dtype=dtype) + ramp(1, 5, dtype=dtype) + ramp(2, 5, dtype=dtype))
        terms = torch.stack([ramp(each, SIZE, 2) for each in range(SIZE)])
        x, whole, row = terms[rank].to(place), torch.empty(SIZE, SIZE, 2, device=place), torch.empty(2, device=place)
        dist.all_gather_into_tensor(whole, x, group)
        assert same(whole, terms)
        dist.reduce_scatter_tensor(row, x, ReduceOp.MAX, group)
        assert same(row, terms.amax(0)[rank])
        dist.all_to_all_single(whole[0], x, group=group)
        assert same(whole[0], terms[:, rank])
        dist.scatter(row, list(x) if rank == 1 else None, 1, group)
        assert same(row, terms[1, rank])
        batch = [dist.P2POp(dist.irecv, row, before, group), dist.P2POp(dist.isend, x[0], after, group)]
        assert all(each.wait() for each in dist.batch_isend_irecv(batch)) and same(row, terms[before, 0])
        if rank == 2:
            dist.send(x[1], 0, group)
        elif rank == 0:
            assert dist.recv(row, 2, group) == 2 and same(row, terms[2, 1])
        dist.reduce(x, 2, ReduceOp.PRODUCT, group)
        assert same(x, terms.prod(0) if rank == 2 else terms[rank])
        dist.broadcast(x[:, 1], 2, group)
        assert x.tolist()[2][1] == terms.prod(0)[2, 1]
        dist.barrier(group)
    with raises(RuntimeError, "mismatch.*SUM.*MAX"):
        dist.all_reduce(x, ReduceOp.MAX if rank else ReduceOp.SUM, nccl)


def check_nccl_refuses_a_shared_gpu_but_gloo_does_not(rank):
    dist.all_reduce(x := torch.ones(2, device="cuda:0"), group=dist.new_group(backend="gloo"))
    assert x.tolist() == [3, 3]
    if torch.cuda.nccl.version() != (0, 0, 0):  # Emulated devices use MPI.
        with raises(dist.DistBackendError, "Each rank needs a GPU of its own"):
            dist.all_reduce(x, group=dist.new_group(backend="nccl"))


def main(folder, *names):
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    for name in names or [name.removeprefix("check_") for name in globals() if name.startswith("check_")]:
        globals()[f"check_{name}"](rank)
        dist.barrier()
        Path(folder, f"{name}.{rank}").touch()
    dist.destroy_process_group()
    if not names:
        import collective_programs

        collective_programs.run(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])

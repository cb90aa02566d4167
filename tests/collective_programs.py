"""What each of three ranks does in test_collectives.py. It runs on both frameworks, and notes what it saw."""

import os
import pickle
import sys
import warnings

import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

SIZE = 3
DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.float16, torch.bfloat16]
DTYPES += [torch.float32, torch.float64, torch.complex64, torch.complex128]
seen = {}


def note(name, value):
    def plain(each):
        if isinstance(each, torch.Tensor):
            return str(each.dtype), tuple(each.shape), each.tolist()
        return [plain(part) for part in each] if isinstance(each, list | tuple) else each

    assert name not in seen
    seen[name] = plain(value)


def outcome(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except Exception as error:
        return next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == "builtins")
    return "no error"


def data(rank, *shape, dtype=torch.float32):
    """Small whole numbers, so that no order of adding them rounds."""
    values = (torch.arange(torch.Size(shape).numel()).view(shape) * (rank + 2) + rank) % 5
    return values * (1 + 2j) * torch.ones((), dtype=dtype) if dtype.is_complex else values.to(dtype)


def reductions(rank):
    for dtype in DTYPES:
        for name in ("SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR"):
            x = data(rank, 37, dtype=dtype)
            result = outcome(dist.all_reduce, x, getattr(ReduceOp, name))
            note(f"all_reduce {dtype} {name}", x if result == "no error" else result)
    for shape in [(), (0,), (2, 0, 3), (1,), (2, 3)]:
        x = data(rank, *shape)
        note(f"all_reduce {shape}", [dist.all_reduce(x), x, x._version])
    x = data(rank, 400_003)
    dist.all_reduce(x)
    note("several pieces", torch.equal(x, sum(data(each, 400_003) for each in range(SIZE))))
    x = data(rank, 400_003)
    dist.reduce(x, 1, ReduceOp.MAX)
    note("reduce", rank != 1 or torch.equal(x, torch.stack([data(each, 400_003) for each in range(SIZE)]).amax(0)))
    out = torch.empty(2, 2)
    dist.reduce_scatter(out, [data(rank + each, 2, 2) for each in range(SIZE)])
    note("reduce_scatter", out)
    dist.reduce_scatter_tensor(out, data(rank, 6, 2), ReduceOp.MIN)
    note("reduce_scatter_tensor", out)
    weight = data(rank, 2).requires_grad_()
    dist.all_reduce(weight)
    note("a leaf", [weight.detach(), weight.is_leaf])


def movements(rank):
    for dtype in DTYPES:
        x = data(rank, 2, 3, dtype=dtype)
        parts = [torch.empty_like(x) for _ in range(SIZE)]
        dist.all_gather(parts, x)
        dist.broadcast(x, 2)
        note(f"all_gather and broadcast {dtype}", [parts, x])
    x, whole = data(rank, 2, 3), torch.empty(6, 3)
    dist.all_gather_into_tensor(whole, x)
    note("all_gather_into_tensor", whole)
    parts = [torch.empty(2, 3) for _ in range(SIZE)] if rank == 1 else None
    dist.gather(x, parts, dst=1)
    note("gather", parts)
    dist.scatter(x, parts and parts[::-1], src=1)
    note("scatter", x)
    dist.all_to_all_single(whole, data(rank, 6, 3))
    note("all_to_all_single", whole)
    out = torch.empty(SIZE * rank, 2)
    dist.all_to_all_single(out, data(rank, 3, 2), [rank] * SIZE, [0, 1, 2])
    note("uneven all_to_all_single", out)
    parts = [torch.empty(2) for _ in range(SIZE)]
    dist.all_to_all(parts, [data(rank + 2 * each, 2) for each in range(SIZE)])
    note("all_to_all", parts)


def messages(rank):
    after, before = (rank + 1) % SIZE, (rank - 1) % SIZE
    first, second, third = torch.empty(3), torch.empty(4), torch.empty(3)
    sent = [dist.isend(data(rank, 3), after, tag=7), dist.isend(data(rank, 4), after)]
    sent.append(dist.isend(data(rank + 1, 3), after, tag=7))
    senders = [dist.recv(second), dist.recv(first, before, tag=7), dist.recv(third, before, tag=7)]
    note("tags", [[work.wait() for work in sent], senders, first, second, third])
    dist.barrier()  # Or the receive from any rank could take a message of the batch.
    batch = [dist.P2POp(dist.isend, data(rank, 3), before), dist.P2POp(dist.irecv, first, after)]
    note("batch", [[work.wait() for work in dist.batch_isend_irecv(batch)], first])


def objects(rank):
    ours, found = {"rank": rank, "text": "é" * rank}, [None] * SIZE
    dist.all_gather_object(found, ours)
    note("all_gather_object", found)
    found = [None] * SIZE if rank == 2 else None
    dist.gather_object(data(rank, 2), found, dst=2)
    note("gather_object", found)
    found = [ours, rank]
    dist.broadcast_object_list(found, src=1)
    note("broadcast_object_list", found)
    dist.scatter_object_list(found, ["a", None, 3.5] if rank == 0 else None)
    note("scatter_object_list", found)
    if rank == 2:
        dist.send_object_list([ours, b""], 0)
    elif rank == 0:
        note("recv_object_list", [dist.recv_object_list(found, 2), found])


def futures(rank):
    tensors = [data(rank, size) for size in (5, 1, 3)]
    works = [dist.all_reduce(each, async_op=True) for each in tensors]
    halved = works[0].get_future().then(lambda done: done.value()[0] / 2)
    note("futures", [works[2].wait(), torch.futures.wait_all([halved, works[1].get_future()]), works[2].is_completed()])
    note("a failed callback", outcome(halved.then(lambda done: 1 / 0).wait))
    note("barriers", [dist.barrier(async_op=True).get_future().wait(), dist.barrier(), dist.monitored_barrier()])


def groups(rank):
    pair = dist.new_group([2, 0])
    x = data(rank, 3)
    dist.broadcast(x, 2, group=pair)
    dist.all_reduce(x, group=pair)
    note("a pair", [x, dist.get_rank(pair), dist.get_world_size(pair), pair == dist.GroupMember.NON_GROUP_MEMBER])
    if rank != 1:
        note("its ranks", [dist.get_process_group_ranks(pair), dist.get_global_rank(pair, 1), pair.size()])
        note("outside it", [outcome(dist.get_group_rank, pair, 1), outcome(dist.broadcast, x, 1, pair)])
    dist.destroy_process_group(pair)
    alone, all_alone = dist.new_subgroups(1)
    dist.all_reduce(x, group=alone)
    note("alone", [x, len(all_alone), dist.get_process_group_ranks(alone), dist.get_backend(alone)])
    note("the world", [dist.get_backend(), dist.get_backend_config(), dist.group.WORLD.rank(), dist.is_initialized()])


def mistakes(rank):
    x, whole = torch.ones(2), torch.ones(2, dtype=torch.int64)
    calls = [
        (dist.init_process_group, "gloo"),
        (dist.all_reduce, [x]),
        (dist.all_reduce, x, "sum"),
        (dist.broadcast, x, SIZE),
        (dist.broadcast, x),
        (dist.broadcast, x, 0, None, False, 0),
        (dist.all_gather, [x, x], x),
        (dist.all_gather, [whole] * SIZE, x),
        (dist.all_gather, [torch.ones(3)] * SIZE, x),
        (dist.all_gather, x, x),
        (dist.all_gather_into_tensor, torch.ones(9), x),
        (dist.reduce_scatter, x, [x, x]),
        (dist.gather, x, None, rank),
        (dist.gather, x, [x] * SIZE, (rank + 1) % SIZE),
        (dist.scatter, x, None, rank),
        (dist.all_to_all_single, x, x + 1, [1, 1, 1], [1, 1, 0]),
        (dist.send, x, rank),
        (dist.P2POp, print, x, 0),
        (dist.new_group, [0, 0]),
        (dist.new_group, [SIZE]),
        (dist.new_subgroups, 2),
    ]
    for index, call in enumerate(calls):
        note(f"mistake {index}, in {call[0].__name__}", outcome(*call))


def gradients(rank):
    from torch.distributed.nn import functional

    programs = {
        "all_reduce": functional.all_reduce,
        "broadcast": lambda x: functional.broadcast(x, 1),
        "all_gather": lambda x: torch.cat(functional.all_gather(x)),
        "reduce_scatter": lambda x: functional.reduce_scatter(torch.empty(2), list(x.unbind())),
        "all_to_all_single": lambda x: functional.all_to_all_single(torch.empty(3, 2), x),
        "all_to_all": lambda x: torch.cat(functional.all_to_all([torch.empty(2) for _ in x], list(x.unbind()))),
        "scatter": lambda x: functional.scatter(list(x.unbind()), 0),
        "reduce": lambda x: functional.reduce(x, 2) * (rank == 2),
        "gather": lambda x: torch.cat(functional.gather(x, 1)) * (rank == 1),
    }
    for name, program in programs.items():
        x = data(rank, 3, 2).requires_grad_()
        y = program(x * 1)
        y.backward(data(rank + 1, *y.shape))
        note(f"the gradient of {name}", [y.detach(), x.grad])


def run(folder, **options):
    warnings.simplefilter("ignore")
    note("before", [dist.is_initialized(), outcome(dist.get_rank), dist.group.WORLD])
    dist.init_process_group("gloo", **options)
    rank = dist.get_rank()
    for program in (reductions, movements, messages, objects, futures, groups, mistakes, gradients):
        program(rank)
    dist.barrier()
    dist.destroy_process_group()
    note("after", [dist.is_initialized(), outcome(dist.barrier)])
    with open(os.path.join(folder, f"{rank}.pickle"), "wb") as file:
        pickle.dump(seen, file)


if __name__ == "__main__":
    # PyTorch's ranks. They are forked, so that it is imported once.
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)

    def run_rank(rank):
        run(sys.argv[1], init_method=f"file://{sys.argv[1]}/store", rank=rank, world_size=SIZE)

    torch.multiprocessing.start_processes(run_rank, nprocs=SIZE, start_method="fork")

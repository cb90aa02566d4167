"""What the ranks of `test_ranks.py` run: `rank_programs.py START PROGRAM [ARGS]`.

START is `here` under a launcher, a start method for `multiprocessing.spawn`, or `plain` for two bare processes.
"""

import json
import os
import sys
import time
from pathlib import Path

import rushlight as torch
import rushlight.distributed as dist
import rushlight.multiprocessing as mp

START, JOB = sys.argv[1], os.getpid()
VARIABLES = "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"


def tell(**facts):
    os.write(1, json.dumps(facts).encode() + b"\n")


def join(index):
    """Every job here has the same address, and many run at once."""
    if index is None:
        dist.init_process_group("gloo")
    elif START == "plain":
        dist.init_process_group("gloo", f"file://{os.getcwd()}/meeting", rank=index, world_size=2)
    else:
        dist.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=index, world_size=2)
    return dist.get_rank()


def total(value, count=1):
    tensor = torch.full((count,), float(value))
    dist.all_reduce(tensor)
    assert tensor.min() == tensor.max()
    return tensor[0].item()


def leak(losses):
    weight = torch.ones(64, 1024, requires_grad=True)
    for _ in range(200):
        losses.append((weight * 2).exp().sum())


def work(index):
    early = {name: os.environ.get(name) for name in VARIABLES}
    rank = join(index)
    first = total(rank + 1, 1 << 20)
    dist.destroy_process_group()
    join(index)
    maps = Path("/proc/self/maps").read_text().splitlines()
    tell(
        rank=rank,
        totals=[first, total(rank + 1)],
        variables=early,
        budget=torch.memory.stats().budget,
        gpu_budget=torch.memory.stats(torch.ones(1, device="cuda").device).budget if torch.cuda.device_count() else 0,
        threads=torch.get_num_threads(),
        stdin="" if rank and "PMI_FD" in os.environ else sys.stdin.read(),  # mpiexec never ends that of the others.
        named_segments=[line for line in maps if "/dev/shm/" in line and "(deleted)" not in line],
        arguments=sys.argv[3:],
    )
    if "leak" in sys.argv:
        leak(kept := [])
        assert kept
    if rank == 0 and "linger" in sys.argv:  # For longer than a rank that is awaited may be absent.
        alone = dist.new_group([0])
        time.sleep(2.5)
        dist.barrier(alone)


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def fail(index):
    how = sys.argv[3]
    if how.startswith("before") and (int(os.environ["RANK"]) if index is None else index) == 1:
        sys.exit(int(how[-1]))
    rank = join(index)
    parent = os.getpid()
    if rank == 1 and not os.fork():  # Like a loader's worker. Without a launcher, it outlasts the whole job.
        watched = JOB if START == "plain" else parent
        while is_running(watched):
            time.sleep(0.05)
        os._exit(0)
    total(1, 1 << 20)
    tell(rank=rank, pid=os.getpid(), time=time.monotonic())
    total(1)
    if rank == 1:
        if how == "raise":
            raise ValueError("planted")
        if how == "exit":
            sys.exit(0)
        if how == "vanish":
            os._exit(3)
    while True:
        total(1, 1 << 20)


def train(model, inputs, targets):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for batch, wanted in zip(inputs, targets, strict=True):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(batch), wanted).backward()
        optimizer.step()


def train_in_parallel(index):
    def new_model(seed):
        torch.manual_seed(seed)
        return torch.nn.Sequential(torch.nn.Linear(128, 512), torch.nn.Tanh(), torch.nn.Linear(512, 8))

    def weights(model):
        return torch.nn.utils.parameters_to_vector(model.parameters())

    rank, alone = join(index), new_model(0)
    inputs, targets, start = torch.randn(5, 16, 128), torch.randn(5, 16, 8), weights(alone)
    train(alone, inputs, targets)
    together = torch.nn.parallel.DistributedDataParallel(new_model(rank))
    train(together, inputs[:, rank::2], targets[:, rank::2])
    tell(
        rank=rank,
        network=os.readlink("/proc/self/ns/net"),
        machine_ranks=os.environ["LOCAL_WORLD_SIZE"],
        gradient_bytes=len(inputs) * start.nbytes,
        moved=(weights(alone) - start).abs().max().item(),
        error=(weights(together) - weights(alone)).abs().max().item(),
    )


if __name__ == "__main__":
    program = globals()[sys.argv[2]]
    if START == "here":
        program(None)
    elif START == "plain":
        ranks = [mp.get_context("fork").Process(target=program, args=(index,)) for index in range(2)]
        for rank in ranks:
            rank.start()
        ranks[0].join()
        sys.exit(ranks[0].exitcode)
    else:
        mp.spawn(program, nprocs=2, start_method=START)

"""One rank of distributed.py, on whichever framework `import torch` gives."""

import json
import resource
import socket
import sys
import time

import torch
import torch.distributed as dist
from models import WORKLOADS
from torch.nn.parallel import DistributedDataParallel
from train import step


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 2**20


def main(name, address):
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    torch.manual_seed(dist.get_rank())
    model, batch, optimizer = WORKLOADS[name]()
    replica = DistributedDataParallel(model, find_unused_parameters=name == "pinn")  # Its last bias has no gradient.
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        with connection.makefile("rw") as calls:
            for line in calls:
                if hasattr(model, "shapes"):  # Give every turn the same trees.
                    model.shapes.seed(dist.get_rank())
                dist.barrier()
                start = time.perf_counter()
                for _ in range(int(line)):
                    loss = step(replica, batch, optimizer)
                reply = {"seconds": time.perf_counter() - start, "peak": peak_mib(), "loss": loss}
                print(json.dumps(reply | {"rank": dist.get_rank()}), file=calls, flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])

"""What the tests of spilling share: a model to train, tensors to spill, and a view of the files."""

import contextlib
import gc
import os

import numpy as np
import pytest

import rushlight as torch
from rushlight import memory, nn
from rushlight.memory.keeper import keeper

KIB, MIB = 1 << 10, 1 << 20
on_linux = pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc to find a file with no name")


@contextlib.contextmanager
def room(size, device="cpu"):
    """A budget of `size` more than other tests have left behind, which stays where it is. It must have been kept."""
    gc.collect()
    memory.empty_cache(device)
    allocator = keeper.allocators[device]
    pins, least_listed = [lease() for lease in allocator.leases()], allocator.least_listed
    cap = memory.stats(device).allocated + size
    try:
        with memory.budget(cap, device):
            memory.reset_peak_stats(device)
            yield
            assert memory.stats(device).peak_reserved <= cap
    finally:
        allocator.least_listed = least_listed
        del pins


def spilled_bytes(device="cpu"):
    return memory.stats(device).spilled_bytes


def is_spilled(tensor):
    memory.stats(tensor.device)  # This waits for the writes.
    value = tensor._storage.value
    return value.buffer is None and value.copy is not None


def pattern(number, size=128 * KIB):
    return np.arange(size // 4, dtype=np.int32) * 7 + number


def numbered(numbers, size=128 * KIB, device="cpu"):
    return [torch.tensor(pattern(number, size), device=device) for number in numbers]


def is_intact(tensor, number):
    return np.array_equal(tensor.cpu().numpy(), pattern(number, tensor.nbytes))


def are_intact(tensors, first=0):
    return all(is_intact(tensor, number) for number, tensor in enumerate(tensors, first))


def open_files(directory, process="self"):
    """The paths under /proc of the files that a process has open in `directory`."""
    links = [f"/proc/{process}/fd/{name}" for name in os.listdir(f"/proc/{process}/fd")]
    return [link for link in links if os.path.dirname(os.path.realpath(link)) == os.path.realpath(directory)]


class Training:
    """With AdamW, the weights, their gradients and its state take `state` bytes."""

    def __init__(self, device="cpu", width=128, depth=10):
        torch.manual_seed(0)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.GELU(), nn.Dropout(0.1)).to(device)
            for _ in range(depth)
        )
        self.optimizer = torch.optim.AdamW(self.blocks.parameters())
        self.device, self.width, self.losses = device, width, []
        self.state = 4 * sum(each.nbytes for each in self.blocks.parameters())

    def loss(self, length, branches=False):
        x, labels = torch.randn(length, self.width), torch.randint(self.width, (length,))
        x = x.to(self.device)
        for block in self.blocks:
            if not branches or x[0, 0].item() >= 0 or block is self.blocks[0]:
                x = block(x)
        loss = nn.functional.cross_entropy(x, labels.to(self.device))
        self.losses.append(loss.detach())
        return loss

    def step(self, length=128, branches=False):
        self.loss(length, branches).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def evaluate(self, length=128):
        with torch.no_grad():
            self.blocks.eval()
            self.loss(length)
            self.blocks.train()

    def bits(self):
        return [each.detach().cpu().numpy().tobytes() for each in (*self.losses, *self.blocks.parameters())]

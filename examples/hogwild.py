"""Hogwild: several processes update one model's weights, with no lock. Each has its own gradients and optimizer.

    rushlight run examples/hogwild.py [--processes 2] [--start-method spawn]

It is plain PyTorch. The task is to tell apart the arms of a spiral.
"""

import argparse
import math

import torch
import torch.multiprocessing as mp
from torch import nn
from torch.nn import functional as F

ARMS = 3


def spiral(count):
    arms, radii = torch.randint(ARMS, (count,)), 0.2 + torch.rand(count)
    angles = 2 * math.pi * arms / ARMS + 4 * radii + 0.15 * torch.randn(count)
    return radii[:, None] * torch.stack([angles.cos(), angles.sin()], 1), arms


def accuracy(model):
    points, arms = spiral(2000)
    with torch.no_grad():
        return (model(points).argmax(1) == arms).float().mean().item()


def train(rank, model, steps):
    torch.manual_seed(1 + rank)  # Or forked processes would all draw the same batches.
    torch.set_num_threads(1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.8)
    for _ in range(steps):
        points, arms = spiral(64)
        optimizer.zero_grad()
        F.cross_entropy(model(points), arms).backward()
        optimizer.step()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--steps", type=int, default=500, help="for each process")
    parser.add_argument("--start-method", choices=mp.get_all_start_methods(), default="spawn")
    options = parser.parse_args()

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, ARMS))
    model.share_memory()
    print(f"accuracy before: {accuracy(model):.0%}", flush=True)
    mp.start_processes(train, (model, options.steps), options.processes, start_method=options.start_method)
    print(f"accuracy after: {accuracy(model):.0%}")


if __name__ == "__main__":
    main()

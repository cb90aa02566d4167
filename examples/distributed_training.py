"""Train a small convolutional network in several processes. It is an ordinary PyTorch script.

    rushlight run --nproc 2 examples/distributed_training.py
    rushlight run --nproc 2 --budget 64MiB examples/distributed_training.py
    mpiexec -n 2 rushlight run examples/distributed_training.py

Each rank takes its own part of every batch, and keeps the optimizer's state for its own part of the weights.
"""

import argparse
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

CLASSES = 4


def stripes(count):
    """Noisy images, whose class is the direction of their stripes."""
    labels = torch.randint(CLASSES, (count,))
    angles, phases = (labels * torch.pi / CLASSES).view(-1, 1, 1), torch.rand(count, 1, 1) * 2 * torch.pi
    rows, columns = torch.arange(16.0).view(-1, 1), torch.arange(16.0)
    images = torch.sin(rows * angles.cos() + columns * angles.sin() + phases) + torch.randn(count, 16, 16)
    return TensorDataset(images.unsqueeze(1), labels)


def network():
    def block(c_in, c_out):
        return nn.Conv2d(c_in, c_out, 3, 2, 1, bias=False), nn.BatchNorm2d(c_out), nn.ReLU()

    return nn.Sequential(*block(1, 16), *block(16, 32), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, CLASSES))


@torch.no_grad()
def accuracy(model, dataset, device):
    model.eval()
    share = range(dist.get_rank(), len(dataset), dist.get_world_size())
    correct = torch.zeros((), device=device)
    for images, labels in DataLoader(dataset, 128, sampler=share):
        correct += (model(images.to(device)).argmax(1) == labels.to(device)).sum()
    dist.all_reduce(correct)
    return correct.item() / len(dataset)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch", type=int, default=32, help="for each rank")
    parser.add_argument("--save", metavar="FILE", help="where to write the weights and the optimizer's state")
    args = parser.parse_args()

    dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", dist.get_rank() % torch.cuda.device_count())))
        torch.cuda.set_device(device)

    torch.manual_seed(0)
    training, held_out = stripes(1024), stripes(256)
    sampler = DistributedSampler(training)
    loader = DataLoader(training, args.batch, sampler=sampler)
    model = network().to(device)
    if device.type == "cuda" or torch.__name__ == "rushlight":  # PyTorch has it only on GPUs.
        model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    replica = DistributedDataParallel(model)
    optimizer = ZeroRedundancyOptimizer(replica.parameters(), torch.optim.AdamW, lr=0.01)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs)

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        replica.train()
        for images, labels in loader:
            optimizer.zero_grad()
            F.cross_entropy(replica(images.to(device)), labels.to(device)).backward()
            optimizer.step()
        scheduler.step()
        score = accuracy(model, held_out, device)
        if dist.get_rank() == 0:
            print(f"epoch {epoch + 1}: accuracy {score:.3f} on {dist.get_world_size()} ranks")

    if args.save:
        optimizer.consolidate_state_dict()
        if dist.get_rank() == 0:
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, args.save)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

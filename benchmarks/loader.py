"""Batches a second from a DataLoader with two workers, against PyTorch's.

    python loader.py [--rounds N] [--seconds S] [KIND ...]

Each framework has a process of its own, and they take turns. A round times whole epochs, with the start and the end of
their workers, and the loop reads a value from every page of each batch. The ratio is the median over the rounds of
Rushlight's rate over PyTorch's. The exit status is 1 if any is below 1.
"""

import argparse
import importlib
import statistics
import subprocess
import sys
import time

import numpy as np

KINDS = {}
FRAMEWORKS = "rushlight", "torch"


def kind(make):
    KINDS[make.__name__] = make
    return make


class Samples:
    def __init__(self, count, sample):
        self.count, self.sample = count, sample

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.sample(index)


@kind
def rows(torch):
    """A TensorDataset of tiny rows."""
    return torch.utils.data.TensorDataset(torch.randn(16384, 20), torch.arange(16384)), {"batch_size": 32}


@kind
def indexed(torch):
    """The same rows, taken one by one by a dataset of the user's."""
    x, y = torch.randn(16384, 20), torch.arange(16384)
    return Samples(len(x), lambda index: (x[index], y[index])), {"batch_size": 256}


@kind
def images(torch):
    """3 x 224 x 224 floats from NumPy."""
    pixels = np.random.default_rng(0).random((64, 3, 224, 224), np.float32)
    return Samples(1024, lambda index: (pixels[index % 64], index % 10)), {"batch_size": 32}


def augmented(torch, side, margin, count):
    pixels = np.random.default_rng(0).integers(0, 256, (64, side + margin, side + margin, 3), np.uint8)
    mean, deviation = torch.full((3, 1, 1), 0.45), torch.full((3, 1, 1), 0.25)

    def sample(index):
        image = torch.from_numpy(pixels[index % 64]).permute(2, 0, 1).contiguous().float().div(255)
        top, left = torch.randint(margin + 1, (2,)).tolist()
        image = image[:, top : top + side, left : left + side]
        if torch.rand(1).item() < 0.5:
            image = image.flip(-1)
        return (image - mean) / deviation, index % 10

    return Samples(count, sample)


@kind
def transforms(torch):
    """224 x 224 images, each converted, cropped, flipped and normalized by tensor operations."""
    return augmented(torch, 224, 32, 512), {"batch_size": 32}


@kind
def thumbnails(torch):
    """The same for 32 x 32, where the cost of calling an operation is all that counts."""
    return augmented(torch, 32, 8, 4096), {"batch_size": 128}


@kind
def tokens(torch):
    """Dicts of 128 token ids, made into tensors from lists."""
    texts = np.random.default_rng(0).integers(0, 50_000, (4096, 128)).tolist()

    def sample(index):
        ids = texts[index]
        return {"input_ids": torch.tensor(ids), "attention_mask": torch.tensor([1] * len(ids)), "label": index % 2}

    return Samples(len(texts), sample), {"batch_size": 32}


@kind
def short(torch):
    """Epochs of eight batches, so that starting the workers is most of the work."""
    return torch.utils.data.TensorDataset(torch.randn(256, 20), torch.arange(256)), {"batch_size": 32}


@kind
def persistent(torch):
    """The same, with persistent workers."""
    dataset, options = short(torch)
    return dataset, options | {"persistent_workers": True}


def rate(loader, seconds):
    start, batches = time.perf_counter(), 0
    while not batches or time.perf_counter() - start < seconds:
        for batch in loader:
            for tensor in batch.values() if isinstance(batch, dict) else batch:
                tensor.numpy().reshape(-1)[::512].sum()
            batches += 1
    return batches / (time.perf_counter() - start)


def serve(framework, seconds):
    torch, loader, current = importlib.import_module(framework), None, None
    for name in map(str.strip, sys.stdin):
        if name != current:
            dataset, options = KINDS[name](torch)
            loader, current = torch.utils.data.DataLoader(dataset, shuffle=True, num_workers=2, **options), name
        print(rate(loader, seconds), flush=True)


def ask(server, name):
    print(name, file=server.stdin, flush=True)
    return float(server.stdout.readline())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5, help="the least that a round lasts")
    parser.add_argument("--serve", choices=FRAMEWORKS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.kinds) - set(KINDS):
        parser.error(f"there is no kind {min(unknown)!r}")
    if options.serve:
        return serve(options.serve, options.seconds)

    command = [sys.executable, __file__, "--seconds", str(options.seconds), "--serve"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([*command, "rushlight"], **pipes) as ours,
        subprocess.Popen([*command, "torch"], **pipes) as theirs,
    ):
        print(f"{'batches/s':12}{'Rushlight':>10}{'PyTorch':>10}{'ratio':>8}")
        ratios = []
        for name in options.kinds or KINDS:
            rounds = [(ask(ours, name), ask(theirs, name)) for _ in range(options.rounds + 1)][1:]
            ratios.append(statistics.median(a / b for a, b in rounds))
            a, b = map(statistics.median, zip(*rounds, strict=True))
            print(f"{name:12}{a:10.0f}{b:10.0f}{ratios[-1]:8.2f}", flush=True)
    return int(min(ratios) < 1)


if __name__ == "__main__":
    sys.exit(main())

"""What a worker can time, in plain PyTorch. Each kind turns a name into something to call."""

import models
import more_models
import torch
from train import step

WORKLOADS = models.WORKLOADS | more_models.WORKLOADS
_SETTINGS = "lr", "momentum", "weight_decay"  # All that the workloads give their optimizers.


class Training:
    """One step. The options are PyTorch's means of going faster; `compiled` is "blocks" or "whole"."""

    def __init__(self, name, fused=False, channels_last=False, compiled=None):
        torch.manual_seed(0)
        self.model, self.batch, self.optimizer = WORKLOADS[name]()
        if channels_last:
            self.model.to(memory_format=torch.channels_last)
            self.batch = [x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for x in self.batch]
        if fused:
            settings = {key: value for key, value in self.optimizer.defaults.items() if key in _SETTINGS}
            self.optimizer = type(self.optimizer)(self.model.parameters(), **settings, fused=True)
        if compiled:
            self._compile(by_block=compiled == "blocks")

    def _compile(self, by_block):
        torch.compiler.reset()
        counters = torch._dynamo.utils.counters
        counters.clear()
        if by_block:  # `Module.compile` would do nothing to PyTorch's own layers.
            for index, block in enumerate(self.model.blocks):
                self.model.blocks[index] = torch.compile(block, dynamic=False)
        else:
            self.model = torch.compile(self.model, dynamic=False)
        self.model(*self.batch)
        if not counters["stats"]["unique_graphs"]:
            raise RuntimeError("torch.compile found no graph in it")

    def __call__(self):
        step(self.model, self.batch, self.optimizer)

    def rewind(self):
        """Give every turn the same trees."""
        if isinstance(self.model, models.Tree):
            self.model.shapes.seed(0)


def product(size):
    a, b, out = (torch.randn(size, size) for _ in range(3))
    return lambda: torch.mm(a, b, out=out)


def tiny(form, length):
    """`length` operations on four elements, and one `backward()`. Gradients accumulate in the leaves."""
    operation = eval(f"lambda x, w: {form}")
    x, w = (torch.ones(4, requires_grad=True) for _ in range(2))
    gradient = torch.ones_like(operation(x, w))

    def forward_and_backward():
        y = x
        for _ in range(length):
            y = operation(y, w)
        y.backward(gradient)

    return forward_and_backward


KINDS = {"training": Training, "product": product, "tiny": tiny}

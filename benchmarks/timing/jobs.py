"""What a worker can time, in plain PyTorch. Each kind turns a name into something to call."""

import models
import more_models
import torch
from train import step

WORKLOADS = models.WORKLOADS | more_models.WORKLOADS
_SETTINGS = "lr", "momentum", "weight_decay"  # All that the workloads give their optimizers.


class Training:
    """One step. The options are PyTorch's means of going faster; `compiled` is "blocks" or "whole".

    `by_hand` and `activation_share`, which is `activation_memory_budget`, are its means of taking less memory.
    """

    def __init__(self, name, fused=False, channels_last=False, compiled=None, by_hand=False, activation_share=None):
        torch.manual_seed(0)
        self.model, self.batch, self.optimizer = WORKLOADS[name]()
        if by_hand:
            self._checkpoint_blocks()
        if channels_last:
            self.model.to(memory_format=torch.channels_last)
            self.batch = [x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for x in self.batch]
        if fused:
            settings = {key: value for key, value in self.optimizer.defaults.items() if key in _SETTINGS}
            self.optimizer = type(self.optimizer)(self.model.parameters(), **settings, fused=True)
        if compiled:
            self._compile(compiled == "blocks", activation_share)

    def _checkpoint_blocks(self):
        stacks = [module for module in self.model.modules() if isinstance(module, models.Stack)]
        if not stacks:
            raise ValueError("it has no blocks to checkpoint")
        for stack in stacks:
            stack.by_hand = True

    def _compile(self, by_block, activation_share):
        torch.compiler.reset()
        counters = torch._dynamo.utils.counters
        counters.clear()
        if by_block:  # `Module.compile` would do nothing to PyTorch's own layers.
            for index, block in enumerate(self.model.blocks):
                self.model.blocks[index] = torch.compile(block, dynamic=False)
        else:
            self.model = torch.compile(self.model, dynamic=False)
        if activation_share is not None:
            self._limit_activations(by_block, activation_share)
        self.model(*self.batch)
        if not counters["stats"]["unique_graphs"]:
            raise RuntimeError("torch.compile found no graph in it")

    def _limit_activations(self, by_block, share):
        limited = torch._functorch.config.patch(activation_memory_budget=share)
        if by_block:
            # The logits are at the peak, so the rest is compiled too. It has no limit: backward needs it at once.
            self.model.blocks.forward = torch.compiler.disable(limited(self.model.blocks.forward))
            self.model = torch.compile(self.model, dynamic=False)
        else:
            self.model.forward = limited(self.model.forward)

    def __call__(self):
        step(self.model, self.batch, self.optimizer)

    def tensor_bytes(self):
        """Of all that lasts from one step to the next."""
        weights = list(self.model.parameters())
        state = (value for of_weight in self.optimizer.state.values() for value in of_weight.values())
        held = *self.batch, *weights, *(weight.grad for weight in weights), *self.model.buffers(), *state
        return sum(tensor.nbytes for tensor in held if torch.is_tensor(tensor))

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

"""An interpreter for random programs, on either framework.

A program is a list of (instruction, a, b). The two numbers choose operands from a pool of tensors, so every list is
a valid program. Instructions may fail, as they would for a user, and the program goes on.
"""

import functools
import importlib

import numpy as np
from harness import to_array

POOL = 8


class Machine:
    def __init__(self, torch, size, device, apart):
        """`apart` is whether tensors share no memory with the host: so on the CPU it can stand in for a device."""
        rng = np.random.default_rng(0)
        self.torch, self.size, self.device, self.apart = torch, size, device, apart
        self.checkpoint = importlib.import_module(f"{torch.__name__}.utils.checkpoint").checkpoint
        self.weights = [
            torch.tensor(rng.normal(size=(size, size)) / 2, device=device, requires_grad=True) for _ in range(2)
        ]
        self.optimizer = torch.optim.SGD(self.weights, lr=0.1, momentum=0.5)
        self.arrays = [rng.normal(size=(size, size))]
        self.pool = [torch.from_numpy(self.arrays[0]), torch.tensor(rng.normal(size=(size, size)))]
        self.pool = [x.to(device, copy=apart) for x in self.pool]
        self.pool += [(self.pool[1] * weight).sin() for weight in self.weights]
        self.seen = []

    def perform(self, name, a, b):
        self.seen = []
        getattr(self, name)(self.pick(a), b)

    def pick(self, number):
        return self.pool[-1 - number % len(self.pool)]

    def partner(self, x, number):
        """A tensor that broadcasts to `x`."""
        fitting = [y for y in self.pool[::-1] + self.weights if y.shape == x.shape[max(x.ndim - y.ndim, 0) :]]
        return fitting[number % len(fitting)]

    def keep(self, tensor):
        self.pool = [*self.pool, tensor][-POOL:]

    def observe(self, *tensors):
        self.seen += [to_array(tensor) for tensor in tensors]

    def observe_all(self):
        self.observe(*(weight.grad for weight in self.weights), *self.weights, *self.pool)
        self.seen += [array.copy() for array in self.arrays]

    # New values

    def unary(self, x, b):
        self.keep([x.sin, x.tanh, x.sigmoid, x.clone, x.neg][b % 5]())

    def add(self, x, b):
        self.keep(x + self.partner(x, b))

    def multiply(self, x, b):
        self.keep((x * self.partner(x, b)).sin())

    def layer(self, x, b):
        weight = self.weights[b % 2]
        self.keep((x @ weight / self.size).tanh() if x.shape[-1:] == weight.shape[:1] else x * weight.mean())

    def mask(self, x, b):
        self.keep(x.masked_fill(self.torch.ones_like(x).cumsum(0) > b % 3 + 1, 0.5))

    def reduce(self, x, b):
        self.keep(x.mean(0))

    def constant(self, x, b):
        self.keep(self.torch.full((self.size, self.size), b / 8, dtype=self.torch.float64, device=self.device))

    def noise(self, x, b):
        self.keep(x * self.torch.rand(x.shape, dtype=self.torch.float64).to(self.device))

    def noise_from_device(self, x, b):
        self.keep(x * self.torch.rand_like(x))

    def through_host(self, x, b):
        self.keep(x.to("cpu", copy=True).sin().to(self.device, copy=True))

    def dropout(self, x, b):
        self.keep(self.torch.nn.functional.dropout(x, 0.3, inplace=b % 4 == 0))

    def checkpointed(self, x, b):
        def region(x):
            return ((x * self.weights[b % 2].mean()).sin() + x).tanh() * 1

        # PyTorch would run the region again on changed inputs. Rushlight promises the plain function's gradient.
        self.keep(self.checkpoint(region, x) if self.torch.__name__ == "rushlight" else region(x))

    # Aliases

    def view(self, x, b):
        if x.ndim:
            self.keep([x.t(), x[b % len(x)], x[len(x) // 2 :], x[..., ::2], x.view(x.shape), x.flip(0)][b % 6])

    def detach(self, x, b):
        self.keep(x.detach())

    def export(self, x, b):
        self.arrays = [*self.arrays, x.detach().to("cpu", copy=self.apart).numpy()][-2:]

    def forget(self, x, b):
        if b % 3 == 0:
            self.arrays = self.arrays[1:]
        elif len(self.pool) > 1:
            self.pool = [y for y in self.pool if y is not x] or [x]

    # Writes

    def write(self, x, b):
        [lambda: x.mul_(0.5), x.sin_, x.tanh_, x.zero_, lambda: x.add_(0.25)][b % 5]()

    def write_from(self, x, b):
        y = self.partner(x, b // 3)
        y = y if y is x else y.cos()  # A new tensor: PyTorch leaves some overlapping writes undefined.
        [x.add_, x.copy_, lambda y: x.mul_(y.cos())][b % 3](y)

    def write_part(self, x, b):
        if x.ndim:
            x[b % len(x)] = self.partner(x, b).mean()

    def write_data(self, x, b):
        [x, *self.weights][b % 3].data.mul_(0.75)

    def write_array(self, x, b):
        if self.arrays:
            self.arrays[b % len(self.arrays)] *= 0.5

    def step(self, x, b):
        self.optimizer.step()

    def step_through_data(self, x, b):
        for weight in self.weights:
            if weight.grad is not None:
                weight.data.sub_(weight.grad, alpha=0.1)

    # Gradients

    def backward(self, x, b):
        if x.requires_grad:
            x.sin().mean().backward(retain_graph=b % 3 > 0)
            self.observe(*(weight.grad for weight in self.weights))

    def second_order(self, x, b):
        if x.requires_grad:
            (grad,) = self.torch.autograd.grad(
                x.sin().mean(), self.weights[b % 2], create_graph=True, allow_unused=True
            )
            if grad is not None and grad.requires_grad:
                self.keep(grad.sin())

    def zero_grad(self, x, b):
        self.optimizer.zero_grad(set_to_none=b % 2 == 0)

    def look(self, x, b):
        self.observe(x)


COMPUTING = ["unary", "add", "multiply", "layer", "mask", "reduce", "constant", "noise", "checkpointed", "view"]
WRITING = ["write", "write_from", "write_part", "write_data", "write_array", "step", "step_through_data"]
OTHER = ["detach", "export", "forget", "backward", "backward", "second_order", "zero_grad", "look"]
INSTRUCTIONS = [*COMPUTING, *COMPUTING, "view", *WRITING, *OTHER]


def execute(torch, program, size, device="cpu", apart=False, perform=None, ending=(("backward", 0, 0),)):
    """For each instruction, what it observed or "failed". The trace ends early if memory runs out.

    `perform(place, name, action)` stands between the program and each of its instructions.
    """
    torch.manual_seed(0)
    trace = []
    try:
        machine = Machine(torch, size, device, apart or device != "cpu")
        for place, (name, a, b) in enumerate([*program, *ending]):
            try:
                action = functools.partial(machine.perform, name, a, b)
                perform(place, name, action) if perform else action()
                trace.append((name, machine.seen))
            except torch.OutOfMemoryError:
                raise
            except RuntimeError:
                trace.append((name, "failed"))
        machine.seen = []
        machine.observe_all()
        trace.append(("end", machine.seen))
    except torch.OutOfMemoryError:
        pass
    return trace

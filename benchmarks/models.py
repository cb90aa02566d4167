"""The reference training workloads, in plain PyTorch. Each builder returns (model, batch, optimizer)."""

import itertools
import math
import random

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


class Stack(nn.Sequential):
    """Blocks in sequence; with `by_hand` set, each is checkpointed, as PyTorch users do today."""

    by_hand = False

    def forward(self, x):
        for block in self:
            x = checkpoint(block, x, use_reentrant=False) if self.by_hand else block(x)
        return x


class Classifier(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x, labels):
        return F.cross_entropy(self.layers(x), labels)


def mlp():
    """Small tensors: the cost of one operation's bookkeeping decides."""
    hidden = Stack(*(nn.Sequential(nn.Linear(256, 256), nn.ReLU()) for _ in range(3)))
    model = Classifier(nn.Linear(784, 256), nn.ReLU(), hidden, nn.Linear(256, 10))
    batch = torch.randn(64, 784), torch.randint(10, (64,))
    return model, batch, torch.optim.Adam(model.parameters(), lr=1e-4)


def conv_bn(c_in, c_out, size, stride=1):
    return [nn.Conv2d(c_in, c_out, size, stride, size // 2, bias=False), nn.BatchNorm2d(c_out)]


class Residual(nn.Module):
    def __init__(self, c_in, c_out, stride):
        super().__init__()
        first, second = conv_bn(c_in, c_out, 3, stride), conv_bn(c_out, c_out, 3)
        self.body = nn.Sequential(*first, nn.ReLU(inplace=True), *second)
        self.skip = nn.Sequential(*conv_bn(c_in, c_out, 1, stride)) if stride > 1 else nn.Identity()

    def forward(self, x):
        out = self.body(x)
        out += self.skip(x)
        return F.relu(out, inplace=True)


def resnet():
    """ResNet-18 on 32 images of 224 x 224: convolutions, batch norm, in-place operations."""
    stem = nn.Sequential(*conv_bn(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    blocks = [Residual(a, b, b // a) for a, b in itertools.pairwise(widths)]
    model = Classifier(Stack(stem, *blocks), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))
    batch = torch.randn(32, 3, 224, 224), torch.randint(1000, (32,))
    return model, batch, torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, weight_decay=1e-4)


class Block(nn.Module):
    def __init__(self, width, heads, dropout, fused):
        super().__init__()
        self.heads, self.dropout, self.fused = heads, dropout, fused
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def attend(self, q, k, v):
        if self.fused:
            return F.scaled_dot_product_attention(q, k, v, dropout_p=self.dropout, is_causal=True)
        length = q.size(-2)
        future = torch.ones(length, length, dtype=torch.bool, device=q.device).triu(1)
        scores = (q @ k.transpose(-2, -1)) / math.sqrt(q.size(-1))
        return F.dropout(scores.masked_fill(future, float("-inf")).softmax(-1), self.dropout) @ v

    def forward(self, x):
        batch, length, width = x.shape
        parts = self.qkv(self.norm1(x)).split(width, dim=2)
        q, k, v = (part.view(batch, length, self.heads, -1).transpose(1, 2) for part in parts)
        mixed = self.attend(q, k, v).transpose(1, 2).contiguous().view(batch, length, width)
        x = x + F.dropout(self.out(mixed), self.dropout)
        return x + F.dropout(self.down(F.gelu(self.up(self.norm2(x)))), self.dropout)


class GPT(nn.Module):
    def __init__(self, vocabulary, length, width, depth, heads, dropout, fused):
        super().__init__()
        self.tokens, self.places = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        self.blocks = Stack(*(Block(width, heads, dropout, fused) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)
        nn.init.normal_(self.tokens.weight, std=0.02)
        nn.init.normal_(self.places.weight, std=0.02)

    def forward(self, text):
        given, wanted = text[:, :-1], text[:, 1:]
        x = self.tokens(given) + self.places(torch.arange(given.size(1), device=text.device))
        logits = F.linear(self.norm(self.blocks(x)), self.tokens.weight)
        return F.cross_entropy(logits.view(-1, logits.size(-1)), wanted.reshape(-1))


def language_model(batch, vocabulary, length, **shape):
    model = GPT(vocabulary, length, **shape)
    text = torch.randint(vocabulary, (batch, length + 1))
    return model, (text,), torch.optim.AdamW(model.parameters(), lr=1e-4)


def gpt2():
    """GPT-2 small (124M) on 2 x 512 tokens: matrix products, a large vocabulary and optimizer."""
    return language_model(2, 50257, 512, width=768, depth=12, heads=12, dropout=0.0, fused=True)


def deep():
    """24 narrow blocks, attention written out, dropout: activations are nearly all the memory."""
    return language_model(4, 128, 512, width=128, depth=24, heads=4, dropout=0.1, fused=False)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.decode = nn.Embedding(2000, 256), nn.Linear(256, 2000)
        self.lstm = nn.LSTM(256, 256, num_layers=2)

    def forward(self, text):
        states, _ = self.lstm(self.embed(text[:-1]))
        return F.cross_entropy(self.decode(states).flatten(0, 1), text[1:].flatten())


def lstm():
    """A two-layer LSTM language model over 100 time steps."""
    model = Recurrent()
    return model, (torch.randint(2000, (101, 32)),), torch.optim.SGD(model.parameters(), lr=0.1)


class UNet(nn.Module):
    def __init__(self, widths):
        super().__init__()
        wide, narrow = widths[1:], widths[:-1]
        self.first, self.last = self.pair(3, widths[0]), nn.Conv2d(widths[0], 4, 1)
        self.down = nn.ModuleList(self.pair(a, b) for a, b in zip(narrow, wide, strict=True))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(b, a, 2, 2) for a, b in zip(narrow, wide, strict=True))
        self.up = nn.ModuleList(self.pair(2 * a, a) for a in narrow)

    @staticmethod
    def pair(c_in, c_out):
        return Stack(nn.Sequential(*conv_bn(c_in, c_out, 3), nn.ReLU(), *conv_bn(c_out, c_out, 3), nn.ReLU()))

    def forward(self, image, mask):
        x, skips = self.first(image), []
        for down in self.down:
            skips.append(x)
            x = down(F.max_pool2d(x, 2))
        for grow, up in zip(reversed(self.grow), reversed(self.up), strict=True):
            x = up(torch.cat([skips.pop(), grow(x)], dim=1))
        return F.cross_entropy(self.last(x), mask)


def unet():
    """A U-Net on 8 images of 256 x 256: long skip connections, not a chain."""
    model = UNet([16, 32, 64, 128, 256])
    batch = torch.randn(8, 3, 256, 256), torch.randint(4, (8, 256, 256))
    return model, batch, torch.optim.Adam(model.parameters(), lr=1e-4)


class Tree(nn.Module):
    def __init__(self):
        super().__init__()
        self.join = nn.Linear(128, 128)
        self.shapes = random.Random(0)

    def fold(self, leaves):
        if len(leaves) == 1:
            return leaves[0]
        cut = self.shapes.randrange(1, len(leaves))
        both = torch.cat([self.fold(leaves[:cut]), self.fold(leaves[cut:])], dim=1)
        gate, value = self.join(both).chunk(2, dim=1)
        return torch.sigmoid(gate) * torch.tanh(value) + 0.5 * both[:, :64]

    def forward(self, leaves):
        return self.fold(leaves.unbind(0)).pow(2).mean()


def tree():
    """A recursive network whose graph differs at every step: no fixed plan fits it."""
    model = Tree()
    return model, (torch.randn(200, 1024, 64),), torch.optim.SGD(model.parameters(), lr=0.01)


class Heat(nn.Module):
    def __init__(self):
        super().__init__()
        hidden = [layer for _ in range(6) for layer in (nn.Linear(64, 64), nn.Tanh())]
        self.net = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), *hidden, nn.Linear(64, 1))

    def forward(self, x, t):
        x, t = x.detach().requires_grad_(), t.detach().requires_grad_()
        u = self.net(torch.cat([x, t], dim=1))
        u_x, u_t = torch.autograd.grad(u.sum(), (x, t), create_graph=True)
        (u_xx,) = torch.autograd.grad(u_x.sum(), x, create_graph=True)
        return (u_t - u_xx - torch.sin(math.pi * x)).pow(2).mean()


def pinn():
    """A physics-informed network: gradients of gradients of gradients."""
    model = Heat()
    batch = torch.rand(20000, 1), torch.rand(20000, 1)
    return model, batch, torch.optim.Adam(model.parameters(), lr=1e-3)


WORKLOADS = {build.__name__: build for build in (mlp, resnet, gpt2, deep, lstm, unet, tree, pinn)}

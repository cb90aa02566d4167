"""Further workloads in plain PyTorch, to show whether the speed on those of models.py carries over."""

import torch
import torch.nn.functional as F
from models import Classifier, Residual, conv_bn, language_model
from torch import nn


class InvertedResidual(nn.Module):
    def __init__(self, c_in, c_out, stride, expansion):
        super().__init__()
        wide = c_in * expansion
        expand = [*conv_bn(c_in, wide, 1), nn.ReLU6(inplace=True)] if expansion > 1 else []
        depthwise = nn.Conv2d(wide, wide, 3, stride, 1, groups=wide, bias=False), nn.BatchNorm2d(wide)
        self.body = nn.Sequential(*expand, *depthwise, nn.ReLU6(inplace=True), *conv_bn(wide, c_out, 1))
        self.skips = stride == 1 and c_in == c_out

    def forward(self, x):
        return x + self.body(x) if self.skips else self.body(x)


def mobilenet():
    """MobileNetV2 on 8 images of 224 x 224: depthwise and 1 x 1 convolutions."""
    stages = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)
    layers, c_in = [*conv_bn(3, 32, 3, 2), nn.ReLU6(inplace=True)], 32
    for expansion, c_out, repeats, stride in stages:
        for number in range(repeats):
            layers.append(InvertedResidual(c_in, c_out, 1 if number else stride, expansion))
            c_in = c_out
    layers += *conv_bn(c_in, 1280, 1), nn.ReLU6(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    model = Classifier(*layers, nn.Linear(1280, 1000))
    batch = torch.randn(8, 3, 224, 224), torch.randint(1000, (8,))
    return model, batch, torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)


def encoder_layers(depth, width, heads, **options):
    return nn.ModuleList(
        nn.TransformerEncoderLayer(width, heads, 4 * width, activation="gelu", batch_first=True, **options)
        for _ in range(depth)
    )


class VisionTransformer(nn.Module):
    def __init__(self, width=192):
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, 16)
        self.summary = nn.Parameter(torch.zeros(1, 1, width))
        self.places = nn.Parameter(0.02 * torch.randn(1, 197, width))
        self.blocks = encoder_layers(12, width, 3, dropout=0.0, norm_first=True)
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 1000)

    def forward(self, images, labels):
        x = self.patches(images).flatten(2).transpose(1, 2)
        x = torch.cat([self.summary.expand(len(x), -1, -1), x], dim=1) + self.places
        for block in self.blocks:
            x = block(x)
        return F.cross_entropy(self.head(self.norm(x)[:, 0]), labels)


def vit():
    """ViT-Tiny on 8 images of 224 x 224: 197 tokens each."""
    model = VisionTransformer()
    batch = torch.randn(8, 3, 224, 224), torch.randint(1000, (8,))
    return model, batch, torch.optim.AdamW(model.parameters(), lr=1e-4)


class Bert(nn.Module):
    def __init__(self, width=512):
        super().__init__()
        self.tokens, self.places = nn.Embedding(30522, width, padding_idx=0), nn.Embedding(512, width)
        self.norm = nn.Sequential(nn.LayerNorm(width), nn.Dropout(0.1))
        self.blocks = encoder_layers(4, width, 8, dropout=0.1)
        self.head = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 2))

    def forward(self, text, labels):
        x, padding = self.norm(self.tokens(text) + self.places(torch.arange(text.size(1)))), text == 0
        for block in self.blocks:
            x = block(x, src_key_padding_mask=padding)
        return F.cross_entropy(self.head(x[:, 0]), labels)


def bert():
    """BERT-Small, classifying 6 padded texts of up to 128 tokens: masked attention, with dropout."""
    model = Bert()
    text = torch.randint(1, 30522, (6, 128)) * (torch.arange(128) < torch.randint(64, 129, (6, 1)))
    return model, (text, torch.randint(2, (6,))), torch.optim.AdamW(model.parameters(), lr=1e-4)


def odd_cnn():
    """A residual network on 13 images of 75 x 101, in which no size fills a vector or a tile."""
    blocks = Residual(19, 19, 1), Residual(19, 45, 2), Residual(45, 45, 1), Residual(45, 83, 2)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(83, 37)
    model = Classifier(*conv_bn(3, 19, 5), nn.ReLU(), *blocks, *head)
    batch = torch.randn(13, 3, 75, 101), torch.randint(37, (13,))
    return model, batch, torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)


def odd_gpt():
    """A small GPT on 5 x 131 tokens, with 7 heads of 29 and a vocabulary of 5,003."""
    return language_model(5, 5003, 131, width=203, depth=5, heads=7, dropout=0.0, fused=True)


WORKLOADS = {build.__name__: build for build in (mobilenet, vit, bert, odd_cnn, odd_gpt)}

"""Small PyTorch modules to plant faults in. Only tests that are marked `large` import this."""

import random
import warnings
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(width)
        self.act = nn.ReLU(inplace=True)
        self.slot = nn.Identity()

    def forward(self, x):
        y = self.slot(self.act(self.norm(self.conv(x))))
        y += x
        return y


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.bias = nn.Parameter(torch.randn(2, 16, 16))
        self.drop = nn.Dropout(0.2)

    def forward(self, x):
        tokens = x.flatten(2).transpose(1, 2)
        q, k, v = self.qkv(self.norm(tokens)).reshape(x.shape[0], 16, 3, 2, -1).permute(2, 0, 3, 1, 4).unbind(0)
        mixed = functional.scaled_dot_product_attention(q, k, v, self.bias)
        return tokens + self.drop(mixed.transpose(1, 2).flatten(2))


class Net(nn.Module):
    """Its first norm follows no convolution, so no exporter folds it away."""

    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm2d(3)
        self.stem = nn.Conv2d(3, 8, 2, 2)
        self.blocks = nn.Sequential(Block(8), Block(8), Block(8))
        self.attention = Attention(8)
        self.head = nn.Linear(8, 5)

    def forward(self, x):
        return self.head(self.attention(self.blocks(self.stem(self.norm(x)))).mean(1))


class Function(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


class AlwaysTraining(nn.Dropout):
    def train(self, mode=True):
        return self


def net(slot=None, **parts):
    """`slot` is the forward of "blocks.1.slot", or that module."""
    torch.manual_seed(0)
    model = Net()
    with torch.no_grad():
        for vector in (each for each in model.state_dict().values() if each.ndim == 1):
            vector.add_(0.3 * torch.rand_like(vector))
    if slot:
        model.blocks[1].slot = slot if isinstance(slot, nn.Module) else Function(slot, **parts)
    return model.eval()


def images(batch=2, seed=1):
    return torch.randn(batch, 3, 8, 8, generator=torch.Generator().manual_seed(seed))


def export(model, x, exporter="torchscript", open_batch=True, **settings):
    """As a user would, with none of Kiln's help."""
    if exporter == "dynamo":
        settings |= {"dynamo": True, "verbose": False, "dynamic_shapes": ({0: "batch"},) if open_batch else None}
    else:
        settings |= {"dynamo": False, "dynamic_axes": {"pixels": {0: "batch"}} if open_batch else None}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (x,), "exported.onnx", input_names=["pixels"], **settings)
    return Path("exported.onnx")


RANDOM_AFTER_EVAL = {
    "functional dropout": lambda self, x: functional.dropout(x, 0.2),
    "dropout made in forward": lambda self, x: nn.Dropout2d(0.2)(x),
    "rare stochastic depth": lambda self, x: x * x.new_empty(x.shape[0], 1, 1, 1).bernoulli_(0.999),
    "stochastic depth by rounding": lambda self, x: x * (0.999 + torch.rand(x.shape[0], 1, 1, 1)).floor(),
    "a layer that torch.rand skips": lambda self, x: x * 0 if torch.rand(()) < 0.001 else x,
    "a layer that Python skips": lambda self, x: x * 0 if random.random() < 0.2 else x,
}

FROZEN_SIZES = {
    "int in a reshape": lambda self, x: x.reshape(int(x.shape[0]), -1).softmax(1).reshape(-1, 8, 4, 4),
    "len as a factor": lambda self, x: x - x.sum(0) / len(x),
    "a loop over samples": lambda self, x: torch.stack([sample / sample.max() for sample in x]),
    "an if on the batch": lambda self, x: x.tanh() if x.shape[0] == 2 else x.sigmoid(),
    "a tensor of that size": lambda self, x: x + torch.arange(len(x)).view(-1, 1, 1, 1),
}

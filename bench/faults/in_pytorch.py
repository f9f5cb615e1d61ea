"""Faults planted in a PyTorch module. Each function gives the name of the module to blame, and the inputs to diff with.

They may call `export` to write the file that the module is then compared with, as its user would have done.
"""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

Inputs = tuple[Tensor, ...]


@dataclass
class Scene:
    model: nn.Module
    inputs: Callable[[int], Inputs]
    export: Callable[[Inputs], None]
    random: random.Random

    def pick(self, *kinds: Any) -> str:
        """One of the modules of these kinds that a run calls exactly once."""
        calls: list[str] = []
        hooks = [
            module.register_forward_hook(lambda *_, name=name: calls.append(name))
            for name, module in self.model.named_modules()
            if isinstance(module, kinds) and getattr(module, "p", 1) > 0
        ]
        self.model(*self.inputs(1))
        for hook in hooks:
            hook.remove()
        return self.random.choice([name for name in calls if calls.count(name) == 1])

    def follow_a_layer_with(self, step: Callable[[Tensor], Tensor]) -> str:
        name = self.pick(nn.Conv2d, nn.Linear)
        self.model.set_submodule(name, nn.Sequential(self.model.get_submodule(name), Step(step)).eval())
        return f"{name}.1"


class Step(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


def left_in_training(scene: Scene) -> tuple[str, Inputs]:
    name = scene.pick(nn.BatchNorm2d, nn.Dropout)
    scene.export(scene.inputs(1))
    scene.model.get_submodule(name).train()
    return name, scene.inputs(1)


def drifted_statistics(scene: Scene) -> tuple[str, Inputs]:
    name = scene.pick(nn.BatchNorm2d)
    scene.export(scene.inputs(1))
    norm = scene.model.get_submodule(name).train()
    norm.momentum = 0.1
    scene.model(*(2 * x + 1 for x in scene.inputs(2)))
    norm.eval()
    return name, scene.inputs(1)


def ignores_eval(scene: Scene) -> tuple[str, Inputs]:
    def stochastic_depth(x: Tensor) -> Tensor:
        return x * x.new_empty((len(x),) + (1,) * (x.ndim - 1)).bernoulli_(0.9) / 0.9

    def dropout(x: Tensor) -> Tensor:
        return nn.functional.dropout(x, 0.1)

    return scene.follow_a_layer_with(scene.random.choice([stochastic_depth, dropout])), scene.inputs(1)


def frozen_branch(scene: Scene) -> tuple[str, Inputs]:
    sums: list[float] = []
    threshold = [0.0]

    def branch(x: Tensor) -> Tensor:
        return x / 2 if x.sum() > threshold[0] else x

    name, both = scene.follow_a_layer_with(branch), [scene.inputs(1), scene.inputs(1)]
    hook = scene.model.get_submodule(name).register_forward_pre_hook(
        lambda _, given: sums.append(float(given[0].sum()))
    )
    for inputs in both:
        scene.model(*inputs)
    hook.remove()
    threshold[0] = sum(sums) / 2
    scene.export(both[0])
    return name, both[1]


def frozen_size(scene: Scene) -> tuple[str, Inputs]:
    name = scene.follow_a_layer_with(lambda x: x.reshape(len(x), -1).tanh().reshape(len(x), *x.shape[1:]))
    scene.export(scene.inputs(1))
    return name, scene.inputs(2)


def weights_differ(scene: Scene) -> tuple[str, Inputs]:
    name = scene.pick(nn.Conv2d, nn.Linear)
    scene.export(scene.inputs(1))
    weights = scene.model.get_submodule(name).weight
    weights += 0.2 * weights.std() * torch.randn_like(weights)
    return name, scene.inputs(1)

"""Puts a module, and PyTorch's settings, back as they were."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from .._errors import InputError


def belongings(module: Any) -> Iterator[Any]:
    """Every container, module, tensor and generator that it holds, registered or not."""
    seen: dict[int, Any] = {}
    waiting = [module]
    while waiting:
        thing = waiting.pop()
        if id(thing) in seen:
            continue
        seen[id(thing)] = thing
        if isinstance(thing, torch.nn.Module):
            waiting.append(vars(thing))
            if isinstance(thing, torch.jit.ScriptModule):
                waiting += [*thing.children(), *thing.parameters(recurse=False), *thing.buffers(recurse=False)]
        elif isinstance(thing, dict):
            waiting += thing.values()
        elif isinstance(thing, list | tuple | set | deque):
            waiting += thing
        elif not isinstance(thing, torch.Tensor | torch.Generator):
            continue
        yield thing


class Snapshot:
    """`forward` may write to buffers and weights, rebind attributes, or add to lists; `train` may do as much."""

    def __init__(self, module: Any) -> None:
        things = list(belongings(module))
        tensors = [each for each in things if isinstance(each, torch.Tensor)]
        if any(torch.nn.parameter.is_lazy(each) or each.is_meta for each in tensors):
            raise InputError(f"{type(module).__name__} has weights without values; load them, or run it once")
        self.parts = {each: each.training for each in things if hasattr(each, "training") and callable(each)}
        self.contents = [
            (each, each.copy())
            for each in things
            if type(each).__module__ in ("builtins", "collections") and hasattr(each, "clear")
        ]
        self.generators = [(each, each.get_state()) for each in things if isinstance(each, torch.Generator)]
        self.tensors = [
            (
                each,
                each.data,
                each.detach().to("cpu", copy=True),
                each.requires_grad,
                each.grad if each.is_leaf else None,
            )
            for each in tensors
            if each.layout == torch.strided
        ]

    def restore(self) -> None:
        for container, content in self.contents:
            container.clear()
            (container.update if isinstance(container, dict | set) else container.extend)(content)
        for part, training in self.parts.items():
            part.training = training
        for generator, state in self.generators:
            generator.set_state(state)
        for tensor, data, values, requires_grad, gradient in self.tensors:
            if tensor.data_ptr() != data.data_ptr() or tensor.shape != data.shape:
                tensor.data = data
            if not torch.equal(data.cpu(), values):
                with torch.inference_mode(data.is_inference()):
                    data.copy_(values)
            if tensor.is_leaf and (tensor.requires_grad != requires_grad or tensor.grad is not gradient):
                tensor.requires_grad_(requires_grad).grad = gradient


def default_generators() -> list[Any]:
    """Without waking a GPU that nobody has used."""
    return [torch.default_generator, *(torch.cuda.default_generators if torch.cuda.is_initialized() else ())]


def seed_all(seed: int) -> None:
    for generator in default_generators():
        generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


@contextmanager
def keeping_random_states() -> Iterator[None]:
    with ExitStack() as later:
        for generator in default_generators():
            later.callback(generator.set_state, generator.get_state())
        later.callback(random.setstate, random.getstate())
        later.callback(np.random.set_state, np.random.get_state())
        yield


@contextmanager
def setting(owners: Sequence[Any], name: str, value: Any) -> Iterator[None]:
    with ExitStack() as later:
        for owner in owners:
            if (former := getattr(owner, name)) != value:
                later.callback(setattr, owner, name, former)
                setattr(owner, name, value)
        yield


@contextmanager
def full_precision() -> Iterator[None]:
    """By default PyTorch convolves in TF32 on a GPU, which would drown a small fault."""
    backends = torch.backends
    with ExitStack() as later:
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                later.enter_context(torch.autocast(device, enabled=False))
        try:
            later.enter_context(setting([backends.cudnn], "allow_tf32", False))
            if (former := torch.get_float32_matmul_precision()) != "highest":
                later.callback(torch.set_float32_matmul_precision, former)
                torch.set_float32_matmul_precision("highest")
        except (RuntimeError, AttributeError):  # Once the newer settings are used, the older ones cannot be read.
            owners = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
            later.enter_context(setting(owners, "fp32_precision", "ieee"))
        yield

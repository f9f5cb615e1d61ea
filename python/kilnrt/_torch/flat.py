"""A module as the exporters like it: tensors in, tensors out, each with a name."""

from __future__ import annotations

import dataclasses
import inspect
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from .._errors import InputError

Axes = dict[str, dict[int, str]]
NamePath = tuple[str, ...]


@contextmanager
def evaluating(module: Any) -> Iterator[None]:
    """Sets the flags themselves: `train` may be overridden to do more, and could not put back a mixture."""
    modes = {part: part.training for part in module.modules() if hasattr(part, "training")}
    try:
        for part in modes:
            part.training = False
        with torch.no_grad():
            yield
    finally:
        for part, training in modes.items():
            part.training = training


def tensors_in(value: Any, path: NamePath = ()) -> Iterator[tuple[NamePath, Any]]:
    """Each with the keys, fields and places that lead to it."""
    parts: Any = ()
    if isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, Mapping):
        parts = value.items()
    elif isinstance(value, tuple | list):
        parts = zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    elif dataclasses.is_dataclass(value):
        parts = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    for key, part in parts:
        yield from tensors_in(part, (*path, str(key)))


def unique(names: Sequence[str], taken: Sequence[str] = ()) -> list[str]:
    result: list[str] = []
    for name in names:
        while name in result or name in taken:
            name += "_"
        result.append(name)
    return result


def chosen(given: Sequence[str] | None, found: list[str], option: str) -> list[str]:
    if given is None:
        return found
    names = [given] if isinstance(given, str) else list(given)
    if len(set(names)) != len(names) or len(names) != len(found):
        raise InputError(f"{option} needs {len(found)} different names, in place of {', '.join(found)}")
    return names


def parameter_names(forward: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(forward).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return (names + [f"input_{i}" if count > 1 else "input" for i in range(len(names), count)])[:count]


class Flat(torch.nn.Module):
    """Arguments that are not tensors keep their example's value."""

    def __init__(self, module: Any, example_inputs: Any) -> None:
        super().__init__()
        self.module = module
        self.training = False
        if isinstance(example_inputs, Mapping):
            positional, keywords = [], dict(example_inputs)
        else:
            positional = list(example_inputs) if isinstance(example_inputs, tuple) else [example_inputs]
            keywords = {}
        self.by_place = len(positional)
        arguments = {**dict(zip(parameter_names(module.forward, len(positional)), positional, strict=True)), **keywords}
        found, self.structure = pytree.tree_flatten_with_path(arguments)
        self.places = [i for i, (_, leaf) in enumerate(found) if isinstance(leaf, torch.Tensor | np.ndarray)]
        self.fixed = [None if i in self.places else leaf for i, (_, leaf) in enumerate(found)]
        self.examples = tuple(torch.as_tensor(found[i][1]).detach() for i in self.places)
        self.input_names = unique(["_".join(re.findall(r"\w+", pytree.keystr(found[i][0]))) for i in self.places])
        self.output_names: list[str] = []

    def train(self, mode: bool = True) -> Flat:
        return self

    def examples_gpu(self) -> str | None:
        return next((str(tensor.device) for tensor in self.examples if tensor.is_cuda), None)

    def fresh_examples(self) -> tuple[Any, ...]:
        """A module may write to its inputs, and exporters merge two that are one tensor."""
        return tuple(tensor.clone() for tensor in self.examples)

    def call(self, tensors: Sequence[Any]) -> Any:
        leaves = list(self.fixed)
        for place, tensor in zip(self.places, tensors, strict=True):
            leaves[place] = tensor
        arguments = list(pytree.tree_unflatten(leaves, self.structure).items())
        return self.module(*(value for _, value in arguments[: self.by_place]), **dict(arguments[self.by_place :]))

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        return tuple(tensor for _, tensor in tensors_in(self.call(tensors)))

    def name_ports(self, input_names: Sequence[str] | None, output_names: Sequence[str] | None) -> None:
        try:
            paths = [path for path, _ in tensors_in(self.call(self.fresh_examples()))]
        except Exception as error:
            raise InputError(
                f"{type(self.module).__name__} fails on the example inputs: {error}; give a tensor, a tuple of its "
                "arguments or a dict of its keyword arguments"
            ) from error
        if not paths:
            raise InputError(f"{type(self.module).__name__} returns no tensor")
        self.input_names = chosen(input_names, self.input_names, "input_names")
        found = ["_".join(path if path and not path[0].isdigit() else ("output", *path)) for path in paths]
        self.output_names = unique(chosen(output_names, unique(found), "output_names"), self.input_names)

    def open_axes(self, given: Mapping[Any, Any]) -> Axes:
        """A bare {axis: name} is for every input that has the first one's size along that axis."""
        shapes = {name: tensor.shape for name, tensor in zip(self.input_names, self.examples, strict=True)}
        bare = all(isinstance(key, int) for key in given)
        sizes: dict[str, int] = {}
        axes: Axes = {}
        for name, named in (dict.fromkeys(shapes, given) if bare else given).items():
            if name in self.output_names:
                continue  # These follow from the inputs.
            if name not in shapes:
                raise InputError(f'dynamic_axes names "{name}", but the inputs are {", ".join(shapes)}')
            if not isinstance(named, Mapping):
                raise InputError(f'dynamic_axes must name the axes of "{name}", as in {{0: "batch"}}')
            shape = shapes[name]
            for axis, dim in named.items():
                if -len(shape) <= axis < len(shape) and sizes.setdefault(dim, shape[axis]) == shape[axis]:
                    axes.setdefault(name, {})[axis % len(shape)] = dim
                elif not bare:
                    why = f'"{dim}" is {sizes[dim]} elsewhere' if dim in sizes else "there is no such axis"
                    raise InputError(f'dynamic_axes opens axis {axis} of "{name}", which is {list(shape)}, but {why}')
        return axes

    def widen_examples(self, axes: Axes) -> None:
        """Exporters take an axis of size 1 for one that broadcasts, and drop it from their formulas."""
        wide = list(self.examples)
        for i, name in enumerate(self.input_names):
            for axis in axes.get(name, {}):
                wide[i] = torch.cat([wide[i]] * 2, axis) if wide[i].shape[axis] == 1 else wide[i]
        if all(map(operator.is_, wide, self.examples)):
            return
        self.examples = tuple(wide)
        try:
            self.call(self.fresh_examples())
        except Exception as error:
            advice = "give examples that are longer than 1 along each open axis"
            raise InputError(
                f"{type(self.module).__name__} fails once an open axis grows: {error}; {advice}"
            ) from error

"""A module and a file, side by side on one set of inputs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .._arrays import on_host
from .._errors import InputError
from .._ports import describe
from .alignment import MARGIN, Alignment, step_bounds
from .onnx_file import Feeds, OnnxFile
from .recording import Run
from .sketches import Pool, gap, gaps
from .subject import Subject

LEAST_TOLERANCE = 1e-4


def pair_inputs(subject: Subject, file: OnnxFile) -> list[int]:
    """The example for each of the file's inputs: by name, or else in the order of `forward`'s parameters."""
    names, examples = subject.flat.input_names, subject.flat.examples
    if all(port.name in names for port in file.inputs):
        return [names.index(port.name) for port in file.inputs]
    order = list(range(len(names)))
    if not isinstance(subject.module, torch.jit.ScriptModule):
        parameters = list(inspect.signature(subject.module.forward).parameters)
        if set(names) <= set(parameters):
            order.sort(key=lambda index: parameters.index(names[index]))

    def fits(port: Any, example: Any) -> bool:
        floating = port.dtype.kind not in "biu"
        return example.is_floating_point() == floating and (port.shape is None or example.ndim == len(port.shape))

    left = iter(order)  # An exporter drops the inputs that are not used.
    pairs = [next((index for index in left if fits(port, examples[index])), -1) for port in file.inputs]
    if -1 in pairs:
        given = ", ".join(
            f'"{name}" {each.dtype}{list(each.shape)}' for name, each in zip(names, examples, strict=True)
        )
        raise InputError(
            f"{file.path} takes {', '.join(map(str, file.inputs))}, but the examples are {given}; give the file of "
            "this module, and input_names to say which example is which"
        )
    return pairs


class Comparison:
    """Everything is worked out when it is first asked for, since most comparisons end at the outputs."""

    def __init__(self, subject: Subject, file: OnnxFile, inputs: Sequence[Any], run: Run | None = None) -> None:
        self.subject, self.file, self.inputs = subject, file, inputs
        self.run = run or subject.run(inputs)
        self.examples = [inputs[index] for index in pair_inputs(subject, file)]
        self.refusal = ""

    def with_inputs(self, inputs: Sequence[Any]) -> Comparison:
        return Comparison(self.subject, self.file, inputs)

    @functools.cached_property
    def feeds(self) -> Feeds:
        arrays = (on_host(each.cpu().contiguous()) for each in self.examples)
        return {port.name: each.astype(port.dtype) for port, each in zip(self.file.inputs, arrays, strict=True)}

    @functools.cached_property
    def theirs(self) -> dict[int, Any]:
        """The file's outputs, by the module's that they stand for. Empty if the file refuses the inputs."""
        try:
            outputs = self.file.engine.run(self.feeds)
        except InputError as error:
            self.refusal = str(error).splitlines()[0].removeprefix(f"{self.file.path}: ")
            return {}
        ours, names = self.run.outputs, self.subject.flat.output_names
        if set(outputs) <= set(names) and len(names) == len(ours):
            return {names.index(name): array for name, array in outputs.items()}
        if len(outputs) == len(ours):
            return dict(enumerate(outputs.values()))
        pairs = [(gap(our, array), index, array) for array in outputs.values() for index, our in enumerate(ours)]
        nearest: dict[int, Any] = {}
        for _, index, array in sorted(pairs, key=lambda pair: pair[0]):
            if index not in nearest and not any(array is taken for taken in nearest.values()):
                nearest[index] = array
        return nearest

    def errors(self, run: Run) -> dict[int, float]:
        if len(run.outputs) != len(self.run.outputs) or not self.theirs:
            return dict.fromkeys(range(max(len(run.outputs), 1)), np.inf)
        return {index: gap(run.outputs[index], array) for index, array in self.theirs.items()}

    @functools.cached_property
    def error(self) -> float:
        return max(self.errors(self.run).values())

    @functools.cached_property
    def shaken(self) -> Run:
        return self.subject.run(self.inputs, sketching=True, shake=True)

    @functools.cached_property
    def tolerances(self) -> list[float]:
        """They follow from how much this very module magnifies rounding, on these very inputs."""
        moved = gaps(self.run.outputs, self.shaken.outputs)
        return [max(LEAST_TOLERANCE, min(MARGIN * each, 0.5) if each < np.inf else 0) for each in moved]

    def wrong(self, run: Run) -> list[int]:
        errors = self.errors(run).items()
        return [i for i, error in errors if error > LEAST_TOLERANCE and (error > 2 or error > self.tolerances[i])]

    @functools.cached_property
    def agrees(self) -> bool:
        return not self.wrong(self.run)

    @functools.cached_property
    def pool(self) -> Pool:
        return self.file.pool(self.feeds)

    @functools.cached_property
    def sketched(self) -> Run:
        return self.subject.run(self.inputs, sketching=True)

    def align(self, same_shapes: bool) -> Alignment:
        bounds = step_bounds(self.sketched, self.shaken)
        return Alignment(self.sketched, self.wrong(self.run), self.pool, bounds, same_shapes)

    @functools.cached_property
    def alignment(self) -> Alignment:
        return self.align(same_shapes=False)

    def outcome(self) -> str:
        if not self.theirs:
            return f"the file fails ({self.refusal})"
        for index, array in self.theirs.items():
            if array.shape != tuple(self.run.outputs[index].shape):
                shapes = f"{describe(array.dtype, array.shape)} for PyTorch's {list(self.run.outputs[index].shape)}"
                return f"the file gives {shapes}"
        return f"the outputs differ by {self.error:.2g}"

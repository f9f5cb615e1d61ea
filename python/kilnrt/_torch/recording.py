"""Watches one call of a module: every operator, what it read, and the submodule that called it."""

from __future__ import annotations

import random
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.modules import module as hooks
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from .blame import Line
from .sketches import Sketch
from .state import default_generators
from .traces import READS

LIBRARIES = (str(Path(torch.__file__).parent) + "/", str(Path(__file__).parent) + "/")
# Those whose results another order of summation would change.
SUMS = ("conv", "mm", "norm", "attention", "softmax", "mean", "sum", "var", "avg_pool", "upsample", "rnn", "lstm")
TESTS = ("__bool__", "__contains__", "equal", "allclose", "is_nonzero")


@dataclass(eq=False)
class Step:
    """One result of one operator. An input has the operator "input", and a tensor that was there before, "held"."""

    index: int
    op: str
    modules: tuple[str, ...]  # The calls under way, outermost first.
    inputs: list[Step]
    from_data: bool  # It depends on the elements of the module's inputs.
    shape: tuple[int, ...]
    is_view: bool = False
    arguments: list[Any] = field(default_factory=list)  # With None for those from data.
    value: Any = None  # Only if it is not from data.
    sketch: Sketch | None = None  # Only if it is.
    line: Line = ("", 0)

    @property
    def module(self) -> str:
        return self.modules[-1]


@dataclass(frozen=True)
class Event:
    """Something that Python did, before the step `index`."""

    index: int
    what: str
    module: str
    line: Line = ("", 0)
    value: Any = None  # What a read gave.


@dataclass
class Run:
    steps: list[Step] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)  # Calls of modules and of PyTorch's functions.
    reads: list[Event] = field(default_factory=list)  # Elements that came from the inputs became Python's values.
    draws: list[Event] = field(default_factory=list)  # Of random numbers.
    outputs: list[Any] = field(default_factory=list)
    ends: list[list[Step]] = field(default_factory=list)  # What made each output.
    leaks: bool = False  # A random number was drawn in Python, or handed to it.
    failure: Event | None = None


@dataclass(frozen=True)
class Meddling:
    """Ways to make a run go differently, so as to see what matters."""

    shake: bool = False  # Adds noise of the size of rounding.
    tilt: Literal["low", "high"] | None = None  # Makes each uniform or yes-or-no draw an extreme one.
    flip: int | None = None  # This read gives the opposite answer.


def users_line() -> Line:
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(LIBRARIES):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def dense_tensors(values: Any) -> list[Any]:
    tensors = (each for each in pytree.tree_leaves(values) if isinstance(each, torch.Tensor))
    return [each for each in tensors if each.layout == torch.strided and not each.is_nested and not each.is_meta]


def python_random_state() -> Any:
    state: Any = np.random.get_state()
    return random.getstate(), state[1].tobytes(), state[2]


def tilt_draw(op: str, arguments: Sequence[Any], result: Any, high: bool) -> None:
    if op in ("rand", "rand_like"):
        result.fill_(1 - torch.finfo(result.dtype).eps if high else 0)
    elif op == "uniform":
        least = arguments[1] if len(arguments) > 1 else 0
        greatest = arguments[2] if len(arguments) > 2 else 1
        result.fill_(greatest - (greatest - least) * torch.finfo(result.dtype).eps if high else least)
    elif op == "bernoulli":
        chance = torch.as_tensor(
            arguments[1] if len(arguments) > 1 else 0.5 if result is arguments[0] else arguments[0]
        )
        result.copy_(chance > 0 if high else chance >= 1)


class Recorder(TorchDispatchMode):
    """Follows data by storage, so that views and writes in place are seen for what they are."""

    def __init__(self, names: dict[int, str], sketching: bool, meddling: Meddling) -> None:
        super().__init__()
        self.run, self.names, self.sketching, self.meddling = Run(), names, sketching, meddling
        self.modules = [""]
        self.writers: dict[Any, list[Step]] = {}
        self.views: dict[Any, Step] = {}
        self.noise = torch.Generator().manual_seed(0)
        self.python_state = python_random_state()
        self.busy = False

    @contextmanager
    def watching(self, inputs: Sequence[Any]) -> Iterator[None]:
        """The hooks are global ones, so the module gets none, and parts that it has not registered are seen too."""
        for tensor in inputs:
            self.writers[StorageWeakRef(tensor.untyped_storage())] = [self.add("input", tensor, [], True)]
        thread = threading.get_ident()

        def turn(part: Any, entering: bool) -> None:
            if threading.get_ident() != thread:
                return
            self.notice_python_draws()
            self.run.events.append(self.event(f"{'enter' if entering else 'leave'} {type(part).__name__}"))
            if entering:
                self.modules.append(self.names.get(id(part), self.modules[-1]))
            else:
                self.modules.pop()

        with (
            hooks.register_module_forward_pre_hook(lambda part, _: turn(part, True)),
            hooks.register_module_forward_hook(lambda part, *_: turn(part, False)),
            Calls(self),
            self,
        ):
            yield

    def event(self, what: str, value: Any = None) -> Event:
        return Event(len(self.run.steps), what, self.modules[-1], users_line(), value)

    def notice_python_draws(self) -> None:
        if (state := python_random_state()) != self.python_state:
            self.python_state, self.run.leaks = state, True
            self.run.draws.append(Event(len(self.run.steps), "Python's or NumPy's generator", self.modules[-1]))

    def add(self, op: str, tensor: Any, inputs: list[Step], from_data: bool) -> Step:
        step = Step(len(self.run.steps), op, tuple(self.modules), inputs, from_data, tuple(tensor.shape))
        if not from_data:
            step.value = tensor
        elif self.sketching:
            step.sketch, step.line = Sketch.of(tensor), users_line()
        self.run.steps.append(step)
        return step

    @staticmethod
    def place(tensor: Any) -> tuple[Any, ...]:
        return StorageWeakRef(tensor.untyped_storage()), tensor.storage_offset(), tensor.shape, tensor.stride()

    def makers(self, tensor: Any) -> list[Step]:
        place = self.place(tensor)
        if place[0] not in self.writers:
            self.views[place] = self.add("held", tensor, [], False)
            self.writers[place[0]] = [self.views[place]]
        view, writers = self.views.get(place), self.writers[place[0]]
        if view is None and writers[-1].op == "held":  # Weights may share a storage.
            view = self.views[place] = self.add("held", tensor, [], False)
        return [view] if view and view.index >= writers[-1].index else writers

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        former, self.busy = self.busy, True
        try:
            return self.follow(function, arguments, keywords or {})
        finally:
            self.busy = former

    def follow(self, function: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
        op = function.__name__.split(".")[0].strip("_")
        operands = dense_tensors((arguments, keywords))
        makers = {id(each): self.makers(each) for each in operands}
        result = self.draw(function, op, arguments, keywords)
        # These read only a shape and a type.
        inputs = (
            [] if op.endswith("_like") or op.startswith("new_") else [step for each in makers.values() for step in each]
        )
        from_data = any(step.from_data for step in inputs)
        kept = [None if any(step.from_data for step in makers.get(id(each), ())) else each for each in arguments]
        storages = [StorageWeakRef(each.untyped_storage()) for each in operands]
        writes = (
            getattr(getattr(function, "_schema", None), "is_mutable", False)
            and torch.Tag.inplace_view not in function.tags
        )
        for tensor in dense_tensors(result):
            place = self.place(tensor)
            is_view = place[0] in storages and not writes
            if self.meddling.shake and from_data and tensor.is_floating_point() and any(word in op for word in SUMS):
                size = max(torch.finfo(tensor.dtype).eps / 2, 1e-6)
                noise = torch.randn(tensor.shape, generator=self.noise, device="cpu").mul_(size).add_(1)
                tensor.copy_(tensor * noise.to(tensor.device))
            step = self.add(op, tensor, inputs, from_data)
            step.is_view, step.arguments = is_view, kept
            if is_view:
                self.views[place] = step
            elif place[0] in storages and tensor.nbytes < tensor.untyped_storage().nbytes():
                self.writers[place[0]] = [*self.writers[place[0]], step]
            else:
                self.writers[place[0]] = [step]
        return result

    def draw(self, function: Any, op: str, arguments: Any, keywords: dict[str, Any]) -> Any:
        """Many operators, attention among them, may draw random numbers but seldom do."""
        if torch.Tag.nondeterministic_seeded not in getattr(function, "tags", ()):
            return function(*arguments, **keywords)
        generators = [keywords["generator"]] if keywords.get("generator") else default_generators()
        before = [each.get_state() for each in generators]
        result = function(*arguments, **keywords)
        if not all(torch.equal(each.get_state(), state) for each, state in zip(generators, before, strict=True)):
            self.run.draws.append(self.event(op))
            if self.meddling.tilt:
                tilt_draw(op, arguments, result, self.meddling.tilt == "high")
        return result


class Calls(torch.overrides.TorchFunctionMode):
    """PyTorch's functions as the module's own code calls them, which does not vary with sizes or strides."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        recorder, run, name = self.recorder, self.recorder.run, getattr(function, "__name__", "")
        if recorder.busy:
            return function(*arguments, **(keywords or {}))
        run.events.append(recorder.event(name))
        result = function(*arguments, **(keywords or {}))
        if name not in READS and name not in TESTS:
            return result
        if not any(step.from_data for each in dense_tensors(arguments) for step in recorder.makers(each)):
            run.leaks |= bool(run.draws)
            return result
        if recorder.meddling.flip == len(run.reads):
            result = not result
        run.reads.append(recorder.event(name, result.tobytes() if isinstance(result, np.ndarray) else result))
        return result

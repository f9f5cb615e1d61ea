"""Engines, and the two short ways to get one."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack, cast

from . import _native
from ._call import Call
from ._context import Context
from ._cuda import gpu_named
from ._export import ExportOptions, exported, is_module, split_options
from ._keras import KerasModel, is_keras, traced
from ._network import Network
from ._options import BuildOptions, EngineOptions, FilePath, Listener, ModelOptions, logger, only, words_of
from ._plan import Plan
from ._ports import INPUT, OUTPUT, Port, Ports
from ._sources import Bytes, Model

if TYPE_CHECKING:
    from ._export import Module

MOST_IDLE_CONTEXTS = 16


class Engine:
    """A plan loaded on a device. Immutable, and shared by threads."""

    def __init__(self, plan: Plan, **options: Unpack[EngineOptions]) -> None:
        if not isinstance(plan, Plan):
            raise TypeError(f"an engine is made of a Plan, not of {type(plan).__name__}; see kilnrt.load")
        self._plan = plan
        self._native = _native.Engine.create(plan._handle(), words_of(options, EngineOptions), Listener(options))
        self._ports = Ports(self._native)
        self._gpu = gpu_named(self.device)
        self._lock = threading.Lock()
        self._idle: list[tuple[int | None, Context]] = []  # Each with its stream; the one used last is last.
        self._captured: list[Context] = []

    def __repr__(self) -> str:
        return f"<kilnrt.Engine on {self.device}: {self._ports.listed(INPUT)} to {self._ports.listed(OUTPUT)}>"

    @property
    def plan(self) -> Plan:
        return self._plan

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"."""
        return self._native.device()

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._ports.sides[INPUT]

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._ports.sides[OUTPUT]

    def save(self, path: FilePath) -> None:
        """Writes the plan. A file that exists stays as it was unless this succeeds."""
        self._plan.save(path)

    def run(
        self, *inputs: Any, out: Any = None, stream: Any = None, shapes: Mapping[Any, Sequence[int]] | None = None
    ) -> dict[str, Any]:
        """Gives the outputs by name, in the model's order. Any number of threads may call it at once.

        The inputs are one dict by name, or else come in order. Arrays in host memory give NumPy arrays. Arrays on the
        GPU give arrays on the GPU, from a run that is queued on `stream`, or else on their framework's current one.
        `out` holds arrays to write outputs into, and `shapes` those of inputs that are raw pointers.
        """
        call = Call(self._ports, self._gpu, inputs[0] if len(inputs) == 1 else inputs, out, stream, shapes or {})
        context = self._borrow(call.stream)
        try:
            return call.run_in(context)
        finally:
            self._give_back(call.stream, context)

    def _borrow(self, stream: int | None) -> Context:
        """A context keeps to one stream, since its runs follow each other."""
        with self._lock:
            for index in reversed(range(len(self._idle))):
                if self._idle[index][0] == stream:
                    return self._idle.pop(index)[1]
        return Context(self)

    def _give_back(self, stream: int | None, context: Context) -> None:
        context._unbind_all()
        with self._lock:
            if context._traffic and context._traffic.captured:
                self._captured.append(context)
                return
            self._idle.append((stream, context))
            surplus = self._idle[:-MOST_IDLE_CONTEXTS]
            del self._idle[:-MOST_IDLE_CONTEXTS]
        del surplus  # Outside the lock, as a context waits for its last run.


class FileOptions(BuildOptions, EngineOptions, total=False):
    pass


class Options(FileOptions, ExportOptions, total=False):
    pass


def build(
    model: Model | Network | Module | KerasModel, example_inputs: Any = None, **options: Unpack[Options]
) -> Engine:
    """Builds and loads a model (a path, bytes or a protobuf message), a `Network`, a PyTorch module or a Keras model.

    A module needs `example_inputs`: a tensor, a tuple of its arguments, or a dict of its keyword arguments. A Keras
    model, or its `.keras` or `.h5` file, needs them only if it declares no inputs.
    """
    if is_keras(model):
        words_of(options, FileOptions)
        with traced(model, example_inputs, options) as (graph, graph_options):
            return build(graph, **graph_options)
    exporting, rest = split_options(model, example_inputs, options, FileOptions)
    if is_module(model):
        with exported(model, example_inputs, exporting) as export:
            for warning in export.warnings:
                logger.warning("%s", warning)
            if export.device and rest.get("device") is None:
                rest["device"] = export.device
            return build(export.path, **rest)
    if isinstance(model, Network):
        plan = model.build(**only(rest, BuildOptions))
    else:
        network = Network.load(cast(Model, model), **only(rest, ModelOptions))
        plan = network.build(
            **{key: rest[key] for key in rest if key not in ("shapes", "outputs", "constants", "weights", "find_nan")}
        )
    return Engine(plan, **only(rest, EngineOptions))


def load(plan: FilePath | Bytes, **options: Unpack[EngineOptions]) -> Engine:
    """Loads a plan from a file or from bytes."""
    return Engine(Plan.load(plan) if isinstance(plan, str | os.PathLike) else Plan.from_bytes(plan), **options)

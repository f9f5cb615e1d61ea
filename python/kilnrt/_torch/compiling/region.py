"""A piece that Kiln runs. Its engines are built on the first call, which brings the weights and the sizes."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.fx.node import Node, map_arg

from ..._engine import build
from ..._errors import InputError
from ..._options import logger
from .engines import Engines, Tensors
from .launcher import Launcher
from .model import Port, write_model
from .settings import Settings
from .sizes import Layout, evaluated, formula_of, symbols_in
from .writer import example_of

NO_LIMIT = 2**31 - 1
# A build also tunes for the greatest size. A bound beyond this comes from some kernel's limits, not from the user.
GREATEST_TUNED = 1024


class RefusedError(Exception):
    """The build has found what no rule foresaw."""


@dataclass
class Sources:
    """What a region reads, in the order of its arguments."""

    inputs: list[Node]
    weights: list[Node]
    numbers: list[Node]  # Python's floats, which arrive as new tensors on every call.
    literals: Mapping[Node, torch.Tensor]


class Region(torch.nn.Module):
    def __init__(
        self,
        title: str,
        device: str,
        nodes: list[Node],
        sources: Sources,
        outputs: list[Node],
        shape_env: Any,
        settings: Settings,
    ) -> None:
        super().__init__()
        self.title, self.device, self.nodes, self.sources, self.outputs = title, device, nodes, sources, outputs
        self.shape_env, self.settings = shape_env, settings
        read = {source for node in nodes for source in node.all_input_nodes}
        self.symbols = sorted(symbols_in([example_of(node) for node in (*nodes, *read)]), key=str)
        self.engines = Engines(title, len(sources.weights), settings.frozen)
        self.refusal = ""

    def forward(self, sizes: tuple[int, ...], inputs: Tensors, weights: Tensors, numbers: Tensors) -> Tensors:
        if not self.refusal:
            try:
                launch, passed = self.engines.find(weights, numbers, lambda fixed: self.launcher(sizes, fixed))
            except RefusedError as error:
                if not self.settings.fallback:
                    raise InputError(f"{self.title}: {error}") from None
                self.refusal = str(error)
                logger.warning("%s stays in PyTorch: %s", self.title, error)
            else:
                return launch(sizes, [*inputs, *passed])
        return self.in_pytorch(sizes, [*inputs, *weights, *numbers])

    def launcher(self, sizes: tuple[int, ...], fixed: Mapping[int, torch.Tensor]) -> Callable[..., Tensors]:
        """`fixed` has those of the weights and numbers that are to be constants."""
        values = dict(zip(self.symbols, sizes, strict=True))

        def port(node: Node) -> Port:
            layout = Layout.of(example_of(node))
            return Port(node, layout, layout.at(values).order())

        held = [*self.sources.weights, *self.sources.numbers]
        inputs = [port(node) for node in (*self.sources.inputs, *(x for i, x in enumerate(held) if i not in fixed))]
        outputs = [port(node) for node in self.outputs]
        constants = {**self.sources.literals, **{held[i]: tensor for i, tensor in fixed.items()}}
        start = time.perf_counter()
        with tempfile.TemporaryDirectory(prefix="kilnrt-") as folder:
            model = write_model(self.nodes, inputs, outputs, constants, Path(folder) / "piece.onnx")
            dims = {name: self.range_of(formula, values) for name, formula in model.dims.items()}
            try:
                engine = build(model.path, device=self.device, dims=dims, **self.settings.build)
            except InputError as error:
                raise RefusedError(f"Kiln cannot build it: {str(error).removeprefix(f'{model.path}: ')}") from None
        logger.info("%s: built an engine for %s in %.1f s", self.title, self.device, time.perf_counter() - start)
        return Launcher(engine, self.symbols, inputs, outputs, model.carried)

    def range_of(self, formula: Any, values: Mapping[Any, int]) -> tuple[int, int, int]:
        bounds, usual = self.shape_env.bound_sympy(formula), evaluated(formula, values)
        least = int(bounds.lower) if bounds.lower > 0 else 0
        greatest = int(bounds.upper) if bounds.upper <= GREATEST_TUNED else NO_LIMIT
        return min(least, usual), usual, max(greatest, usual)

    def in_pytorch(self, sizes: tuple[int, ...], tensors: Sequence[torch.Tensor]) -> Tensors:
        sources, values = self.sources, dict(zip(self.symbols, sizes, strict=True))
        given = zip((*sources.inputs, *sources.weights, *sources.numbers), tensors, strict=True)
        known = {**sources.literals, **dict(given)}

        def value_of(node: Node) -> Any:
            return known[node] if node in known else evaluated(formula_of(example_of(node)), values)

        for node in self.nodes:
            known[node] = node.target(*map_arg(node.args, value_of), **map_arg(node.kwargs, value_of))
        return [known[node] for node in self.outputs]

"""From one of Dynamo's graphs to a function that runs it.

AOTAutograd first spells out autocast, and takes mutation and aliasing of inputs out of the graph; it puts them back
around each call. What is left is a pure graph of ATen's operators.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.fx import Graph, GraphModule
from torch.fx.node import Node

from ..._errors import InputError
from ..._options import logger
from ..._report import Finding
from .account import Piece, finding_of, graph_break_of, recording
from .pieces import PYTORCH, Partition, Run, decompositions, symbol_sources
from .region import Region, Sources
from .settings import Settings
from .sizes import evaluated, formula_of, symbols_in
from .writer import example_of

NEEDS_GRADIENTS = "its results need gradients; for inference, call it under torch.no_grad() or torch.inference_mode()"


def weights_among(graph: Graph) -> list[Node]:
    """Parameters and buffers that the graph leaves alone. A wrong guess costs time only, as each one is watched."""
    placeholders = graph.find_nodes(op="placeholder")
    facts = torch._guards.TracingContext.get().fw_metadata
    first = len(placeholders) - len(facts.input_info)  # Tokens, which order side effects, come before the inputs.
    if first < 0 or any(not isinstance(index, int) for index in facts.static_input_indices):
        return []
    written = {index for index, info in enumerate(facts.input_info) if info.mutates_data or info.mutates_metadata}
    found = [placeholders[first + index] for index in facts.static_input_indices if index not in written]
    return [node for node in found if isinstance(example_of(node), torch.Tensor) and not symbols_in(example_of(node))]


def is_python_float(node: Node) -> bool:
    example = example_of(node)
    return isinstance(example, torch.Tensor) and (example.ndim, example.dtype, example.is_cpu) == (
        0,
        torch.double,
        True,
    )


class Rewriter:
    """Makes the graph that PyTorch runs, with one call for each of Kiln's pieces."""

    def __init__(self, module: GraphModule, number: int, settings: Settings) -> None:
        self.module, self.number, self.settings = module, number, settings
        self.shape_env = torch._guards.TracingContext.get().fake_mode.shape_env
        # A size of a tensor cannot be negative, so such a number cannot be handed to an engine.
        self.symbols = {
            symbol: source
            for symbol, source in symbol_sources(module.graph).items()
            if self.shape_env.bound_sympy(symbol).lower >= 0 and not self.shape_env.is_unbacked_symint(symbol)
        }
        self.weights = set(weights_among(module.graph))
        self.numbers = set(filter(is_python_float, module.graph.find_nodes(op="placeholder"))) - self.weights
        self.partition = Partition(module.graph, self.weights | self.numbers, self.symbols)
        self.graph = Graph()
        self.copies = {node: self.graph.node_copy(node) for node in module.graph.find_nodes(op="placeholder")}
        self.pieces: list[tuple[Piece, Region | None]] = []

    def rewrite(self) -> GraphModule:
        partition, (end,) = self.partition, self.module.graph.find_nodes(op="output")
        reads = [set(partition.closure(nodes)[1]) for nodes in (*(run.nodes for run in partition.runs), [end])]
        for index, run in enumerate(partition.runs):
            count = sum(node.target is not operator.getitem for node in run.nodes)
            if run.place == PYTORCH:
                self.copy(run.nodes)
                reasons = (finding_of(node, partition.reasons[node]) for node in run.nodes if node in partition.reasons)
                self.pieces.append((Piece("pytorch", self.number, count, tuple(reasons)), None))
            elif outputs := partition.in_order(set(run.nodes) & set().union(*reads[index + 1 :])):
                self.pieces.append((Piece("kiln", self.number, count), self.call_region(run, outputs)))
        self.copy([end])
        return GraphModule(self.module, self.graph)

    def copy(self, nodes: list[Node]) -> None:
        shared, read = self.partition.closure(nodes)
        for node in self.partition.in_order({*shared, *read, *nodes} - self.copies.keys()):
            self.copies[node] = self.graph.node_copy(node, self.copy_of)

    def copy_of(self, node: Node) -> Any:
        """A size is worked out from the inputs', since the tensor that it was read from may lie inside an engine."""
        if node not in self.copies:
            formula, symbols = formula_of(example_of(node)), sorted(symbols_in(example_of(node)), key=str)

            @functools.lru_cache
            def size(*values: int) -> Any:
                return evaluated(formula, dict(zip(symbols, values, strict=True)))

            self.copies[node] = self.graph.call_function(size, self.sizes(symbols)) if symbols else formula
        return self.copies[node]

    def sizes(self, symbols: Sequence[Any]) -> tuple[Node, ...]:
        return tuple(
            self.copies[node] if axis is None else self.graph.call_method("size", (self.copies[node], axis))
            for node, axis in map(self.symbols.__getitem__, symbols)
        )

    def call_region(self, run: Run, outputs: list[Node]) -> Region:
        shared, read = self.partition.closure(run.nodes)
        literals = {node: operator.attrgetter(node.target)(self.module) for node in read if node.op == "get_attr"}
        held = {*self.weights, *self.numbers, *literals, *run.nodes}
        sources = Sources(
            [node for node in read if node not in held],
            [node for node in read if node in self.weights],
            [node for node in read if node in self.numbers],
            literals,
        )
        name, title = f"kiln_{len(self.pieces)}", f"graph {self.number}, piece {len(self.pieces) + 1}"
        nodes = self.partition.in_order([*shared, *run.nodes])
        region = Region(title, run.place, nodes, sources, outputs, self.shape_env, self.settings)
        self.module.add_submodule(name, region)
        given = (tuple(map(self.copies.get, each)) for each in (sources.inputs, sources.weights, sources.numbers))
        call = self.graph.call_module(name, (self.sizes(region.symbols), *given))
        for index, node in enumerate(outputs):
            self.copies[node] = self.graph.call_function(operator.getitem, (call, index))
        return region


def needs_gradients(module: GraphModule) -> bool:
    (end,) = module.graph.find_nodes(op="output")
    results = (node.meta.get("example_value") for node in end.all_input_nodes)
    return torch.is_grad_enabled() and any(getattr(result, "grad_fn", None) is not None for result in results)


class CompiledGraph:
    def __init__(self, module: GraphModule, example_inputs: Sequence[Any], settings: Settings) -> None:
        self.settings, self.graph_break = settings, graph_break_of(module)
        self.number: int = torch._guards.CompileContext.current_compile_id().frame_id
        self.pieces: list[tuple[Piece, Region | None]] = []
        if needs_gradients(module):
            self.leave_to_pytorch(module)
            self.function: Callable[..., Any] = module.forward
        else:
            self.function = aot_autograd(
                inference_compiler=self.for_inference,
                fw_compiler=self.for_training,
                bw_compiler=lambda backward, _: make_boxed_func(backward.forward),
                decompositions=decompositions(),
                keep_inference_input_mutations=False,
            )(module, example_inputs)
        for piece in self.account():
            logger.info("%s", piece)
            if piece.reasons and not settings.fallback:
                raise InputError(f'{piece.reasons[0]}; without options={{"fallback": False}} it stays in PyTorch')

    def leave_to_pytorch(self, module: GraphModule) -> None:
        count = sum(node.op.startswith("call") for node in module.graph.nodes)
        self.pieces = [(Piece("pytorch", self.number, count, (Finding("", "", NEEDS_GRADIENTS),)), None)]
        if self.settings.fallback:
            logger.warning("graph %d stays in PyTorch: %s", self.number, NEEDS_GRADIENTS)

    def for_training(self, module: GraphModule, example_inputs: Any) -> Any:
        self.leave_to_pytorch(module)
        return make_boxed_func(module.forward)

    def for_inference(self, module: GraphModule, example_inputs: Any) -> Any:
        rewriter = Rewriter(module, self.number, self.settings)
        rewritten, self.pieces = rewriter.rewrite(), rewriter.pieces
        return make_boxed_func(rewritten.forward)

    def account(self) -> list[Piece]:
        pieces = [
            replace(piece, runs_in="pytorch", reasons=(Finding("", "", region.refusal),))
            if region and region.refusal
            else piece
            for piece, region in self.pieces
        ]
        return [*pieces[:-1], *(replace(last, graph_break=self.graph_break) for last in pieces[-1:])]

    def run(self, *inputs: Any) -> Any:
        results = self.function(*inputs)
        if explanation := recording.get():
            explanation.pieces += self.account()
        return results

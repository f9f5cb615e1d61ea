"""Cuts a graph into as few pieces as possible, each for Kiln or for PyTorch."""

from __future__ import annotations

import heapq
import itertools
import operator
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.node import Node
from torch.utils import _pytree as pytree

from . import elementwise, layers, movement  # noqa: F401 (they register the rules)
from .sizes import formula_of, symbols_in
from .writer import TYPES, UnsupportedError, Writer, described, example_of, is_number, require, rule_for

PYTORCH = "pytorch"
# Parts of these have rules. Whatever is not listed stays whole, which is how PyTorch runs it best.
DECOMPOSED = (
    *("_native_batch_norm_legit", "_native_batch_norm_legit_functional", "native_batch_norm", "cudnn_batch_norm"),
    *("_batch_norm_no_update", "_fused_rms_norm", "_weight_norm_interface", "linalg_vector_norm", "logsumexp", "std"),
    *("stack", "roll", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle", "index_copy", "eye", "linspace"),
    *("addcmul", "addcdiv", "lerp", "glu", "celu", "threshold", "hardshrink", "log_sigmoid_forward", "nan_to_num"),
    *("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d", "_upsample_nearest_exact2d"),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"),
)


def decompositions() -> dict[Any, Any]:
    known = [getattr(torch.ops.aten, name) for name in DECOMPOSED if hasattr(torch.ops.aten, name)]
    return dict(torch._decomp.get_decompositions(known))


@dataclass
class Run:
    """Nodes that run in one place: PYTORCH, or the name of an engine's device."""

    place: str
    nodes: list[Node]


def tensors_of(node: Node) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(example_of(node)) if isinstance(leaf, torch.Tensor)]


def is_view(node: Node) -> bool:
    return bool(node.target.is_view) or node.target is torch.ops.aten._unsafe_view.default


def expect_plain(tensor: torch.Tensor) -> None:
    require(tensor.dtype in TYPES, f"Kiln has no type {str(tensor.dtype).removeprefix('torch.')}")
    require(tensor.device.type in ("cpu", "cuda"), f"Kiln does not run on {tensor.device}")
    plain = tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_neg()
    require(plain, "it works on a sparse, nested or lazily negated tensor")


class Partition:
    """Views, sizes and what follows from weights alone have no place: each piece that uses them gets its own copy.

    So a view that leaves an engine is made by PyTorch of its base, and shares memory as it would without Kiln.
    """

    def __init__(self, graph: Any, weights: Collection[Node], symbols: Collection[Any]) -> None:
        self.symbols = set(symbols)
        self.position = {node: position for position, node in enumerate(graph.nodes)}
        self.constant = set(weights)
        self.places: dict[Node, str] = {}
        self.reasons: dict[Node, str] = {}
        for node in graph.nodes:
            if node.op == "get_attr":
                self.constant.add(node)
            elif node.op not in ("placeholder", "output") and not self.is_formula(node):
                self.place(node)
        needs = self.dependencies()
        starts = sorted(set(self.places.values()))
        self.runs: list[Run] = min((self.schedule(needs, start) for start in starts), key=len, default=[])

    def is_formula(self, node: Node) -> bool:
        return is_number(node) and symbols_in(example_of(node)) <= self.symbols and self.is_from_sizes(node)

    @staticmethod
    def is_from_sizes(node: Node) -> bool:
        return torch.Tag.data_dependent_output not in getattr(node.target, "tags", ())

    def operands(self, node: Node) -> list[Node]:
        return [source for source in node.all_input_nodes if not self.is_formula(source)]

    def place(self, node: Node) -> None:
        operands = self.operands(node)
        constant = all(source in self.constant for source in operands)
        if node.target is operator.getitem:
            if operands[0] in self.places:
                self.places[node] = self.places[operands[0]]
        else:
            try:
                device = self.device_for(node, operands, constant)
            except UnsupportedError as error:
                self.places[node], self.reasons[node] = PYTORCH, str(error)
            else:
                if not constant and not is_view(node):
                    self.places[node] = device
        if constant and node not in self.places:
            self.constant.add(node)

    def device_for(self, node: Node, operands: list[Node], constant: bool) -> str:
        """Tries the node's rule on a graph that is thrown away."""
        require(not is_random(node), "it draws from PyTorch's random numbers")
        require(self.is_from_sizes(node), "it turns an element into a Python number")
        known = symbols_in([example_of(each) for each in (node, *node.all_input_nodes)]) <= self.symbols
        require(rule_for(node.target), "Kiln has no such operator")
        require(known and not any(map(is_number, operands)), "a size or a number that it uses depends on data")
        require(tensors_of(node), "it gives no tensor")
        for each in (node, *operands):
            for tensor in tensors_of(each):
                expect_plain(tensor)
        device = tensors_of(node)[0].device
        for source in () if constant else operands:
            example = example_of(source)
            number = example.ndim == 0 and example.device.type == "cpu"
            require(example.device == device or number or source in self.constant, "it moves data between devices")
        Writer().translate(node, {source: described(source.name, example_of(source)) for source in operands})
        return str(device)

    def closure(self, roots: Iterable[Node]) -> tuple[list[Node], list[Node]]:
        """The nodes without a place that the roots need, and the inputs and placed nodes that all those read."""
        shared, read, waiting = set(), set(), list(roots)
        while waiting:
            for source in self.operands(waiting.pop()):
                if source in self.places or source.op in ("placeholder", "get_attr"):
                    read.add(source)
                elif source not in shared:
                    shared.add(source)
                    waiting.append(source)
        return self.in_order(shared), self.in_order(read)

    def in_order(self, nodes: Iterable[Node]) -> list[Node]:
        return sorted(nodes, key=self.position.__getitem__)

    def dependencies(self) -> dict[Node, set[Node]]:
        needs = {node: {each for each in self.closure([node])[1] if each in self.places} for node in self.places}
        # Operators that Kiln does not know may draw numbers, print or keep state, so they keep their order.
        ordered = [node for node in self.reasons if is_random(node) or getattr(node.target, "namespace", "") != "aten"]
        for earlier, later in itertools.pairwise(ordered):
            needs[later].add(earlier)
        return needs

    def schedule(self, needs: dict[Node, set[Node]], place: str) -> list[Run]:
        """Stays in a place while anything can run there. With two places, no order from that start has fewer cuts."""
        users: dict[Node, list[Node]] = {node: [] for node in needs}
        ready: dict[str, list[tuple[int, Node]]] = {each: [] for each in self.places.values()}
        missing = {node: len(sources) for node, sources in needs.items()}
        for node, sources in needs.items():
            for source in sources:
                users[source].append(node)
            if not sources:
                ready[self.places[node]].append((self.position[node], node))
        runs = []
        while any(ready.values()):
            if not ready[place]:
                place = min((each for each in ready if ready[each]), key=lambda each: ready[each][0])
            runs.append(run := Run(place, []))
            while ready[place]:
                run.nodes.append(node := heapq.heappop(ready[place])[1])
                for user in users[node]:
                    missing[user] -= 1
                    if missing[user] == 0:
                        heapq.heappush(ready[self.places[user]], (self.position[user], user))
        return runs


def is_random(node: Node) -> bool:
    seeded = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return seeded and rule_for(node.target) is None  # Attention has the tag for its dropout, which its rule refuses.


def symbol_sources(graph: Any) -> dict[Any, tuple[Node, int | None]]:
    """For each open size, the input that gives it: as a number, or else along an axis."""
    sources: dict[Any, tuple[Node, int | None]] = {}
    for node in graph.find_nodes(op="placeholder"):
        example = example_of(node)
        plain = isinstance(example, torch.Tensor) and not example.is_nested
        for axis, size in enumerate(example.shape) if plain else [(None, example)]:
            if isinstance(size, torch.SymInt) and getattr(symbol := formula_of(size), "is_Symbol", False):
                sources.setdefault(symbol, (node, axis))
    return sources

"""A case is a model, the inputs of several runs, and how to build it."""

import contextlib
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import helper

from .moves import MOVES, play
from .net import F32, F64, Net, onnx_type
from .sizes import Unfit, is_fixed, is_measured


def read_by(node):
    """The names that a node and its bodies use."""
    names = set(node.input)
    for attribute in node.attribute:
        if attribute.HasField("g"):
            names.update(*map(read_by, attribute.g.node))
    return names


def widen_sums(graph, tensors):
    """Puts each FP32 sum of a graph and its bodies between casts to FP64 and back."""
    for position, node in reversed(list(enumerate(graph.node))):
        for attribute in node.attribute:
            if attribute.HasField("g"):
                widen_sums(attribute.g, tensors)
        x, y = next(iter(node.input), None), node.output[0]
        if node.op_type in ("ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2") and tensors[y].dtype == F32:
            node.input[0], node.output[0] = f"{y}_terms", f"{y}_wide"
            graph.node.insert(position + 1, helper.make_node("Cast", [f"{y}_wide"], [y], to=onnx_type(F32)))
            graph.node.insert(position, helper.make_node("Cast", [x], [f"{y}_terms"], to=onnx_type(F64)))


@dataclass(frozen=True)
class Case:
    opset: int
    nodes: list
    weights: dict
    tensors: dict
    outputs: list
    feeds: list
    options: dict
    reload: bool  # Whether the plan is saved and loaded before it runs.

    def pruned(self):
        """Without what the outputs do not need. A tensor that is fed is not computed."""
        needed, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output) - self.feeds[0].keys():
                nodes.append(node)
                needed |= read_by(node)
        feeds = [{name: value for name, value in feed.items() if name in needed} for feed in self.feeds]
        weights = {name: value for name, value in self.weights.items() if name in needed}
        return replace(self, nodes=nodes[::-1], weights=weights, feeds=feeds)

    def dimensions(self):
        """The names of the inputs' open sizes."""
        sizes = [size for name in self.feeds[0] for size in self.tensors[name].shape if not is_fixed(size)]
        return {size: f"d{number}" for number, size in enumerate(dict.fromkeys(sizes))}

    def model(self):
        dimensions = self.dimensions()
        inputs = [
            helper.make_tensor_value_info(x.name, onnx_type(x.dtype), [dimensions.get(size, size) for size in x.shape])
            for x in map(self.tensors.get, self.feeds[0])
        ]
        outputs = [helper.make_tensor_value_info(y, onnx_type(self.tensors[y].dtype), None) for y in self.outputs]
        graph = helper.make_graph(self.nodes, "case", inputs, outputs, list(self.weights.values()))
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=11)

    def model_for_onnx_runtime(self):
        """It keeps one running total, so where the terms are alike its error grows with their count, not its root."""
        model = self.model()
        widen_sums(model.graph, self.tensors)
        return model

    def flags(self):
        """The options of `kiln build`."""
        flags = [(name, str(value)) for name, value in self.options.items() if name != "dim"]
        for size, name in self.dimensions().items():
            if self.options.get("dim") or is_measured(size) or 0 in size.runs:
                low, usual, high = sorted(size.runs)
                flags.append(("dim", f"{name}={0 if is_measured(size) else low}:{usual}:{high}"))
        return flags

    def save(self, stem):
        onnx.save(self.model(), f"{stem}.onnx")
        for run, feed in enumerate(self.feeds):
            np.savez(f"{stem}.{run}.npz", **feed)


def options_for(net, device):
    options = {"device": device, "effort": net.choice((0, 0, 0, 0, 0, 0, 0, 1)), "dim": net.chance(0.4)}
    if device == "cpu":
        return options | {"threads": net.choice((1, 1, 2, 3))}
    precision = net.choice(("fp32", "fp32", "tf32", "fp16", "fp16", "bf16"))
    return options | {"precision": precision, "kernels": net.choice(("all", "generated"))}


def generate(seed, device):
    """The model and its inputs follow from the seed alone."""
    net = Net(seed, MOVES)
    while not net.nodes:
        with contextlib.suppress(Unfit):
            rank = net.choice((1, 2, 2, 3, 3, 4, 4, 4))
            net.input([net.any_size(0.5 if axis in (1, rank - 1) else 0.1) for axis in range(rank)])
            play(net, net.choice((2, 3, 5, 8, 12)))
    made = {name for node in net.nodes for name in node.output}
    used = set().union(*map(read_by, net.nodes))
    inner_share = net.choice((0, 0, 0.05, 0.3))
    outputs = [x.name for x in net.pool if x.name in made and (x.name not in used or net.chance(inner_share))]
    outputs = net.shuffled(outputs) or [net.nodes[-1].output[0]]
    options, reload = options_for(net, device), net.chance(0.5)
    return Case(net.opset, net.nodes, net.weights, net.tensors, outputs, net.feeds, options, reload).pruned()

"""Faults planted behind one tensor of an ONNX model. Each function gives the name of the node to blame."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper


class Splice:
    """Nodes that go between a tensor and its readers. `x` is its value, and `largest` its largest magnitude."""

    def __init__(self, model: Any, tensor: str) -> None:
        self.graph, self.tensor, self.x = model.graph, tensor, f"{tensor}/before"
        self.place = next(place for place, node in enumerate(self.graph.node) if tensor in node.output)
        maker = self.graph.node[self.place]
        maker.output[list(maker.output).index(tensor)] = self.x
        self.largest = self.add("ReduceMax", self.add("Abs", self.x))

    def add(self, op: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        """Names the node as its output. A number stands for a constant."""
        self.place += 1
        name = f"planted/{op}_{self.place}"
        names = [each if isinstance(each, str) else f"{name}/{place}" for place, each in enumerate(inputs)]
        for value, constant in zip(inputs, names, strict=True):
            if not isinstance(value, str):
                array = np.array(value, bool if isinstance(value, bool) else np.float32)
                self.graph.initializer.append(numpy_helper.from_array(array, constant))
        self.graph.node.insert(self.place, helper.make_node(op, names, [output or name], name, **attributes))
        return name

    def finish(self, op: str, *inputs: Any) -> str:
        return self.add(op, *inputs, output=self.tensor)

    def gate_by_exp(self, slope: float, offset: float) -> str:
        share = self.add("Div", self.add("Abs", self.x), self.largest)
        exp = self.add("Exp", self.add("Add", self.add("Mul", share, slope), offset))
        self.finish("Mul", self.x, self.add("Div", exp, self.add("ReduceMax", exp)))
        return exp


def fp16_overflow(splice: Splice) -> str:
    return splice.gate_by_exp(0.5, 11.5)


def fp16_underflow(splice: Splice) -> str:
    return splice.gate_by_exp(0.5, -19)


def ill_conditioned(splice: Splice) -> str:
    offset = splice.add("Mul", splice.largest, 1e6)
    return splice.finish("Sub", splice.add("Add", splice.x, offset), offset)


def training_mode(splice: Splice) -> str:
    return splice.finish("Dropout", splice.x, 0.1, True)


def tie(splice: Splice, last: bool = False) -> str:
    """A further output, "choice", for which a runtime may take the first or the `last` of two equal values."""
    splice.finish("Identity", splice.x)
    twice = splice.add("Concat", splice.x, splice.x, axis=-1)
    splice.graph.output.append(ValueInfoProto(name="choice"))
    return splice.add("ArgMax", twice, output="choice", axis=-1, select_last_index=int(last))

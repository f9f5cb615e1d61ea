"""One piece of a graph as an ONNX file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.fx.node import Node

from ..._errors import MachineError
from .movement import inverse
from .sizes import Layout
from .weights import bytes_of
from .writer import OPSET, TYPES, Value, Writer, described, example_of

try:
    import onnx
except ImportError as missing:
    raise MachineError("Kiln's back end for torch.compile needs onnx; run `pip install onnx`") from missing

ALIGNMENT = 64


@dataclass
class Port:
    """An engine's ports are dense and in rows, so they have PyTorch's axes in the order in which those lie."""

    node: Node
    layout: Layout
    order: list[int]


@dataclass
class Model:
    path: Path
    dims: dict[str, Any]  # The formula of each open dimension.
    carried: list[Any]  # Symbols that no input's shape gives. Each is the first size of one more input, which is empty.


def literal_tensor(value: Value, numbers: list[Any]) -> Any:
    wide = torch.tensor(numbers, dtype=torch.float64 if float in map(type, numbers) else torch.int64, device="cpu")
    data = bytes_of(wide.to(value.dtype)).tobytes()
    return onnx.TensorProto(name=value.name, data_type=TYPES[value.dtype], dims=value.shape, raw_data=data)


def write_constants(constants: Mapping[Node, torch.Tensor], path: Path) -> list[Any]:
    """One at a time and outside the model, which could not hold more than 2 GB."""
    tensors = []
    with path.open("wb") as file:
        for node, constant in constants.items():
            tensor = onnx.TensorProto(name=node.name, data_type=TYPES[constant.dtype], dims=constant.shape)
            tensors.append(tensor)
            if constant.numel() > 0:
                file.write(bytes(-file.tell() % ALIGNMENT))
                place = {"location": path.name, "offset": file.tell(), "length": file.write(bytes_of(constant))}
                tensor.data_location = onnx.TensorProto.EXTERNAL
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=str(value))
    return tensors


def write_model(
    nodes: Sequence[Node],
    inputs: Sequence[Port],
    outputs: Sequence[Port],
    constants: Mapping[Node, torch.Tensor],
    path: Path,
) -> Model:
    w = Writer()
    names: dict[Any, str] = {}
    declared = []

    def declare(name: str, dtype: torch.dtype, shape: Sequence[Any]) -> Value:
        for size in shape:
            if not isinstance(size, int):
                names.setdefault(size, str(size) if size.is_Symbol else f"size{len(names)}")
        sizes = [names.get(size, size) for size in shape]
        declared.append(onnx.helper.make_tensor_value_info(name, TYPES[dtype], sizes))
        return Value(name, dtype, tuple(shape))

    def size_along(x: Value, axis: int) -> Value:
        return w.op("Gather", w.op("Shape", x, gives=torch.int64), w.cast(axis, torch.int64))

    values: dict[Node, Any] = {node: described(node.name, example_of(node)) for node in constants}
    for port in inputs:
        x = declare(port.node.name, port.layout.dtype, [port.layout.shape[axis] for axis in port.order])
        values[port.node] = w.transpose(x, inverse(port.order))
        for axis, size in enumerate(x.shape):
            if size in names and size not in w.sizes:
                w.sizes[size] = size_along(x, axis)
    for node in nodes:
        values[node] = w.translate(node, values)
    for port in outputs:
        w.nodes.append(("Identity", [w.transpose(values[port.node], port.order).name], [port.node.name], "", {}))

    body, w.nodes, w.scope = w.nodes, [], "sizes"
    for symbol in w.open_symbols:
        carrier = declare(f"size:{symbol}", torch.uint8, [symbol, 0])
        w.nodes.append(("Identity", [size_along(carrier, 0).name], [str(symbol)], "", {}))

    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(*fields, **attributes) for *fields, attributes in w.nodes + body],
        path.stem,
        declared,
        [onnx.helper.make_tensor_value_info(port.node.name, TYPES[port.layout.dtype], None) for port in outputs],
        [*write_constants(constants, path.with_suffix(".data")), *(literal_tensor(*each) for each in w.literals)],
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", OPSET)])
    path.write_bytes(model.SerializeToString())
    return Model(path, {name: formula for formula, name in names.items()}, w.open_symbols)

"""An exported file: its nodes and constants, and the tensors that it computes."""

from __future__ import annotations

import bisect
import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import onnx

from .._arrays import Array
from .._engine import Engine, build
from .._errors import InputError
from .._network import Network
from .sketches import Pool, Sketch, as_tensor

Feeds = dict[str, Array]
READ_ONLY_SHAPES = ("Shape", "Size")
REACH = 6  # The most nodes that an exporter puts between an operator's input and its weights.


def reads(node: Any) -> list[str]:
    """With what its branches and bodies capture."""
    inner = (name for attribute in node.attribute for each in attribute.g.node for name in reads(each))
    return [name for name in (*node.input, *inner) if name]


def attribute(node: Any, name: str, default: Any = None) -> Any:
    return next((onnx.helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


def named(node: Any) -> dict[str, str]:
    """As a finding has it."""
    return {"node": node.name or node.output[0], "op": node.op_type, "tensor": node.output[0]} if node else {}


class OnnxFile:
    """It runs in FP32 on the CPU, whatever device and precision the last stage is to try."""

    def __init__(self, path: Path, constants: Mapping[str, Any] | None) -> None:
        self.path = path
        self.options: dict[str, Any] = {"constants": constants}
        network = Network.load(path, **self.options)
        self.inputs, self.outputs = network.inputs, network.outputs

    def build(self, **options: Any) -> Engine:
        return build(self.path, device="cpu", effort=0, timing_cache="", **self.options, **options)

    @functools.cached_property
    def engine(self) -> Engine:
        return self.build()

    @functools.cached_property
    def model(self) -> Any:
        try:
            return onnx.load(self.path, format="protobuf", load_external_data=False)
        except Exception as error:
            raise InputError(f"{self.path} is not an ONNX file; give the one that PyTorch exported") from error

    @functools.cached_property
    def nodes(self) -> list[Any]:
        return list(self.model.graph.node)

    @functools.cached_property
    def makers(self) -> dict[str, Any]:
        return {name: node for node in self.nodes for name in node.output if name}

    @functools.cached_property
    def users(self) -> dict[str, list[Any]]:
        users = defaultdict(list)
        for node in self.nodes:
            for name in reads(node) if node.op_type not in READ_ONLY_SHAPES else ():
                users[name].append(node)
        return users

    @functools.cached_property
    def from_data(self) -> dict[str, None]:
        """The tensors that depend on the inputs' elements, in order."""
        found = dict.fromkeys(port.name for port in self.inputs)
        for node in self.nodes:
            if node.op_type not in READ_ONLY_SHAPES and any(name in found for name in reads(node)):
                found |= dict.fromkeys(filter(None, node.output))
        return found

    @functools.cached_property
    def stored(self) -> dict[str, Any]:
        values = {node.output[0]: attribute(node, "value") for node in self.nodes if node.op_type == "Constant"}
        weights = {each.name: each for each in self.model.graph.initializer}
        return {name: each for name, each in (values | weights).items() if each is not None}

    def constant(self, name: str) -> Any:
        return as_tensor(onnx.numpy_helper.to_array(self.stored[name], str(self.path.parent)))

    def constants_behind(self, names: Iterable[str]) -> list[str]:
        """The stored tensors that these are, or are made of alone."""
        waiting, seen = list(names), {}
        while waiting:
            name = waiting.pop()
            if name not in seen and name not in self.from_data:
                seen[name] = name in self.stored
                if (maker := self.makers.get(name)) and maker.op_type not in READ_ONLY_SHAPES:
                    waiting += reads(maker)
        return [name for name, stored in seen.items() if stored]

    def after(self, names: Iterable[str], reach: int = REACH) -> list[Any]:
        """The nodes that follow these tensors closely, the nearest first."""
        found: dict[str, Any] = {}
        for _ in range(reach):
            fresh = {node.output[0]: node for name in names for node in self.users[name] if node.output[0] not in found}
            found |= fresh
            names = [name for node in fresh.values() for name in node.output]
        return list(found.values())

    def pool(self, feeds: Feeds) -> Pool:
        """Every tensor that comes from the inputs, as far as the file gets with inputs of these shapes."""
        outputs = {port.name for port in self.outputs}
        names = [
            name
            for name in self.from_data
            if name in self.makers and (self.users[name] or name in outputs) and not self.is_container(name)
        ]
        shapes = {name: array.shape for name, array in feeds.items()}

        def fails(count: int) -> bool:
            try:
                Network.load(self.path, outputs=names[:count], shapes=shapes, **self.options)
            except InputError:
                return True
            return False

        if fails(len(names)):
            names = names[: bisect.bisect_left(range(1, len(names)), True, key=fails)]
        try:
            tensors = self.build(outputs=names, shapes=shapes).run(feeds) if names else {}
        except InputError:  # It is the values, such as an index, that it cannot take.
            tensors = {}
        return Pool({name: Sketch.of(array) for name, array in (feeds | tensors).items()})

    def is_container(self, name: str) -> bool:
        makes = self.makers[name].op_type in (
            "Optional",
            "SplitToSequence",
            "SequenceConstruct",
            "SequenceInsert",
            "SequenceErase",
        )
        return makes or any(
            "Sequence" in node.op_type
            and node.op_type != "SplitToSequence"
            and node.op_type != "SequenceConstruct"
            and node.input[0] == name
            for node in self.users[name]
        )

    @property
    def is_trace(self) -> bool:
        """Only the dynamo exporter leaves notes on its nodes, and it refuses to guess at a branch."""
        return not any(node.op_type == "If" and reads(node)[0] in self.from_data for node in self.nodes) and not any(
            entry.key.startswith("pkg.torch") for node in self.nodes for entry in node.metadata_props
        )

"""A part of a model, loaded in the framework that it came from. Its inputs are named input_0, input_1 and so on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .._dtypes import NAMES


class Declared(NamedTuple):
    """What the framework can tell of an output without running."""

    dtype: str | None  # None if it is no tensor that Kiln has a type for.
    shape: Sequence[int | None] | None


class Piece(Protocol):
    outputs: list[Declared]

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[Any]:
        """None for an output without a type."""


class OnnxPiece:
    def __init__(self, model: bytes, outputs: Sequence[str]) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # A failure is an exception too.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Kiln's threads need the cores next.
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        known = {each.name: each for each in self._session.get_outputs()}
        self.outputs = [self._declared(known[name]) for name in outputs]
        self._names = [name for name, each in zip(outputs, self.outputs, strict=True) if each.dtype]

    @staticmethod
    def _declared(output: Any) -> Declared:
        element = output.type.removeprefix("tensor(").removesuffix(")")
        dtype = {"float": "float32", "double": "float64"}.get(element, element)
        shape = [size if isinstance(size, int) else None for size in output.shape]
        return Declared(dtype if dtype in NAMES else None, shape or None)  # It spells an unknown rank as none.

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[Any]:
        results = iter(self._session.run(self._names, {f"input_{i}": each for i, each in enumerate(inputs)}))
        return [next(results) if each.dtype else None for each in self.outputs]


class TensorFlowPiece:
    def __init__(self, model: bytes, outputs: Sequence[str]) -> None:
        import tensorflow as tf

        graph = tf.Graph()
        with graph.as_default():
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(model), name="")
        tensors = [graph.get_tensor_by_name(name) for name in outputs]
        self.outputs = [
            Declared(
                each.dtype.name if each.dtype.name in NAMES else None,
                None if each.shape.rank is None else each.shape.as_list(),
            )
            for each in tensors
        ]
        self._fetches = [tensor for tensor, each in zip(tensors, self.outputs, strict=True) if each.dtype]
        self._session = tf.compat.v1.Session(graph=graph)

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[Any]:
        results = iter(self._session.run(self._fetches, {f"input_{i}:0": each for i, each in enumerate(inputs)}))
        return [np.asarray(next(results)) if each.dtype else None for each in self.outputs]

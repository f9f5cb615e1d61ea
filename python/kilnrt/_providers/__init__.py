"""The frameworks that run what Kiln cannot, each as a plugin. None is imported until a model needs it."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

from .._plugin_calls import Call, register
from .._shape_rules import Rule
from .pieces import OnnxPiece, Piece, TensorFlowPiece
from .shapes import output_specs

PIECES: dict[str, Callable[[bytes, Sequence[str]], Piece]] = {"onnxruntime": OnnxPiece, "tensorflow": TensorFlowPiece}


def installed() -> list[str]:
    def is_there(name: str) -> bool:
        try:
            return importlib.util.find_spec(name) is not None
        except ValueError:  # Something has put a stand-in in its place.
            return False

    return list(filter(is_there, PIECES))


def register_provider(name: str) -> None:
    def piece_of(attributes: dict[str, Any]) -> Piece:
        return PIECES[name](attributes["model"].tobytes(), attributes["outputs"])

    def create(attributes: dict[str, Any]) -> Callable[[Call], None]:
        piece = piece_of(attributes)
        return lambda call: call.give(piece.run(call.inputs()))

    def infer(rule: Rule) -> None:
        rule.set_outputs(output_specs(piece_of(rule.attributes), [each for each in rule.inputs if each]))

    register("kiln", name, 0, infer, create)

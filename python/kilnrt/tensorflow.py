"""Kiln inside TensorFlow. See docs/fallback.md."""

from __future__ import annotations

import inspect
import os
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import tensorflow as tf

from ._engine import Engine, build
from ._errors import InputError
from ._keras import saved_graph
from ._options import BuildOptions

__all__ = ["Function", "convert"]


class Function:
    """Takes and gives what the original did, eagerly or inside a `tf.function`. It has no gradient."""

    def __init__(self, original: Any, engine: Engine, input_names: Sequence[str]) -> None:
        self.engine = engine
        self._original, self._input_names = original, input_names
        positional, named = original.structured_input_signature
        self._specs = [*positional, *(named[name] for name in sorted(named))]
        names = [name for name in original.function_type.parameters if name not in named][: len(positional)]
        names += [f"argument_{place}" for place in range(len(names), len(positional))]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self._signature = inspect.Signature([inspect.Parameter(name, kind) for name in [*names, *sorted(named)]])

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        given = self._signature.bind_partial(*arguments, **keywords).arguments
        tensors = []
        for name, specs in zip(self._signature.parameters, self._specs, strict=True):
            if not any(isinstance(each, tf.TensorSpec) for each in tf.nest.flatten(specs)):
                if given.get(name, specs) != specs:
                    raise InputError(f"it was converted for {name}={specs!r}; convert it again for another value")
            elif name not in given:
                raise TypeError(f"the argument {name} is missing")
            else:
                values = tf.nest.flatten(given[name]) if tf.nest.is_nested(specs) else [given[name]]
                pairs = zip(values, tf.nest.flatten(specs), strict=True)
                tensors += [(value, spec.dtype) for value, spec in pairs if isinstance(spec, tf.TensorSpec)]
        inputs = [tf.convert_to_tensor(value, dtype) for value, dtype in tensors]
        ends = self._original.outputs
        if tf.executing_eagerly():
            results = list(map(tf.convert_to_tensor, self._run(*inputs)))
        else:
            results = tf.numpy_function(self._run, inputs, [end.dtype for end in ends], stateful=False)
            results = [
                tf.ensure_shape(each, end.shape) for each, end in zip(tf.nest.flatten(results), ends, strict=True)
            ]
        return tf.nest.pack_sequence_as(self._original.structured_outputs, results)

    def _run(self, *tensors: Any) -> list[Any]:
        given = dict(zip(self._input_names, tensors, strict=True))
        return list(self.engine.run({port.name: np.asarray(given[port.name]) for port in self.engine.inputs}).values())


def _concrete(model: Any, example_inputs: Any, signature: str) -> Any:
    if isinstance(model, str | os.PathLike):
        model = tf.saved_model.load(os.fspath(model))
    if hasattr(model, "signatures") and example_inputs is None:
        if signature not in model.signatures:
            raise InputError(f'it has no signature "{signature}", but {", ".join(model.signatures) or "none"}')
        return model.signatures[signature], model
    if isinstance(model, tf.types.experimental.ConcreteFunction):
        return model, model
    function = model if hasattr(model, "get_concrete_function") else tf.function(model)
    if example_inputs is None and function.input_signature is None:
        raise InputError(
            "the function has no input_signature; give example_inputs: tensors, or a tf.TensorSpec for each"
        )
    arguments = (
        () if example_inputs is None else example_inputs if isinstance(example_inputs, tuple) else (example_inputs,)
    )
    return function.get_concrete_function(*arguments), model


def convert(
    model: Any, example_inputs: Any = None, *, signature: str = "serving_default", **options: Unpack[BuildOptions]
) -> Function:
    """Builds a `tf.function`, a concrete function, or a SavedModel (or its folder), with its variables as they are.

    What Kiln cannot run stays in TensorFlow. `example_inputs` is the function's argument, or a tuple of them.
    """
    function, _owner = _concrete(model, example_inputs, signature)  # A signature does not keep its variables alive.
    inputs = [f"input_{place}" for place in range(len(function.inputs) - len(function.captured_inputs))]
    outputs = [f"output_{place}" for place in range(len(function.outputs))]
    with saved_graph(function, "function", inputs, outputs, options) as (path, graph_options):
        return Function(function, build(path, **graph_options), inputs)

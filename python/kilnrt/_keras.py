"""The way in from Keras, which is imported only once one of its models or files has been given."""

from __future__ import annotations

import os
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ._errors import InputError
from ._export import is_module


class KerasModel(Protocol):
    """A `keras.Model`."""

    def count_params(self) -> int: ...


def is_keras_file(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            mark = file.read(4)
        if mark != b"PK\x03\x04":
            return mark == b"\x89HDF"
        with zipfile.ZipFile(path) as archive:
            return {"config.json", "metadata.json"} <= set(archive.namelist())
    except (OSError, ValueError, zipfile.BadZipFile):
        return False  # The library says what is wrong with it.


def is_keras(model: object) -> bool:
    """On its PyTorch back end a Keras model is a module, and takes that way instead."""
    if isinstance(model, str | os.PathLike):
        return is_keras_file(Path(os.fsdecode(model)))
    kinds = tuple(getattr(sys.modules.get(name), "Model", ()) for name in ("keras", "tf_keras"))
    return isinstance(model, kinds) and not is_module(model)


def loaded(model: Any) -> Any:
    """The model, on Keras's TensorFlow back end."""
    from_file = isinstance(model, str | os.PathLike)
    said_of = f"{os.fsdecode(model)}: " if from_file else ""
    try:
        import keras
        import tensorflow  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"{said_of}a Keras model needs Keras and TensorFlow ({error}); pip install tensorflow, or export it as a "
            "SavedModel where they are installed"
        ) from error
    if keras.backend.backend() != "tensorflow":
        raise InputError(f"{said_of}Keras runs on {keras.backend.backend()} here; set KERAS_BACKEND=tensorflow")
    try:
        return keras.models.load_model(model, compile=False) if from_file else model
    except Exception as error:
        raise InputError(
            f"{said_of}Keras cannot load it ({error}); if it has custom layers or only weights, load it yourself and "
            "give the model"
        ) from error


def declared_inputs(model: Any, example_inputs: Any) -> tuple[Any, list[tuple[str, Any, Any]]]:
    """What the model is called with, and the name, shape and type of each tensor in that."""
    import tensorflow as tf

    if example_inputs is not None:
        arrays = [np.asarray(value) for value in tf.nest.flatten(example_inputs)]
        names = names_in(example_inputs, [x.name for x in getattr(model, "inputs", None) or ()], "input")
        shapes = [(None, *array.shape[1:]) if array.ndim else () for array in arrays]
        return example_inputs, list(zip(names, shapes, [array.dtype for array in arrays], strict=True))
    if not getattr(model, "inputs", None):
        raise InputError(f"the Keras model {model.name} does not declare its inputs; give example_inputs")
    structure = (
        model.inputs[0]
        if len(model.inputs) == 1 and not isinstance(getattr(model, "input", None), Mapping)
        else model.input
    )
    tensors = tf.nest.flatten(structure)
    names = names_in(structure, [x.name for x in tensors], "input")
    return structure, [(name, x.shape, x.dtype) for name, x in zip(names, tensors, strict=True)]


def names_in(structure: Any, declared: list[str], stem: str) -> list[str]:
    """For its tensors, in the order of `tf.nest.flatten`: a dict's keys, or else the model's names if they serve."""
    import tensorflow as tf

    count = len(tf.nest.flatten(structure))
    names = sorted(structure) if isinstance(structure, Mapping) else [name.partition(":")[0] for name in declared]
    return list(map(str, names)) if len(set(names)) == len(names) == count else [f"{stem}_{i}" for i in range(count)]


def rename(graph: Any, names: Mapping[str, str]) -> None:
    for node in graph.node:
        node.name = names.get(node.name, node.name)
        node.input[:] = [names.get(name, name) for name in node.input]


def save_captures(function: Any, graph: Any, prefix: Path) -> bool:
    """Turns what the function captured into variables of a checkpoint, since a graph holds 2 GB at most."""
    import tensorflow as tf

    variables = {id(variable.handle): variable for variable in function.variables}
    values = {
        inner.op.name: tf.convert_to_tensor(variables.get(id(outer), outer)) for outer, inner in function.graph.captures
    }
    for node in graph.node:
        if node.name in values:
            node.op = "VariableV2"
            node.ClearField("attr")
            node.attr["dtype"].type = values[node.name].dtype.as_datatype_enum
            node.attr["shape"].shape.CopyFrom(values[node.name].shape.as_proto())
    if values:
        tf.raw_ops.SaveV2(
            prefix=str(prefix),
            tensor_names=list(values),
            shape_and_slices=[""] * len(values),
            tensors=list(values.values()),
        )
    return bool(values)


@contextmanager
def traced(model: Any, example_inputs: Any, options: Mapping[str, Any]) -> Iterator[tuple[Path, dict[str, Any]]]:
    """A graph of the model at inference, with the options for it. What Kiln has mapped of it outlives the files."""
    if options.get("weights") is not None:
        raise TypeError("a Keras model holds its weights; load others with its load_weights")
    model = loaded(model)
    import tensorflow as tf

    structure, inputs = declared_inputs(model, example_inputs)

    def infer(*tensors: Any) -> Any:
        return model(tf.nest.pack_sequence_as(structure, tensors), training=False)

    function = tf.function(infer).get_concrete_function(*(tf.TensorSpec(shape, dtype) for _, shape, dtype in inputs))
    outputs = names_in(function.structured_outputs, getattr(model, "output_names", None) or [], "output")
    with saved_graph(function, model.name, [name for name, _, _ in inputs], outputs, options) as saved:
        yield saved


@contextmanager
def saved_graph(
    function: Any, name: str, inputs: list[str], outputs: list[str], options: Mapping[str, Any]
) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Of a concrete function, with these names for its ends."""
    graph = function.graph.as_graph_def()
    ends = [*function.inputs[: len(inputs)], *function.outputs]
    rename(graph, dict(zip([end.op.name for end in ends], inputs + outputs, strict=True)))
    with tempfile.TemporaryDirectory(prefix="kilnrt-") as folder:
        path, prefix = Path(folder) / f"{name}.pb", Path(folder) / "weights"
        weights = prefix if save_captures(function, graph, prefix) else None
        path.write_bytes(graph.SerializeToString())
        yield path, {**options, "outputs": options.get("outputs") or outputs, "weights": weights}

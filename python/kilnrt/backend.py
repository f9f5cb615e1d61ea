"""ONNX's backend interface. What Kiln cannot run is refused: there is no fallback."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from ._check import check
from ._engine import Engine, build
from ._errors import Error, InputError
from ._network import Network

__all__ = ["KilnBackend", "KilnRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


def kiln_device(device: str) -> str:
    if not re.fullmatch(r"CPU(:0)?|CUDA(:\d+)?", device, re.IGNORECASE):
        raise InputError(f'"{device}" is no device; use CPU, CUDA or CUDA:N')
    return device.lower().replace("cpu:0", "cpu")


def fed_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    stored = {tensor.name for tensor in model.graph.initializer}
    stored |= {tensor.values.name for tensor in model.graph.sparse_initializer}
    return [value for value in model.graph.input if value.name not in stored]


def without_rank(model: onnx.ModelProto) -> list[str]:
    tensors = [value for value in fed_inputs(model) if value.type.HasField("tensor_type")]
    return [value.name for value in tensors if not value.type.tensor_type.HasField("shape")]


def by_name(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise InputError(f"{len(values)} inputs were given, but the model has {len(names)}: {', '.join(names)}")
    return dict(zip(names, values, strict=True))


class KilnRep(BackendRep):
    """A prepared model. If it does not give an input's rank, it is built for each shape that the input comes in."""

    def __init__(self, model: onnx.ModelProto, options: dict[str, Any]) -> None:
        self._names = [value.name for value in fed_inputs(model) if value.name not in options.get("constants", {})]
        self._shapeless = [name for name in without_rank(model) if name not in options.get("shapes", {})]
        self._outputs = options.get("outputs") or [value.name for value in model.graph.output]
        self._results = namedtupledict("Outputs", self._outputs)

        @functools.lru_cache(8)
        def engine_for(shapes: tuple[tuple[int, ...], ...]) -> Engine:
            found = dict(zip(shapeless, shapes, strict=True))
            return build(model, **{**options, "fallback": False, "shapes": {**options.get("shapes", {}), **found}})

        shapeless, self._engine_for = self._shapeless, engine_for
        if not shapeless:
            engine_for(())

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The inputs are a dict, a list in the model's order, or one array. The result is indexed by place or name."""
        named = by_name(self._names, inputs)
        engine = self._engine_for(tuple(tuple(np.shape(named.get(name, 0))) for name in self._shapeless))
        results = engine.run(named, **kwargs)
        return self._results(*(results[name] for name in self._outputs))


class KilnBackend(Backend):
    """Further keyword arguments are those of `kilnrt.build`, except that `effort` is 0 by default."""

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            return cls.supports_device(device) and (bool(without_rank(model)) or check(model).ok)
        except InputError:
            return False

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> KilnRep:
        options = {key: value for key, value in kwargs.items() if key not in ("rtol", "atol")}  # Of ONNX's tests.
        return KilnRep(model, {"effort": 0, **options, "device": kiln_device(device)})

    @classmethod
    def run_model(cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """`opset_version` is by default the newest that the installed onnx knows."""
        named = {name: np.asarray(x) for name, x in by_name([name for name in node.input if name], inputs).items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in named.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", declared, results), opset_imports=[opset])
        return cls.run_model(model, named, device, **kwargs)

    @classmethod
    @functools.cache
    def supports_device(cls, device: str) -> bool:
        """Tries a build, since a GPU needs a driver, a card that is new enough, and a compiler."""
        network = Network()
        network.output("y", network.elementwise("neg", network.input("x", np.float32, [1])))
        try:
            network.build(device=kiln_device(device), effort=0, kernels="generated")
        except Error:
            return False
        return True


is_compatible = KilnBackend.is_compatible
prepare = KilnBackend.prepare
run_model = KilnBackend.run_model
run_node = KilnBackend.run_node
supports_device = KilnBackend.supports_device

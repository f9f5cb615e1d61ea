"""Networks: imported from a model, or made layer by layer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _native
from ._arrays import dense, on_host
from ._dtypes import code_of, dtype_named
from ._errors import InputError
from ._options import BuildOptions, Listener, ModelOptions, words_of
from ._plan import Plan
from ._ports import INPUT, OUTPUT, Port, ports_of
from ._samples import Samples
from ._sources import MappedFiles, Model, files_of, read_model

Sizes = Sequence[int]


@dataclass(frozen=True)
class Value:
    """A tensor inside a network that is made layer by layer."""

    _network: Network = field(repr=False)
    _id: int


def type_code(dtype: DTypeLike) -> int:
    return code_of(dtype_named(dtype) if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(dtype))


class Network:
    """A model before its build. `Network()` is empty; a layer fails at once if its operands do not fit."""

    def __init__(self) -> None:
        self._native = _native.Network.empty()
        self._files: MappedFiles | None = None

    @classmethod
    def load(cls, model: Model, **options: Unpack[ModelOptions]) -> Network:
        """Imports a model from a path, from bytes or from an `onnx.ModelProto`."""
        network = cls()
        words, listener = words_of(options, ModelOptions), Listener(options)
        network._native = read_model(model, _native.Network.load, _native.Network.from_bytes, words, listener)
        network._files = MappedFiles(*files_of(model, options.get("weights")))
        return network

    @property
    def inputs(self) -> tuple[Port, ...]:
        return ports_of(self._native, INPUT)

    @property
    def outputs(self) -> tuple[Port, ...]:
        return ports_of(self._native, OUTPUT)

    def build(self, **options: Unpack[BuildOptions]) -> Plan:
        """Gives a plan without loading it, as for another machine."""
        if self._files:
            self._files.expect_unchanged()
        words, listener = words_of(options, BuildOptions), Listener(options)
        if options.get("calibrate") is None:
            return Plan(self._native.build(words, listener), self._files)
        samples = Samples(options["calibrate"], self.inputs, options)
        return Plan(self._native.build_calibrated(len(samples.all), samples.read, words, listener), self._files)

    def set_scope(self, scope: str) -> None:
        """Starts the names of the layers that follow, for messages and profiles."""
        self._native.set_scope(scope)

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> Value:
        """A name in place of a size is an open axis."""
        sizes = [-1 if isinstance(size, str) else size for size in shape]
        names = [size if isinstance(size, str) else "" for size in shape]
        return Value(self, self._native.input(name, type_code(dtype), sizes, names))

    def output(self, name: str, x: Value) -> None:
        self._native.output(name, self._id(x))

    def constant(self, values: ArrayLike) -> Value:
        """Copies the elements, in their own type."""
        array = dense(on_host(values))
        return Value(self, self._native.constant(code_of(array.dtype), array.shape, array.ctypes.data, array.nbytes))

    def elementwise(self, function: str, *operands: Value) -> Value:
        """`function` is "add", "relu", "gelu" or another of docs/api.md. Operands broadcast as in NumPy."""
        return Value(self, self._native.elementwise(function, [self._id(x) for x in operands]))

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        return Value(self, self._native.cast(self._id(x), type_code(dtype)))

    def conv(
        self,
        x: Value,
        weights: Value,
        *,
        stride: Sizes = (),
        dilation: Sizes = (),
        padding: Sizes = (),
        padding_after: Sizes = (),
        groups: int = 1,
    ) -> Value:
        """Over [N, C, ...], with weights [F, C / groups, ...]. Each list has an entry for each spatial axis."""
        window = ((), stride, dilation, padding, padding_after)
        return Value(self, self._native.conv(self._id(x), self._id(weights), window, groups))

    def pool(
        self,
        kind: Literal["max", "mean"],
        x: Value,
        extent: Sizes,
        *,
        stride: Sizes = (),
        dilation: Sizes = (),
        padding: Sizes = (),
        padding_after: Sizes = (),
    ) -> Value:
        """Padding counts in neither kind."""
        return Value(self, self._native.pool(kind, self._id(x), (extent, stride, dilation, padding, padding_after)))

    def matmul(self, a: Value, b: Value) -> Value:
        return Value(self, self._native.matmul(self._id(a), self._id(b)))

    def reduce(
        self, kind: Literal["sum", "mean", "product", "max", "min", "arg_max", "arg_min"], x: Value, axes: Sizes
    ) -> Value:
        """The axes stay, with size 1."""
        return Value(self, self._native.reduce(kind, self._id(x), axes))

    def softmax(self, x: Value, axis: int = -1) -> Value:
        return Value(self, self._native.softmax(self._id(x), axis))

    def norm(self, x: Value, axes: Sizes = (-1,), epsilon: float = 1e-5) -> Value:
        """(x - mean) / sqrt(variance + epsilon) over the axes."""
        return Value(self, self._native.norm(self._id(x), axes, epsilon))

    def reshape(self, x: Value, shape: Sizes) -> Value:
        """A size of 0 keeps that of the same axis of x, and one of -1 takes what is left."""
        return Value(self, self._native.reshape(self._id(x), shape))

    def transpose(self, x: Value, order: Sizes) -> Value:
        return Value(self, self._native.transpose(self._id(x), order))

    def slice(self, x: Value, axis: int, start: int, length: int) -> Value:
        return Value(self, self._native.slice(self._id(x), axis, start, length))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return Value(self, self._native.concat([self._id(x) for x in parts], axis))

    def gather(self, x: Value, indices: Value, axis: int = 0) -> Value:
        """As NumPy's `take`."""
        return Value(self, self._native.gather(self._id(x), self._id(indices), axis))

    def _id(self, x: Any) -> int:
        if not isinstance(x, Value):
            raise TypeError(f"an operand must be a Value, not {type(x).__name__}; make one with `constant`")
        if x._network is not self:
            raise InputError("an operand belongs to another network")
        return x._id

"""What a plugin's shape rule is given, and what it gives."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _plugin_abi as abi
from ._dtypes import NAMES, code_of, dtype_named


@dataclass(frozen=True)
class OpenSize:
    """A size that only a run knows. It takes +, -, * and //, and is valid until the rule returns."""

    formula: int
    rule: Rule = field(compare=False, repr=False)

    def __add__(self, other: Size) -> Size:
        return self.rule.combine(abi.ADD, self, other)

    def __sub__(self, other: Size) -> Size:
        return self.rule.combine(abi.SUB, self, other)

    def __rsub__(self, other: Size) -> Size:
        return self.rule.combine(abi.SUB, other, self)

    def __mul__(self, other: Size) -> Size:
        return self.rule.combine(abi.MUL, self, other)

    def __floordiv__(self, other: Size) -> Size:
        return self.rule.combine(abi.FLOOR_DIV, self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return self.rule.combine(abi.FLOOR_DIV, other, self)

    __radd__, __rmul__ = __add__, __mul__


Size = int | OpenSize


@dataclass(frozen=True)
class FromData:
    """In an output's shape, a size that the plugin decides in each run. Later layers are tuned for `usual`."""

    usual: Size = 1


@dataclass(frozen=True)
class Spec:
    """A tensor's shape and type. An input's `value` is an array if that is constant, or a list if it holds sizes."""

    shape: Sequence[Size | FromData]
    dtype: DTypeLike | None = None  # For an output, None takes that of the first input.
    value: Any = None


@dataclass(frozen=True)
class Launch:
    """The kernel takes pointers to the inputs, the outputs and any scratch, then `sizes` and then `reals`."""

    outputs: Any  # As a shape rule gives them.
    grid: Size | Sequence[Size]
    block: Size | Sequence[Size]
    sizes: Sequence[Size] = ()  # Each is a long long.
    reals: Sequence[float] = ()  # Each is a float.
    shared_bytes: int = 0
    scratch_bytes: Size = 0


def array_at(address: int | None, code: int, shape: Sequence[int]) -> NDArray[Any]:
    dtype = dtype_named(NAMES[code])
    if not address or not all(shape):
        return np.empty(shape, dtype)
    size = int(np.prod(shape, dtype=np.int64)) * dtype.itemsize
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), dtype).reshape(shape)


def attributes_of(node: Any) -> dict[str, Any]:
    def value_of(attribute: Any) -> Any:
        array = array_at(attribute.data, attribute.dtype, attribute.shape[: attribute.rank])
        if attribute.kind in (abi.NUMBERS, abi.TENSOR):
            return array.tolist() if attribute.kind == abi.NUMBERS else array.copy()
        text = array.tobytes().decode(errors="surrogateescape")
        return text if attribute.kind == abi.TEXT else text.split("\0")[:-1]

    return {each.name.decode(errors="replace"): value_of(each) for each in node.attributes[: node.attribute_count]}


class Rule:
    """One call of a shape rule."""

    def __init__(self, pointer: Any) -> None:
        self.pointer = pointer
        self.attributes = attributes_of(self.functions.node.contents)
        self.output_count: int = self.functions.node.contents.output_count
        self.inputs = [self._input(index) for index in range(self.functions.node.contents.input_count)]

    @property
    def functions(self) -> Any:
        if self.pointer is None:
            raise ValueError("an open size is used after its shape rule has returned")
        return self.pointer.contents

    def _size(self, dim: Any) -> Size:
        return OpenSize(dim.formula, self) if dim.formula else dim.number

    def _dim(self, size: Size | FromData) -> Any:
        if isinstance(size, FromData):
            return self.functions.from_data(self.pointer, self._dim(size.usual))
        return abi.Dim(-1, size.formula) if isinstance(size, OpenSize) else abi.Dim(operator.index(size), 0)

    def _dims(self, sizes: Sequence[Size | FromData]) -> Any:
        return (abi.Dim * len(sizes))(*map(self._dim, sizes))

    def _input(self, index: int) -> Spec | None:
        given = self.functions.inputs[index]
        if given.rank < 0:
            return None
        shape: Any = tuple(map(self._size, given.shape[: given.rank]))
        value: Any = None
        if address := self.functions.constant(self.pointer, index):
            value = array_at(address, given.dtype, shape).copy()
        elif sizes := self.functions.sizes(self.pointer, index):
            value = list(map(self._size, sizes[: int(np.prod(shape))]))
        return Spec(shape, dtype_named(NAMES[given.dtype]), value)

    def combine(self, operation: int, left: Size, right: Size) -> Size:
        return self._size(self.functions.combine(self.pointer, operation, self._dim(left), self._dim(right)))

    def set_outputs(self, outputs: Any) -> None:
        """A shape, a Spec, or a list of those. None leaves an output unset."""
        is_one = isinstance(outputs, Spec) or all(
            isinstance(each, int | np.integer | OpenSize | FromData) for each in outputs
        )
        for index, output in enumerate([outputs] if is_one else outputs):
            if output is None:
                continue
            spec = output if isinstance(output, Spec) else Spec(output)
            dtype = next(each.dtype for each in self.inputs if each) if spec.dtype is None else spec.dtype
            given = abi.Type(code_of(np.dtype(dtype)), len(spec.shape), self._dims(spec.shape))
            self.functions.set_output(self.pointer, index, given)

    def set_kernel(self, source: str, entry: str, launch: Launch) -> None:
        def three(sizes: Size | Sequence[Size]) -> Any:
            listed = list(sizes) if isinstance(sizes, Sequence) else [sizes]
            return self._dims(listed + [1] * (3 - len(listed)))

        self.set_outputs(launch.outputs)
        self.functions.set_scratch(self.pointer, self._dim(launch.scratch_bytes))
        reals = (ctypes.c_float * len(launch.reals))(*launch.reals)
        kernel = abi.Kernel(
            ctypes.sizeof(abi.Kernel),
            source.encode(),
            entry.encode(),
            three(launch.grid),
            three(launch.block),
            launch.shared_bytes,
            self._dims(launch.sizes),
            len(launch.sizes),
            reals,
            len(reals),
        )
        self.functions.set_kernel(self.pointer, kernel)

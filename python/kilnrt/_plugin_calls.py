"""Registers Python functions as a plugin, and lends them the engine's memory."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import threading
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import _native
from . import _plugin_abi as abi
from ._cuda import DEFAULT_STREAM
from ._dtypes import DLPACK_TYPES, NAMES
from ._frameworks import CuPy, Torch
from ._options import encoded
from ._shape_rules import Rule, array_at, attributes_of

last_error = threading.local()


class NumPyArrays:
    devices = ("cpu",)

    def within(self, call: Any) -> Any:
        return contextlib.nullcontext()

    def lent(self, tensor: Any, gpu: int, writable: bool) -> Any:
        array = array_at(tensor.data, tensor.dtype, tensor.shape[: tensor.rank])
        array.flags.writeable = writable
        return array

    def taken(self, result: Any) -> Any:
        return np.asarray(result)


def capsule_of(tensor: Any, gpu: int) -> object:
    code, bits = DLPACK_TYPES[NAMES[tensor.dtype]]
    return _native.make_capsule(capsule_of, tensor.data or 0, gpu, code, bits, tensor.shape[: tensor.rank], False)


class TorchArrays(NumPyArrays):
    devices: Any = ("cpu", "cuda")

    def within(self, call: Any) -> Any:
        import torch

        stack = contextlib.ExitStack()
        stack.enter_context(torch.no_grad())
        if call.device >= 0:
            stream = Torch.stream_of(torch.cuda, call.stream or DEFAULT_STREAM, call.device)
            stack.enter_context(torch.cuda.stream(stream))
        return stack

    def lent(self, tensor: Any, gpu: int, writable: bool) -> Any:
        import torch

        if gpu >= 0:
            return torch.from_dlpack(capsule_of(tensor, gpu))
        array = super().lent(tensor, gpu, True)
        return (
            torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
            if NAMES[tensor.dtype] == "bfloat16"
            else torch.from_numpy(array)
        )

    def taken(self, result: Any) -> Any:
        import torch

        return torch.as_tensor(result)


class CuPyArrays(NumPyArrays):
    devices = ("cuda",)

    def within(self, call: Any) -> Any:
        import cupy

        stack = contextlib.ExitStack()
        stack.enter_context(cupy.cuda.Device(call.device))
        stack.enter_context(CuPy.stream_of(cupy.cuda, call.stream or DEFAULT_STREAM))
        return stack

    def lent(self, tensor: Any, gpu: int, writable: bool) -> Any:
        import cupy

        shape, dtype = tensor.shape[: tensor.rank], np.dtype(NAMES[tensor.dtype])
        memory = cupy.cuda.UnownedMemory(tensor.data or 0, int(np.prod(shape)) * dtype.itemsize, None, gpu)
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))

    def taken(self, result: Any) -> Any:
        import cupy

        return cupy.asarray(result)


ARRAYS = {"numpy": NumPyArrays(), "torch": TorchArrays(), "cupy": CuPyArrays()}


class Call:
    """One run of a node."""

    def __init__(self, pointer: Any, arrays: NumPyArrays) -> None:
        self._pointer, self._call, self._arrays = pointer, pointer.contents, arrays
        self._node = self._call.node.contents

    def inputs(self) -> list[Any]:
        tensors = self._call.inputs[: self._node.input_count]
        return [self._arrays.lent(each, self._call.device, False) if each.rank >= 0 else None for each in tensors]

    def outputs(self) -> list[Any]:
        tensors = self._call.outputs[: self._node.output_count]
        if any(-1 in each.shape[: each.rank] for each in tensors):
            raise TypeError("a size depends on data, so the function must return its results rather than take `out`")
        return [self._arrays.lent(each, self._call.device, True) for each in tensors]

    def give(self, results: Sequence[Any]) -> None:
        if len(results) < self._node.output_count or any(each is None for each in results[: self._node.output_count]):
            raise TypeError(f"it must return {self._node.output_count} arrays")
        for index, result in enumerate(map(self._arrays.taken, results[: self._node.output_count])):
            shape = (ctypes.c_int64 * result.ndim)(*result.shape)
            tensor = self._call.allocate(self._pointer, index, shape, result.ndim)
            if not tensor:
                return  # The library says why.
            output = self._arrays.lent(tensor.contents, self._call.device, True)
            both_floating = all("float" in str(each.dtype) for each in (output, result))
            if result.dtype != output.dtype and not both_floating:
                raise TypeError(f"output {index} is {result.dtype}, but its shape rule said {output.dtype}")
            output[...] = result


def reporting(function: Callable[..., None]) -> Callable[..., int | None]:
    """Gives the text of an exception, as the ABI wants it."""

    def guarded(_user: Any, *arguments: Any) -> int | None:
        try:
            function(*arguments)
        except BaseException as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = "" if "kilnrt" in place.filename else f" ({place.filename}, line {place.lineno})"
            last_error.text = ctypes.create_string_buffer(
                f"{type(error).__name__}: {error}{where}".encode(errors="replace")
            )
            return ctypes.addressof(last_error.text)
        return None

    return guarded


def register(
    domain: str,
    name: str,
    version: int,
    infer: Callable[[Rule], None] | None,
    create: Callable[[dict[str, Any]], Callable[[Call], None]] | None,
    arrays: str = "numpy",
) -> None:
    """`create` gets a node's attributes when an engine loads, and gives what runs it."""
    runners: dict[int, Callable[[Call], None]] = {}
    numbers = itertools.count(1)
    kind = ARRAYS[arrays]

    def on_infer(pointer: Any) -> None:
        assert infer is not None
        rule = Rule(pointer)
        try:
            infer(rule)
        finally:
            rule.pointer = None

    def on_create(node: Any, _device: int, state: Any) -> None:
        assert create is not None
        state[0] = number = next(numbers)
        runners[number] = create(attributes_of(node.contents))

    def on_run(pointer: Any) -> None:
        with kind.within(pointer.contents):
            runners[pointer.contents.state](Call(pointer, kind))

    plugin = abi.Plugin(ctypes.sizeof(abi.Plugin), abi.VERSION, abi.NO_CAPTURE, encoded(name), encoded(domain), version)
    if infer:
        plugin.infer = abi.Infer(reporting(on_infer))
    if create:
        plugin.create = abi.Create(reporting(on_create))
        plugin.destroy = abi.Destroy(lambda _user, state: runners.pop(state, None))
        for device in kind.devices:
            setattr(plugin, f"run_{device}", abi.Run(reporting(on_run)))
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(plugin))  # An engine may call it even while the interpreter ends.
    abi.call("kiln_register_plugin", ctypes.byref(plugin))

"""One call of `Engine.run`: from the caller's arrays to the results."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ._arrays import Array, View, is_on_gpu, is_pointer, on_host
from ._context import Context, Key, SaidOf, device_value, expect_type, expect_writable, host_value
from ._cuda import Gpu, handle_of
from ._device_array import DeviceArray
from ._errors import InputError
from ._frameworks import UNKNOWN
from ._images import is_picture
from ._ports import INPUT, OUTPUT, ROLES, Ports, depends_on_data, describe
from ._streams import stream_for

Pictures = list[Any]


def by_index(ports: Ports, side: int, given: Any) -> dict[int, Any]:
    """From a mapping, a list in the network's order, or a lone array."""
    if isinstance(given, Mapping):
        return {ports.index(side, key): value for key, value in given.items()}
    values = given if isinstance(given, list | tuple) else [given]
    if len(values) != len(ports.sides[side]):
        raise InputError(f"{len(values)} {ROLES[side]}s were given, but the network has {ports.listed(side)}")
    return dict(enumerate(values))


class Call:
    """Looks at the arguments first, since the stream that they settle decides which context serves."""

    def __init__(
        self, ports: Ports, gpu: Gpu | None, inputs: Any, out: Any, stream: Any, shapes: Mapping[Key, Sequence[int]]
    ) -> None:
        self.ports, self.gpu = ports, gpu
        self.stream = None if stream is None or gpu is None else handle_of(stream)
        self.shapes = {ports.index(INPUT, key): shape for key, shape in shapes.items()}
        given = by_index(ports, INPUT, inputs)
        if missing := [str(port) for index, port in enumerate(ports.sides[INPUT]) if index not in given]:
            raise InputError(f"no value was given for input {', '.join(missing)}")
        self.inputs = {index: self.locate_input(index, value) for index, value in given.items()}
        self.out = {} if out is None else by_index(ports, OUTPUT, out)
        self.targets = {index: self.locate_output(index, value) for index, value in self.out.items()}
        self.views = [each for each in (*self.inputs.values(), *self.targets.values()) if isinstance(each, View)]
        if gpu and self.views and self.stream is None:
            self.stream = stream_for(self.views, gpu)

    def locate_input(self, index: int, value: Any) -> Array | View | Pictures:
        with SaidOf(self.ports, INPUT, index) as port:
            if isinstance(value, np.ndarray):
                return host_value(port, value)
            if is_picture(value):
                return [value]
            if isinstance(value, list | tuple) and value and all(map(is_picture, value)):
                return list(value)
            number = isinstance(value, int) and (port.shape == () or self.gpu is None)
            if (is_pointer(value) and not number) or is_on_gpu(value):
                return device_value(port, value, self.gpu, self.stream, may_copy=True)
            return host_value(port, value)

    def locate_output(self, index: int, value: Any) -> Array | View:
        with SaidOf(self.ports, OUTPUT, index) as port:
            if is_pointer(value) or is_on_gpu(value):
                view = device_value(port, value, self.gpu, self.stream, may_copy=False)
                expect_writable(view.writable)
                return view
            array = on_host(value)
            expect_type(port, array)
            expect_writable(array.flags.writeable and not isinstance(value, list | tuple | np.generic))
            return array

    def run_in(self, context: Context) -> dict[str, Any]:
        self.feed(context)
        outputs = self.ports.sides[OUTPUT]
        for index, target in self.targets.items():
            if not depends_on_data(outputs[index]):
                self.expect_shape(context, index)
            if isinstance(target, View):
                context._bind(OUTPUT, index, target)
        results = self.run_on_gpu(context) if self.views else self.run_for_host(context)
        for index in self.targets:
            self.expect_shape(context, index)
        for index, target in self.targets.items():
            if not isinstance(target, View):
                np.copyto(target, context._peek(index))
        return {port.name: self.out[i] if i in self.out else results[i] for i, port in enumerate(outputs)}

    def feed(self, context: Context) -> None:
        for index, value in self.inputs.items():
            if isinstance(value, list):
                context.set_images(index, value)
            elif not isinstance(value, View):
                context._set(index, value)
            else:
                port = self.ports.sides[INPUT][index]
                if value.shape is None and index in self.shapes:
                    context.set_shape(index, self.shapes[index])
                elif value.shape is None and (port.shape is None or any(isinstance(n, str) for n in port.shape)):
                    raise InputError(
                        f'input {port} is a raw pointer; give its shape, as in shapes={{"{port.name}": ...}}'
                    )
                context._bind(INPUT, index, value)

    def expect_shape(self, context: Context, index: int) -> None:
        given, shape = self.targets[index].shape, context.output_shape(index)
        if given is not None and given != shape:
            dtype = self.ports.sides[OUTPUT][index].dtype
            title = self.ports.title(OUTPUT, index)
            raise InputError(f"{title} is {describe(dtype, shape)}, but `out` gives {describe(dtype, given)} for it")

    def wanted(self) -> list[int]:
        return [index for index in range(len(self.ports.sides[OUTPUT])) if index not in self.targets]

    def run_for_host(self, context: Context) -> dict[int, Any]:
        if self.stream is None:
            context.run()
        else:
            context.enqueue(self.stream)
        read = context.output if self.gpu else context.take_output
        return {index: read(index) for index in self.wanted()}

    def run_on_gpu(self, context: Context) -> dict[int, Any]:
        """Results are made by the framework's own allocator where it has one, so its rules for streams hold."""
        assert self.gpu
        assert self.stream
        gpu, stream, outputs = self.gpu, self.stream, self.ports.sides[OUTPUT]
        framework = next((view.framework for view in self.views if view.framework is not UNKNOWN), UNKNOWN)
        results: dict[int, Any] = {}
        for index in self.wanted():
            if not depends_on_data(outputs[index]):
                dtype, shape = outputs[index].dtype, context.output_shape(index)
                if made := framework.empty(shape, dtype, gpu.ordinal, stream):
                    results[index], address = made
                    context._bind(OUTPUT, index, View(None, address, math.prod(shape) * dtype.itemsize))
        context.enqueue(stream)
        for index in set(self.wanted()) - set(results):
            taken = context.take_output(index)
            assert isinstance(taken, DeviceArray)
            if made := framework.empty(taken.shape, taken.dtype, gpu.ordinal, stream):
                results[index], address = made
                with gpu.current():
                    gpu.copy(address, taken._buffer.address(), math.prod(taken.shape) * taken.dtype.itemsize, stream)
            else:
                results[index] = framework.adopt(taken)
        return results

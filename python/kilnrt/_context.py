"""One run at a time, step by step."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from . import _native
from ._arrays import Array, View, converted, dense, expect_dense, host_array, is_on_gpu, is_pointer, on_gpu, on_host
from ._cuda import Gpu, handle_of
from ._device_array import DeviceArray
from ._dtypes import code_of, name_of
from ._errors import Error, InputError
from ._images import ChannelOrder, frame_of
from ._ports import INPUT, OUTPUT, Port, Ports, describe
from ._streams import Traffic, stream_for

if TYPE_CHECKING:
    from ._engine import Engine

Key = str | int
PIXELS_HINT = ", or give pixels to Context.set_image, which preprocesses them"


class SaidOf:
    """Starts the message of an InputError with the port that it is about."""

    def __init__(self, ports: Ports, side: int, index: int) -> None:
        self.ports, self.side, self.index = ports, side, index

    def __enter__(self) -> Port:
        return self.ports.sides[self.side][self.index]

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InputError | BufferError):
            raise InputError(f"{self.ports.title(self.side, self.index)}: {error}") from None


def expect_type(port: Port, found: Array | View) -> None:
    if found.dtype is not None and name_of(found.dtype) != name_of(port.dtype):
        pixels = (
            name_of(found.dtype).startswith(("uint8", "bytes", "str", "object"))
            and name_of(port.dtype).startswith(("float", "bfloat"))
            and len(port.shape or ()) in (3, 4)
        )
        raise InputError(
            f"{describe(port.dtype, port.shape)} is expected, but {describe(found.dtype, found.shape)} was received; "
            f"convert it to {name_of(port.dtype)}{PIXELS_HINT if pixels else ''}"
        )


def host_value(port: Port, value: Any) -> Array:
    python = type(value) in (bool, int, float, list, tuple)
    array = converted(value, port.dtype) if python else on_host(value)
    expect_type(port, array)
    return array


def device_value(port: Port, value: Any, gpu: Gpu | None, stream: int | None, may_copy: bool) -> View:
    if gpu is None:
        raise InputError('it is on a GPU, but the engine is on the CPU; move it, or load the plan with device="cuda"')
    if is_pointer(value):
        address = int(value)
        with gpu.current():
            return View(value, address, gpu.room_at(address) if address else 0)
    view = on_gpu(value, gpu, stream, may_copy)
    expect_type(port, view)
    return view


def expect_writable(writable: bool) -> None:
    if not writable:
        raise InputError("it is read-only; give an array that can be written to")


class Context:
    """The shapes, buffers and working memory of one run at a time. One for each thread.

    Inputs and outputs go by name or by index. `Engine.run` takes all these steps in one call.
    """

    _traffic: Traffic | None = None

    def __init__(self, engine: Engine) -> None:
        self._native = _native.Context.create(engine._native)
        self._ports, self._gpu = engine._ports, engine._gpu
        self._traffic = Traffic(self._gpu) if self._gpu else None
        self._bound: dict[tuple[int, int], View] = {}
        self._frames: dict[int, list[View]] = {}  # The images on the GPU, by input.

    def __del__(self) -> None:
        if self._traffic and self._traffic.holds_memory():
            with suppress(Error):
                self._native.wait()

    def set_shape(self, input: Key, shape: Sequence[int]) -> None:
        """Needed only for a raw pointer to an input with open axes: an array brings its shape."""
        self._native.set_shape(self._ports.index(INPUT, input), tuple(shape))

    def input_shape(self, input: Key) -> tuple[int, ...]:
        return tuple(self._native.shape(INPUT, self._ports.index(INPUT, input)))

    def output_shape(self, output: Key) -> tuple[int, ...]:
        """One that depends on data is known only after the run."""
        return tuple(self._native.shape(OUTPUT, self._ports.index(OUTPUT, output)))

    def set_input(self, input: Key, value: Any) -> None:
        """Copies an array in host memory in."""
        index = self._ports.index(INPUT, input)
        with SaidOf(self._ports, INPUT, index) as port:
            array = host_value(port, value)
        self._set(index, array)

    def set_image(self, input: Key, image: Any, order: ChannelOrder = "rgb", *, palette: Any = None) -> None:
        """Preprocesses a file, a Pillow image or an array uint8[height, width, channels] as the plan says.

        An array on the GPU is not copied: every run reads it, until the input is set again or bound.
        """
        self.set_images(input, [image], order, palette=palette)

    def set_images(
        self, input: Key, images: Iterable[Any], order: ChannelOrder = "rgb", *, palette: Any = None
    ) -> None:
        """A batch, whose images may differ in size."""
        index = self._ports.index(INPUT, input)
        with SaidOf(self._ports, INPUT, index):
            frames = [frame_of(image, order, palette, self._gpu) for image in images]
        self._native.set_images(index, [(*frame.fields, frame.palette) for frame in frames])
        self._let_go(INPUT, index)
        if views := [frame.memory for frame in frames if isinstance(frame.memory, View)]:
            self._frames[index] = views

    def image_region(self, input: Key, image: int = 0) -> tuple[float, float, float, float]:
        """Left, top, width and height of the part of an image that the whole input shows, for mapping boxes back."""
        if image < 0:
            raise InputError(f"there is no image {image}; they count from 0")
        return self._native.image_region(self._ports.index(INPUT, input), image)

    def bind_input(self, input: Key, memory: Any) -> None:
        """Uses a contiguous array on the engine's device, or a raw pointer to a GPU's memory, with no copy.

        It is kept until the input is bound again or set. None unbinds.
        """
        self._bind_any(INPUT, self._ports.index(INPUT, input), memory)

    def bind_output(self, output: Key, memory: Any) -> None:
        """As `bind_input`. With open axes the memory may be larger than the result, which then fills its start."""
        self._bind_any(OUTPUT, self._ports.index(OUTPUT, output), memory)

    def bind(self, name: str, memory: Any) -> None:
        """The input of this name, or else the output."""
        side = OUTPUT if self._ports.has(OUTPUT, name) and not self._ports.has(INPUT, name) else INPUT
        self._bind_any(side, self._ports.index(side, name), memory)

    def run(self) -> None:
        """Runs, and waits for the end."""
        if self._traffic and (self._bound or self._frames):
            self.enqueue()
            self.wait()
        elif self._traffic:
            self._traffic.before_own_stream()
            self._native.run()
            self._traffic.ran_to_end()
        else:
            self._native.run()

    def enqueue(self, stream: Any = None) -> None:
        """Starts a run on a CUDA stream: by default the current one of the bound arrays. On a CPU it runs at once."""
        if self._traffic is None:
            self._native.run()
            return
        views = [*self._bound.values(), *(view for frames in self._frames.values() for view in frames)]
        handle = stream_for(views, self._traffic.gpu) if stream is None else handle_of(stream)
        self._traffic.enqueue(self._native, views, handle)

    def wait(self) -> None:
        self._native.wait()
        if self._traffic:
            self._traffic.ran_to_end()

    def output(self, output: Key) -> Array:
        """Waits for the last run, and gives a copy in host memory."""
        return self._peek(self._ports.index(OUTPUT, output)).copy()

    def take_output(self, output: Key) -> Array | DeviceArray:
        """Hands over an output that is not bound, on the engine's device, with no copy and without waiting."""
        index = self._ports.index(OUTPUT, output)
        dtype, shape = self._ports.sides[OUTPUT][index].dtype, self._native.shape(OUTPUT, index)
        buffer = self._native.take_output(index)
        if self._traffic:
            return self._traffic.lend(buffer, dtype, shape)
        return host_array(buffer, buffer.address(), dtype, shape)

    def _peek(self, index: int) -> Array:
        """Valid until the next run."""
        dtype = self._ports.sides[OUTPUT][index].dtype
        address = self._native.output(index, code_of(dtype))
        return host_array(self, address, dtype, self._native.shape(OUTPUT, index))

    def _set(self, index: int, array: Array) -> None:
        array = dense(array)
        self._native.set_shape(index, array.shape)
        self._native.set_input(index, code_of(array.dtype), array.ctypes.data, array.nbytes)
        self._let_go(INPUT, index)

    def _bind_any(self, side: int, index: int, memory: Any) -> None:
        if memory is None:
            self._native.bind(side, index, 0, 0)
            self._let_go(side, index)
            return
        with SaidOf(self._ports, side, index) as port:
            if is_pointer(memory) or is_on_gpu(memory):
                view = device_value(port, memory, self._gpu, None, may_copy=False)
            elif self._gpu:
                raise InputError(
                    f"it is in host memory, but the engine is on cuda:{self._gpu.ordinal}; copy it instead"
                )
            else:
                array = on_host(memory)
                expect_type(port, array)
                expect_dense(dense(array) is array)
                view = View(array, array.ctypes.data, array.nbytes, array.dtype, array.shape, array.flags.writeable)
            expect_writable(side == INPUT or view.writable)
        self._bind(side, index, view)

    def _bind(self, side: int, index: int, view: View) -> None:
        port, size = self._ports.sides[side][index], view.size
        if view.shape is None:
            # A raw pointer may have room to spare, which only a port with open axes admits.
            if port.shape is not None and all(isinstance(n, int) for n in port.shape):
                size = min(size, math.prod(map(int, port.shape)) * port.dtype.itemsize)
        elif side == INPUT:
            self._native.set_shape(index, view.shape)
        self._native.bind(side, index, view.address, size)
        self._let_go(side, index)
        self._bound[side, index] = view

    def _let_go(self, side: int, index: int) -> None:
        self._bound.pop((side, index), None)
        if side == INPUT:
            self._frames.pop(index, None)

    def _unbind_all(self) -> None:
        for side, index in self._bound:
            self._native.bind(side, index, 0, 0)
        self._bound.clear()

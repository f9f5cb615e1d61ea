"""What a C++ caller would do with CUDA itself: order streams, and ask where an address lies."""

from __future__ import annotations

import ctypes
import functools
import operator
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from ._errors import InputError, MachineError

DEFAULT_STREAM = 1  # The driver, DLPack and the array interface agree on these.
PER_THREAD_STREAM = 2
NOT_READY = 600
WITHOUT_TIMING = 2
RELAXED_CAPTURE = 2
POINTER_ATTRIBUTES = {"context": 1, "memory_type": 2, "managed": 8, "gpu": 9, "start": 11, "size": 12}
DEVICE_MEMORY = 2


def handle_of(stream: Any) -> int:
    """Of a number, or of a stream of PyTorch, CuPy, PyCUDA or cuda.core."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1]) or DEFAULT_STREAM
    number = next((getattr(stream, name) for name in ("cuda_stream", "ptr", "handle") if hasattr(stream, name)), stream)
    if not hasattr(number, "__index__") or operator.index(number) < 0:
        raise InputError(f"{stream!r} is no CUDA stream; give one of PyTorch, CuPy or PyCUDA, or its address")
    return operator.index(number) or DEFAULT_STREAM


@functools.cache
def driver() -> ctypes.CDLL:
    """An engine has loaded and started it, so the name finds that same copy."""
    return ctypes.CDLL("libcuda.so.1")


def check(result: int, what: str) -> None:
    if result != 0:
        text = c_char_p()
        driver().cuGetErrorString(result, byref(text))
        raise MachineError(f"CUDA cannot {what}: {(text.value or b'unknown error').decode()}")


class Event:
    """A point in a stream. Its methods need the GPU to be current."""

    def __init__(self, spare: list[c_void_p], handle: c_void_p) -> None:
        self._spare = spare
        self._handle = handle

    def __del__(self) -> None:
        self._spare.append(self._handle)  # This may run in a stream's callback, where CUDA must not be called.

    def precede(self, stream: int) -> None:
        check(driver().cuStreamWaitEvent(c_void_p(stream), self._handle, 0), "order two streams")

    def passed(self) -> bool:
        result = driver().cuEventQuery(self._handle)
        if result != NOT_READY:
            check(result, "finish the GPU's work")
        return result == 0

    def wait(self) -> None:
        check(driver().cuEventSynchronize(self._handle), "finish the GPU's work")


class Gpu:
    """A card's primary context, which Kiln and the frameworks share. Use its methods within `current`."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._context = c_void_p()
        self._spare_events: list[c_void_p] = []
        device = c_int()
        check(driver().cuDeviceGet(byref(device), ordinal), "open the GPU")
        check(driver().cuDevicePrimaryCtxRetain(byref(self._context), device), "open the GPU")

    @contextmanager
    def current(self) -> Iterator[None]:
        api = driver()
        check(api.cuCtxPushCurrent_v2(self._context), "use the GPU")
        mode = c_int(RELAXED_CAPTURE)  # Else a query would spoil a graph that any thread is capturing.
        api.cuThreadExchangeStreamCaptureMode(byref(mode))
        try:
            yield
        finally:
            api.cuThreadExchangeStreamCaptureMode(byref(mode))
            api.cuCtxPopCurrent_v2(byref(c_void_p()))

    def record(self, stream: int) -> Event:
        try:
            handle = self._spare_events.pop()
        except IndexError:
            handle = c_void_p()
            check(driver().cuEventCreate(byref(handle), WITHOUT_TIMING), "create an event")
        event = Event(self._spare_events, handle)
        check(driver().cuEventRecord(handle, c_void_p(stream)), "record an event")
        return event

    def order(self, first: int, then: int) -> None:
        """What `then` is given from now on follows all that `first` has been given."""
        self.record(first).precede(then)

    def capturing(self, stream: int) -> bool:
        status = c_int()
        if stream != DEFAULT_STREAM:
            check(driver().cuStreamIsCapturing(c_void_p(stream), byref(status)), "use the stream that was given")
        return status.value != 0

    def copy(self, to: int, source: int, size: int, stream: int) -> None:
        if size > 0:
            result = driver().cuMemcpyAsync(c_void_p(to), c_void_p(source), c_size_t(size), c_void_p(stream))
            check(result, "copy memory")

    def wait_for(self, stream: int) -> None:
        check(driver().cuStreamSynchronize(c_void_p(stream)), "finish the GPU's work")

    def wait_for_all(self) -> None:
        check(driver().cuCtxSynchronize(), "finish the GPU's work")

    def room_at(self, address: int) -> int:
        """The bytes from here to the end of the allocation. Fails unless this GPU's kernels can use them."""
        found = {name: c_size_t() for name in POINTER_ATTRIBUTES}
        attributes = (c_int * len(found))(*POINTER_ATTRIBUTES.values())
        places = (c_void_p * len(found))(*map(ctypes.addressof, found.values()))
        result = driver().cuPointerGetAttributes(len(found), attributes, places, c_void_p(address))
        if result != 0 or found["memory_type"].value != DEVICE_MEMORY:
            raise InputError(f"{address:#x} is no address of GPU memory")
        if not found["managed"].value:
            self.expect_own(found["gpu"].value)
            if found["context"].value not in (0, self._context.value):
                raise InputError(
                    "it belongs to another CUDA context; use the primary one, as `import pycuda.autoprimaryctx` does"
                )
        size = found["size"].value
        return found["start"].value + size - address if size else sys.maxsize  # Not every allocator tells.

    def expect_own(self, ordinal: int) -> None:
        if ordinal != self.ordinal:
            raise InputError(
                f"it is on cuda:{ordinal}, but the engine is on cuda:{self.ordinal}; "
                f'move it, or load the plan with device="cuda:{ordinal}"'
            )


@functools.cache
def gpu_named(device: str) -> Gpu | None:
    return None if device == "cpu" else Gpu(int(device.removeprefix("cuda:")))

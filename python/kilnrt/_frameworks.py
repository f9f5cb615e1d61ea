"""The libraries whose GPU arrays are answered in kind. None is imported unless the caller has done so."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ._cuda import DEFAULT_STREAM, handle_of
from ._dtypes import name_of

if TYPE_CHECKING:
    from ._device_array import DeviceArray


class Framework:
    """One that is not known: its results are Kiln's own arrays."""

    def current_stream(self, gpu: int) -> int | None:
        return None

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any], gpu: int, stream: int) -> tuple[Any, int] | None:
        """An array that belongs to the stream, and its address. None if arrays of this kind cannot be written to."""
        return None

    def adopt(self, array: DeviceArray) -> Any:
        return array


class Torch(Framework):
    def current_stream(self, gpu: int) -> int:
        return int(sys.modules["torch"].cuda.current_stream(gpu).cuda_stream) or DEFAULT_STREAM

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any], gpu: int, stream: int) -> tuple[Any, int]:
        torch = sys.modules["torch"]
        settings = {"dtype": getattr(torch, name_of(dtype)), "device": torch.device("cuda", gpu)}
        if stream == self.current_stream(gpu):
            tensor = torch.empty(shape, **settings)
        else:
            with torch.cuda.stream(self.stream_of(torch.cuda, stream, gpu)):
                tensor = torch.empty(shape, **settings)
        return tensor, tensor.data_ptr()

    @staticmethod
    def stream_of(cuda: Any, handle: int, gpu: int) -> Any:
        return cuda.default_stream(gpu) if handle == DEFAULT_STREAM else cuda.ExternalStream(handle, gpu)


class StreamHandle:
    def __init__(self, handle: int) -> None:
        self.handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


class CuPy(Framework):
    def current_stream(self, gpu: int) -> int:
        return handle_of(sys.modules["cupy"].cuda.get_current_stream(gpu).ptr)

    def empty(self, shape: Sequence[int], dtype: np.dtype[Any], gpu: int, stream: int) -> tuple[Any, int]:
        cupy = sys.modules["cupy"]
        with cupy.cuda.Device(gpu):
            if stream == self.current_stream(gpu):
                array = cupy.empty(shape, dtype)
            else:
                with self.stream_of(cupy.cuda, stream):
                    array = cupy.empty(shape, dtype)
        return array, array.data.ptr

    @staticmethod
    def stream_of(cuda: Any, handle: int) -> Any:
        if handle == DEFAULT_STREAM:
            return cuda.Stream.null
        if hasattr(cuda.Stream, "from_external"):  # From CuPy 14 on.
            return cuda.Stream.from_external(StreamHandle(handle))
        return cuda.ExternalStream(handle)


class Jax(Framework):
    def adopt(self, array: DeviceArray) -> Any:
        jax = sys.modules["jax"]
        if jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
            return array  # JAX would narrow it to 32 bits without a word.
        return jax.numpy.from_dlpack(array) if all(array.shape) else jax.numpy.zeros(array.shape, array.dtype)


UNKNOWN, TORCH, CUPY, JAX = Framework(), Torch(), CuPy(), Jax()


def framework_of(value: object) -> Framework:
    for module, kind, framework in (("torch", "Tensor", TORCH), ("cupy", "ndarray", CUPY), ("jax", "Array", JAX)):
        if isinstance(value, getattr(sys.modules.get(module), kind, ())):
            return framework
    return UNKNOWN

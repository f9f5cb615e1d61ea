"""Results that stay on the GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import CUDA
from ._cuda import DEFAULT_STREAM, PER_THREAD_STREAM, Event, Gpu
from ._dtypes import DLPACK_TYPES, name_of
from ._ports import describe

# Buffers that callers have let go of, each with the one stream that may still be using it, or None if any may.
Returns = list[tuple[_native.Buffer, int | None]]


class DeviceArray:
    """An output on the GPU. Frameworks take it without a copy, through DLPack or `__cuda_array_interface__`."""

    def __init__(
        self,
        buffer: _native.Buffer,
        dtype: np.dtype[Any],
        shape: Sequence[int],
        gpu: Gpu,
        stream: int,
        ready: Event | None,
        returns: Returns,
    ) -> None:
        self._buffer, self._dtype, self._shape = buffer, dtype, tuple(shape)
        self._gpu, self._ready, self._returns = gpu, ready, returns
        self._stream = None if stream == PER_THREAD_STREAM else stream
        self._only_user = self._stream

    def __del__(self) -> None:
        self._returns.append((self._buffer, self._only_user))

    def __repr__(self) -> str:
        return f"<kilnrt.DeviceArray {describe(self.dtype, self.shape)} on {self.device}>"

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def device(self) -> str:
        return f"cuda:{self._gpu.ordinal}"

    def numpy(self) -> NDArray[Any]:
        """Waits for the run, and gives a copy in host memory."""
        array = np.empty(self.shape, self.dtype)
        with self._gpu.current():
            if self._ready:
                self._ready.wait()
            self._gpu.copy(array.ctypes.data, self._buffer.address(), array.nbytes, PER_THREAD_STREAM)
            self._gpu.wait_for(PER_THREAD_STREAM)
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an array on the GPU cannot reach NumPy without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self._gpu.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError(f"it can only be lent as it is, on {self.device}; numpy() gives a copy")
        stream = stream or DEFAULT_STREAM
        if stream != self._stream:
            self._only_user = None
            if stream != -1 and self._ready:  # With -1 the consumer sees to the order.
                with self._gpu.current():
                    self._ready.precede(stream)
        code, bits = DLPACK_TYPES[name_of(self.dtype)]
        versioned = max_version is not None and max_version[0] >= 1
        return _native.make_capsule(self, self._buffer.address(), self._gpu.ordinal, code, bits, self.shape, versioned)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Waits for the run, since consumers are free to ignore a stream that is named here."""
        self._only_user = None
        if self._ready:
            with self._gpu.current():
                self._ready.wait()
        data = (self._buffer.address() if all(self.shape) else 0, False)
        return {
            "version": 3,
            "data": data,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "strides": None,
            "stream": None,
        }

"""Finds the memory behind whatever a caller gives as an array."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._cuda import DEFAULT_STREAM, Gpu
from ._dtypes import dtype_named, dtype_of_dlpack, name_of
from ._errors import InputError
from ._frameworks import CUPY, TORCH, UNKNOWN, Framework, framework_of

Array = NDArray[Any]
# DLPack's device types.
HOST_DEVICES = (1, 3)
CUDA, CUDA_MANAGED = 2, 13


@dataclass(slots=True)
class View:
    """Memory on the engine's device. Only that of an image need not be dense."""

    owner: object
    address: int
    size: int
    dtype: np.dtype[Any] | None = None  # A raw pointer has neither of these.
    shape: tuple[int, ...] | None = None
    writable: bool = True
    framework: Framework = UNKNOWN
    stream: int | None = None  # Where its producer works, unless that is the framework's current stream.
    strides: tuple[int, ...] | None = None  # In bytes; None if it is known to be dense.


class HostMemory:
    """Shows NumPy memory that `owner` keeps alive."""

    def __init__(self, owner: object, interface: dict[str, Any]) -> None:
        self.owner = owner
        self.__array_interface__ = interface


def host_array(
    owner: object,
    address: int,
    dtype: np.dtype[Any],
    shape: Sequence[int],
    strides: tuple[int, ...] | None = None,
    writable: bool = True,
) -> Array:
    if 0 in shape:
        return np.empty(shape, dtype)
    layout = {"shape": tuple(shape), "strides": strides, "typestr": f"<u{dtype.itemsize}"}
    return np.asarray(HostMemory(owner, {"version": 3, "data": (address, not writable), **layout})).view(dtype)


def dense(array: Array) -> Array:
    """In rows and in this machine's byte order; copied only if it must be."""
    return np.asarray(array, array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="), order="C")


def is_dense(shape: Sequence[int], strides: Sequence[int] | None, element: int) -> bool:
    if not strides or 0 in shape:
        return True
    return all(size == 1 or strides[i] == element * math.prod(shape[i + 1 :]) for i, size in enumerate(shape))


def is_pointer(value: object) -> bool:
    """A number, or an allocation of PyCUDA's. Arrays of one element turn into an int too."""
    protocols = ("__dlpack__", "__cuda_array_interface__", "__array__", "__array_interface__")
    if isinstance(value, bool | float) or any(hasattr(type(value), name) for name in protocols):
        return False
    return isinstance(value, int) or (hasattr(value, "__int__") and not hasattr(value, "shape"))


def on_host(value: Any) -> Array:
    """Without a copy where that can be done."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if is_on_gpu(value):
        raise InputError("it is on a GPU, but host memory is needed here; copy it to the host")
    if framework_of(value) is TORCH:
        tensor = plain_tensor(value)
        dtype = dtype_of_tensor(tensor)
        strides = tuple(step * dtype.itemsize for step in tensor.stride())
        return host_array(tensor, tensor.data_ptr(), dtype, tensor.shape, strides)
    if hasattr(value, "__dlpack__"):
        capsule = capsule_of(value, None)
        address, _, element, shape, steps, writable = _native.read_capsule(capsule)
        dtype = dtype_of_dlpack(*element)
        return host_array(capsule, address, dtype, shape, tuple(n * dtype.itemsize for n in steps) or None, writable)
    return np.asarray(value)


def converted(value: Any, dtype: np.dtype[Any]) -> Array:
    """Python's numbers have no width, so they take the one that is wanted, unless that would change them."""
    try:
        found = np.asarray(value)
        kinds = {"b": "b", "i": "biu", "u": "biu"}.get(dtype.kind, "biuf")
        if found.size > 0 and found.dtype.kind not in kinds:
            return found
        if dtype.names:
            raise InputError("numbers cannot be turned into bfloat16 without ml_dtypes; pip install it")
        return np.array(found.tolist(), dtype).reshape(found.shape)
    except (OverflowError, ValueError) as error:
        raise InputError(f"it is no array of {name_of(dtype)}: {error}") from None


def is_on_gpu(value: Any) -> bool:
    if framework_of(value) is TORCH:
        if value.device.type not in ("cpu", "cuda"):
            raise InputError(f"it is on the device {value.device}; move it to a CPU or an NVIDIA GPU")
        return bool(value.is_cuda)
    if hasattr(value, "__dlpack_device__"):
        kind = int(value.__dlpack_device__()[0])
        if kind not in (*HOST_DEVICES, CUDA, CUDA_MANAGED):
            raise InputError(f"it is on a device of DLPack's type {kind}; move it to a CPU or an NVIDIA GPU")
        return kind not in HOST_DEVICES
    return hasattr(type(value), "__cuda_array_interface__") or hasattr(value, "__cuda_array_interface__")


def plain_tensor(tensor: Any) -> Any:
    if tensor.layout != sys.modules["torch"].strided or tensor.is_nested:
        raise InputError("it is a sparse or nested tensor; make it dense")
    return tensor.resolve_neg()


def dtype_of_tensor(tensor: Any) -> np.dtype[Any]:
    return dtype_named(str(tensor.dtype).removeprefix("torch."))


def capsule_of(value: Any, stream: int | None) -> object:
    try:
        return value.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # From before DLPack had versions.
        return value.__dlpack__() if stream is None else value.__dlpack__(stream=stream)


def expect_dense(holds: bool) -> None:
    if not holds:
        raise InputError("its elements are not contiguous and in rows; give a copy that is")


def on_gpu(value: Any, gpu: Gpu, stream: int | None, may_copy: bool) -> View:
    """`stream` is the run's, if that is settled. `may_copy` lets a framework make the array contiguous."""
    framework = framework_of(value)
    if framework is TORCH:
        gpu.expect_own(value.device.index)
        expect_dense(may_copy or (value.is_contiguous() and not value.is_neg()))
        tensor = plain_tensor(value).detach().contiguous()
        return View(tensor, tensor.data_ptr(), tensor.nbytes, dtype_of_tensor(tensor), tuple(tensor.shape), True, TORCH)
    if framework is CUPY:
        if value.size > 0:
            gpu.expect_own(value.device.id)
        expect_dense(may_copy or value.flags.c_contiguous)
        array = value if value.flags.c_contiguous else value.copy(order="C")
        return View(array, array.data.ptr, array.nbytes, array.dtype, array.shape, True, CUPY)
    view = strided_on_gpu(value, gpu, stream)
    assert view.dtype is not None
    expect_dense(is_dense(view.shape or (), view.strides, view.dtype.itemsize))
    return view


def strided_on_gpu(value: Any, gpu: Gpu, stream: int | None = None) -> View:
    framework = framework_of(value)
    if framework is TORCH:
        gpu.expect_own(value.device.index)
        tensor, dtype = plain_tensor(value), dtype_of_tensor(value)
        strides = tuple(step * dtype.itemsize for step in tensor.stride())
        return View(tensor, tensor.data_ptr(), tensor.nbytes, dtype, tuple(tensor.shape), True, TORCH, None, strides)
    if framework is CUPY:
        gpu.expect_own(value.device.id)
        return View(value, value.data.ptr, value.nbytes, value.dtype, value.shape, True, CUPY, None, value.strides)
    if hasattr(value, "__dlpack__"):
        return through_dlpack(value, gpu, stream or DEFAULT_STREAM, framework)
    return through_interface(value, gpu)


def through_dlpack(value: Any, gpu: Gpu, stream: int, framework: Framework) -> View:
    kind, ordinal = value.__dlpack_device__()
    if kind == CUDA:
        gpu.expect_own(ordinal)
    capsule = capsule_of(value, stream)
    address, _, element, shape, steps, writable = _native.read_capsule(capsule)
    dtype = dtype_of_dlpack(*element)
    size = math.prod(shape) * dtype.itemsize
    strides, writable = tuple(step * dtype.itemsize for step in steps) or None, writable and framework is UNKNOWN
    return View(capsule, address, size, dtype, tuple(shape), writable, framework, stream, strides)


def through_interface(value: Any, gpu: Gpu) -> View:
    interface = value.__cuda_array_interface__
    dtype, shape = np.dtype(interface["typestr"]), tuple(map(int, interface["shape"]))
    if interface.get("mask") is not None or not dtype.isnative:
        raise InputError("it has a mask, or another machine's byte order; give a plain array")
    address, read_only = int(interface["data"][0] or 0), interface["data"][1]
    size = math.prod(shape) * dtype.itemsize
    if size > 0:
        with gpu.current():
            gpu.room_at(address)
    stream, strides = interface.get("stream"), tuple(map(int, interface.get("strides") or ())) or None
    return View(value, address, size, dtype, shape, not read_only, UNKNOWN, (stream and int(stream)) or None, strides)

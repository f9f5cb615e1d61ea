"""include/kiln/plugin.h, for ctypes."""

from __future__ import annotations

import ctypes
import functools
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_float, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any

from . import _native
from ._errors import error_of

VERSION = 1
NO_CAPTURE = 1
NUMBERS, TEXT, TEXTS, TENSOR = range(4)
ADD, SUB, MUL, FLOOR_DIV, MIN, MAX = range(6)


def struct(name: str, /, **fields: Any) -> Any:
    return type(name, (Structure,), {"_fields_": list(fields.items())})


Sizes = POINTER(c_int64)
Attribute = struct(
    "Attribute", name=c_char_p, kind=c_int32, dtype=c_int32, rank=c_size_t, shape=Sizes, data=c_void_p, bytes=c_size_t
)
Node = struct(
    "Node",
    size=c_size_t,
    name=c_char_p,
    opset=c_int64,
    attributes=POINTER(Attribute),
    attribute_count=c_size_t,
    input_count=c_size_t,
    output_count=c_size_t,
)
Dim = struct("Dim", number=c_int64, formula=c_int64)
Type = struct("Type", dtype=c_int32, rank=c_int32, shape=POINTER(Dim))
Kernel = struct(
    "Kernel",
    size=c_size_t,
    source=c_char_p,
    entry=c_char_p,
    grid=Dim * 3,
    block=Dim * 3,
    shared_bytes=c_size_t,
    sizes=POINTER(Dim),
    size_count=c_size_t,
    reals=POINTER(c_float),
    real_count=c_size_t,
)
Rule = struct(
    "Rule",
    size=c_size_t,
    node=POINTER(Node),
    inputs=POINTER(Type),
    constant=CFUNCTYPE(c_void_p, c_void_p, c_size_t),
    sizes=CFUNCTYPE(POINTER(Dim), c_void_p, c_size_t),
    combine=CFUNCTYPE(Dim, c_void_p, c_int32, Dim, Dim),
    from_data=CFUNCTYPE(Dim, c_void_p, Dim),
    require_equal=CFUNCTYPE(None, c_void_p, Dim, Dim, c_char_p),
    set_output=CFUNCTYPE(None, c_void_p, c_size_t, POINTER(Type)),
    set_scratch=CFUNCTYPE(None, c_void_p, Dim),
    set_kernel=CFUNCTYPE(None, c_void_p, POINTER(Kernel)),
)
Tensor = struct("Tensor", dtype=c_int32, rank=c_int32, shape=Sizes, data=c_void_p)
Call = struct(
    "Call",
    size=c_size_t,
    node=POINTER(Node),
    state=c_void_p,
    inputs=POINTER(Tensor),
    outputs=POINTER(Tensor),
    scratch=c_void_p,
    scratch_bytes=c_size_t,
    stream=c_void_p,
    device=c_int32,
    allocate=CFUNCTYPE(POINTER(Tensor), c_void_p, c_size_t, Sizes, c_size_t),
)

Infer = CFUNCTYPE(c_void_p, c_void_p, POINTER(Rule))
Create = CFUNCTYPE(c_void_p, c_void_p, POINTER(Node), c_int32, POINTER(c_void_p))
Destroy = CFUNCTYPE(None, c_void_p, c_void_p)
Run = CFUNCTYPE(c_void_p, c_void_p, POINTER(Call))
Plugin = struct(
    "Plugin",
    size=c_size_t,
    abi=c_uint32,
    flags=c_uint32,
    name=c_char_p,
    domain=c_char_p,
    version=c_int64,
    user=c_void_p,
    infer=Infer,
    create=Create,
    destroy=Destroy,
    run_cpu=Run,
    run_cuda=Run,
    release=c_void_p,
)


@functools.cache
def library() -> ctypes.CDLL:
    """The extension leads to the very copy of libkiln that it uses."""
    loaded = ctypes.CDLL(_native.__file__)
    loaded.kiln_last_error.restype = c_char_p
    return loaded


def call(function: str, *arguments: Any) -> None:
    if status := getattr(library(), function)(*arguments):
        raise error_of(status, library().kiln_last_error().decode(errors="replace"))

"""Element types, which go by NumPy's names."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ._errors import InputError

# In the order of kiln_dtype, each with DLPack's code and bits.
DLPACK_TYPES = {
    "bool": (6, 8),
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    "float16": (2, 16),
    "bfloat16": (4, 16),
    "float32": (2, 32),
    "float64": (2, 64),
}
NAMES = list(DLPACK_TYPES)


@functools.cache
def dtype_named(name: str) -> np.dtype[Any]:
    if name not in DLPACK_TYPES:
        raise InputError(f"Kiln has no type {name}; it has {', '.join(NAMES)}")
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        return np.dtype([("bfloat16", np.uint16)])  # A record, so that nobody takes the bits for integers.
    return np.dtype(ml_dtypes.bfloat16)


@functools.cache
def name_of(dtype: np.dtype[Any]) -> str:
    return "bfloat16" if dtype.names == ("bfloat16",) else dtype.name


def code_of(dtype: np.dtype[Any]) -> int:
    return NAMES.index(name_of(dtype_named(name_of(dtype))))


def dtype_of_dlpack(code: int, bits: int, lanes: int) -> np.dtype[Any]:
    for name, known in DLPACK_TYPES.items():
        if known == (code, bits) and lanes == 1:
            return dtype_named(name)
    raise InputError(f"Kiln has no type for DLPack's code {code} with {bits * lanes} bits; it has {', '.join(NAMES)}")

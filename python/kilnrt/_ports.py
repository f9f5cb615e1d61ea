"""Inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native
from ._dtypes import NAMES, dtype_named, name_of
from ._errors import InputError

INPUT, OUTPUT = 0, 1
ROLES = ("input", "output")


@dataclass(frozen=True)
class Port:
    """An input or an output. An open axis has a name or formula for its size; `shape` is None if the rank is open."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None

    def __str__(self) -> str:
        return f'"{self.name}" {describe(self.dtype, self.shape)}'


def describe(dtype: np.dtype[Any], shape: Sequence[int | str] | None) -> str:
    return f"{name_of(dtype)}[{'...' if shape is None else ', '.join(map(str, shape))}]"


def ports_of(handle: _native.Network | _native.Engine, side: int) -> tuple[Port, ...]:
    return tuple(
        Port(name, dtype_named(NAMES[code]), None if axes is None else tuple(n if n >= 0 else dim for n, dim in axes))
        for name, code, axes in handle.ports(side)
    )


def depends_on_data(port: Port) -> bool:
    return port.shape is None or any(isinstance(size, str) and "?" in size for size in port.shape)


class Ports:
    """Those of an engine, by side and then by name or index."""

    def __init__(self, engine: _native.Engine) -> None:
        self.sides = ports_of(engine, INPUT), ports_of(engine, OUTPUT)
        self.indices = [{port.name: index for index, port in enumerate(side)} for side in self.sides]

    def has(self, side: int, name: str) -> bool:
        return name in self.indices[side] or name.removesuffix(":0") in self.indices[side]

    def index(self, side: int, key: str | int) -> int:
        if key in self.indices[side]:
            return self.indices[side][str(key)]
        if isinstance(key, str) and key.removesuffix(":0") in self.indices[side]:  # As TensorFlow writes it.
            return self.indices[side][key.removesuffix(":0")]
        if not isinstance(key, str) and 0 <= key < len(self.sides[side]):
            return key
        shown = f'"{key}"' if isinstance(key, str) else key
        raise InputError(f"there is no {ROLES[side]} {shown}; the network has {self.listed(side)}")

    def listed(self, side: int) -> str:
        return ", ".join(map(str, self.sides[side])) or "none"

    def title(self, side: int, index: int) -> str:
        return f'{ROLES[side]} "{self.sides[side][index].name}"'

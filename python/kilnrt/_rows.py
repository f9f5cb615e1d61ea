"""Running rows, each of which is one sample, whatever batch the plan was built for."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ._arrays import Array, converted
from ._engine import Engine
from ._errors import InputError
from ._ports import Port

Row = dict[str, Array]


def fits(port: Port, array: Array) -> bool:
    sizes = (port.shape or ())[1:]
    return array.ndim == len(sizes) and all(
        isinstance(size, str) or size == given for size, given in zip(sizes, array.shape, strict=True)
    )


def batch_range(engine: Engine) -> tuple[int, int]:
    """The least and the greatest batch that every input takes."""
    least, greatest = 1, sys.maxsize
    for size in (port.shape[0] for port in engine.inputs if port.shape):
        if isinstance(size, int):
            return size, size
        with suppress(InputError):  # A formula has no range of its own.
            low, _, high = engine._native.dim(size)
            least, greatest = max(least, low), min(greatest, high)
    return least, greatest


class RowRunner:
    """Every input and output must have the batch as its first axis, and a row's results must not depend on others."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        for port in (*engine.inputs, *engine.outputs):
            if port.shape == ():
                raise InputError(f"{port} has no axis for the batch; fix an input with `constants`")
        self.least_batch, self.greatest_batch = batch_range(engine)

    def checked(self, values: Any) -> Row:
        """One sample's inputs, as arrays."""
        if not isinstance(values, Mapping):
            raise InputError(f"give a value for each input by name: {', '.join(map(str, self.engine.inputs))}")
        row = {}
        for port in self.engine.inputs:
            if port.name not in values:
                raise InputError(f"no value was given for input {port}; there are {', '.join(map(str, values))}")
            value = values[port.name]
            array = value if isinstance(value, np.ndarray) else converted(value, port.dtype)
            if array.dtype != port.dtype or not fits(port, array):
                raise InputError(f"input {port} cannot take {array.dtype}{list(array.shape)} as one sample")
            row[port.name] = array
        return row

    def run(self, rows: Sequence[Row]) -> list[Row]:
        """The outputs of each row, in order. Rows of equal shapes run together."""
        groups: dict[tuple[tuple[int, ...], ...], list[int]] = {}
        for index, row in enumerate(rows):
            groups.setdefault(tuple(array.shape for array in row.values()), []).append(index)
        results: dict[int, Row] = {}
        for indices in groups.values():
            for start in range(0, len(indices), self.greatest_batch):
                some = indices[start : start + self.greatest_batch]
                batch = [rows[index] for index in some]
                outputs = self.run_batch(batch + [batch[-1]] * (self.least_batch - len(batch)))
                results.update(zip(some, outputs, strict=False))
        return [results[index] for index in range(len(rows))]

    def run_batch(self, rows: Sequence[Row]) -> list[Row]:
        outputs = self.engine.run({name: np.stack([row[name] for row in rows]) for name in rows[0]})
        for name, array in outputs.items():
            if array.shape[:1] != (len(rows),):
                raise InputError(
                    f'output "{name}" is {list(array.shape)} for {len(rows)} samples, so it cannot be split into rows; '
                    "leave it out with `outputs`"
                )
        return [{name: array[index] for name, array in outputs.items()} for index in range(len(rows))]

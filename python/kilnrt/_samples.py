"""What `calibrate` may be, as samples for the library."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ._arrays import dense, on_host
from ._dtypes import code_of, dtype_named
from ._errors import InputError
from ._images import frame_of, is_picture
from ._options import logger
from ._ports import Port

Sample = dict[str, Any]


def arrays_in(path: Path) -> Any:
    try:
        arrays = np.load(path, mmap_mode="r")
        return arrays if isinstance(arrays, np.ndarray) else dict(arrays)
    except (OSError, EOFError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: cannot be read as arrays: {error}") from None


def sources_in(given: Any) -> Iterator[Any]:
    """Arrays, dicts or tuples of arrays, and images."""
    if isinstance(given, str | os.PathLike):
        path = Path(given)
        if path.is_dir():
            files = sorted(each for each in path.rglob("*") if each.is_file() and not each.name.startswith("."))
            arrays = [each for each in files if each.suffix in (".npy", ".npz")]
            images = [each for each in files if each.suffix.lower() in (".jpg", ".jpeg", ".png", ".bmp")]
            if not arrays and not images:
                raise InputError(f"{path}: is a folder without images, .npy or .npz files to calibrate with")
            for file in max(arrays, images, key=len):  # The fewer are strays, such as labels or a plot.
                yield from sources_in(file)
        elif not path.exists():
            raise InputError(f"{path}: there is no such file or folder to calibrate with")
        else:
            yield arrays_in(path) if path.suffix in (".npy", ".npz") else path
    elif isinstance(given, Mapping | tuple) or hasattr(given, "shape") or is_picture(given):
        yield given
    else:
        for each in given:
            yield from sources_in(each)


def batches_of(arrays: Sample, inputs: Sequence[Port], dims: Mapping[str, Any]) -> Iterator[Sample]:
    """Arrays hold several samples if the network takes a smaller batch, or if they have one axis more than it takes."""
    first = next((port for port in inputs if arrays[port.name].ndim), None)
    if first is None or first.shape is None:
        yield arrays
        return
    rows = len(arrays[first.name])
    stacked = arrays[first.name].ndim > len(first.shape)
    size: Any = 1 if stacked else first.shape[0]
    batch = max(min(size if isinstance(size, int) else int(np.median(dims.get(size, 1))), rows), 1)
    for start in range(0, rows, batch):
        part = start if stacked else slice(min(start, rows - batch), start + batch)
        yield {name: each[part] if each.shape[:1] == (rows,) else each for name, each in arrays.items()}


class Samples:
    def __init__(self, given: Any, inputs: Sequence[Port], options: Mapping[str, Any]) -> None:
        fixed = options.get("shapes") or {}
        inputs = [
            Port(port.name, port.dtype, tuple(fixed[port.name])) if port.name in fixed else port for port in inputs
        ]
        self._types = {port.name: port.dtype for port in inputs}
        if options.get("io_type") == "f16":
            self._types = {
                name: dtype_named("float16") if each == np.float32 else each for name, each in self._types.items()
            }
        self.all: list[Sample] = []
        self._lent: Any = None
        if isinstance(given, tuple) and len(inputs) == 1 and len({np.shape(each)[1:] for each in given}) == 1:
            given = list(given)  # Samples of one kind, rather than an input and its labels.
        for source in sources_in(given):
            values = source if isinstance(source, tuple) else (source,)
            named = source if isinstance(source, Mapping) else dict(zip(self._types, values, strict=False))
            if missing := [name for name in self._types if name not in named]:
                raise InputError(f'a sample to calibrate with has no input "{missing[0]}"; give dicts by name')
            if any(isinstance(each, str | os.PathLike) or is_picture(each) for each in named.values()):
                self.all.append(dict(named))
            else:
                arrays = {name: self._typed(name, named[name]) for name in self._types}
                self.all += batches_of(arrays, inputs, options.get("dims") or {})

    def _typed(self, name: str, value: Any) -> Any:
        array = on_host(value.detach().cpu() if hasattr(value, "detach") else value)
        return (
            array.astype(self._types[name], copy=False) if array.dtype.kind == self._types[name].kind == "f" else array
        )

    def read(self, sample: int, name: str) -> tuple[Any, ...] | None:
        """The fields of a kiln_tensor, or of a kiln_image. None for an image file that cannot be read."""
        value = self.all[sample][name]
        if isinstance(value, str | os.PathLike) or is_picture(value):
            try:
                self._lent = frame_of(value, "rgb", None, None)
            except InputError as error:
                logger.warning("%s; it is skipped", error)
                return None
            return self._lent.fields
        array = self._lent = dense(self._typed(name, value))
        return code_of(array.dtype), array.shape, array.ctypes.data, array.nbytes

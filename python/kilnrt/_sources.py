"""Where models and plans come from: files and memory."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from ._errors import InputError
from ._options import FilePath, Listener, encoded

Bytes = bytes | bytearray | memoryview
Result = TypeVar("Result")


class Message(Protocol):
    """Such as `onnx.ModelProto`."""

    def SerializeToString(self) -> bytes: ...


Model = FilePath | Bytes | Message


class MappedFiles:
    """A network or plan reads its weights from its files for as long as it lives. Exporters write over files."""

    def __init__(self, *paths: FilePath) -> None:
        self.then = {path: path.stat() for path in (Path(each).absolute() for each in paths) if path.exists()}

    def expect_unchanged(self) -> None:
        for path, then in self.then.items():
            try:
                now = path.stat()
            except OSError:
                continue  # A file that was removed or replaced lives on in its mapping.
            if (now.st_mtime_ns, now.st_size) != (then.st_mtime_ns, then.st_size) and os.path.samestat(now, then):
                raise InputError(f"{path} has been written to since it was loaded; load it again")


def files_of(model: Any, weights: FilePath | None) -> list[FilePath]:
    """A Darknet cfg takes the weights beside it, unless others are named."""
    if isinstance(model, str | os.PathLike):
        return [model, weights or Path(model).absolute().with_suffix(".weights")]
    return [weights] if weights else []


def read_model(
    model: Any,
    from_file: Callable[[bytes, list[bytes], Listener], Result],
    from_memory: Callable[[int, int, list[bytes], Listener], Result],
    words: list[bytes],
    listener: Listener,
) -> Result:
    if isinstance(model, str | os.PathLike):
        return from_file(encoded(model), words, listener)
    data = np.frombuffer(content_of(model), np.uint8)
    return from_memory(data.ctypes.data, data.size, words, listener)


def content_of(model: Any) -> Bytes:
    """Of a model that is no path."""
    if hasattr(model, "SerializeToString"):
        try:
            model = model.SerializeToString()
        except Exception as error:
            advice = "save one over 2 GB with external data, and give its path"
            raise InputError(f"the model cannot be serialised ({error}); {advice}") from error
    if not isinstance(model, Bytes):
        raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
    return model

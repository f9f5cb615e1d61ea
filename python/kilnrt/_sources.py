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


class MappedFile:
    """A network or plan reads its weights from its file for as long as it lives. Exporters write over files."""

    def __init__(self, path: FilePath) -> None:
        self.path = Path(path).absolute()
        self.then = self.path.stat()

    def expect_unchanged(self) -> None:
        try:
            now = self.path.stat()
        except OSError:
            return  # A file that was removed or replaced lives on in its mapping.
        changed = (now.st_mtime_ns, now.st_size) != (self.then.st_mtime_ns, self.then.st_size)
        if changed and os.path.samestat(now, self.then):
            raise InputError(f"{self.path} has been written to since it was loaded; load it again")


def read_model(
    model: Any,
    from_file: Callable[[bytes, list[bytes], Listener], Result],
    from_memory: Callable[[int, int, list[bytes], Listener], Result],
    words: list[bytes],
    listener: Listener,
) -> Result:
    if isinstance(model, str | os.PathLike):
        return from_file(encoded(model), words, listener)
    if hasattr(model, "SerializeToString"):
        try:
            model = model.SerializeToString()
        except Exception as error:
            advice = "save one over 2 GB with external data, and give its path"
            raise InputError(f"the model cannot be serialised ({error}); {advice}") from error
    if not isinstance(model, Bytes):
        raise TypeError(f"a model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}")
    data = np.frombuffer(model, np.uint8)
    return from_memory(data.ctypes.data, data.size, words, listener)

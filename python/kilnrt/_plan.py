"""What a build gives."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import _native
from ._options import FilePath, encoded
from ._sources import Bytes, MappedFiles


class Plan:
    """A network with its kernels chosen. Immutable. It holds code, so trust it as you would a library."""

    def __init__(self, handle: _native.Plan, files: MappedFiles | None = None) -> None:
        self._native = handle
        self._files = files

    @classmethod
    def load(cls, path: FilePath) -> Plan:
        return cls(_native.Plan.load(encoded(path)), MappedFiles(path))

    @classmethod
    def from_bytes(cls, data: Bytes) -> Plan:
        array = np.frombuffer(data, np.uint8)
        return cls(_native.Plan.from_bytes(array.ctypes.data, array.size))

    def save(self, path: FilePath) -> None:
        """A file that exists stays as it was unless this succeeds."""
        self._handle().save(encoded(path))

    def __bytes__(self) -> bytes:
        return self._handle().to_bytes()

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan.from_bytes, (bytes(self),)

    def _handle(self) -> _native.Plan:
        if self._files:
            self._files.expect_unchanged()
        return self._native

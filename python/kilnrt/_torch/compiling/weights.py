"""Notices when weights that an engine was built with have changed.

A tensor's version misses a write through `.data`, and a batch norm's update of its statistics. So the storage is marked
as copy-on-write, with no second owner: PyTorch takes the mark off whenever it hands the memory out for writing, and
nothing is copied or moved. Whether a weight whose mark has gone really differs is settled by its digest.
"""

from __future__ import annotations

import hashlib
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

is_marked, address_of, offset_of = torch._C._is_cow_tensor, torch._C._data_address, torch.Tensor.storage_offset


class Marks:
    """Engines share weights, so each must be able to tell its own mark from one that was set after a write."""

    count = 0
    serials: ClassVar[weakref.WeakKeyDictionary[Any, int]] = weakref.WeakKeyDictionary()
    lock = threading.Lock()

    @classmethod
    def on(cls, tensor: torch.Tensor) -> int | None:
        return cls.serials.get(tensor.untyped_storage()) if is_marked(tensor) else None

    @classmethod
    def set(cls, tensor: torch.Tensor) -> int | None:
        """None for memory that is not PyTorch's alone: NumPy's, a mapped file's, or shared with another process."""
        storage = tensor.untyped_storage()
        if not storage.resizable() or storage.nbytes() == 0:
            return None
        with cls.lock:
            if cls.on(tensor) is None:
                try:
                    torch._lazy_clone(tensor.detach())
                except RuntimeError:
                    return None
                cls.count += 1
                cls.serials[storage] = cls.count
            return cls.serials[storage]


def bytes_of(tensor: torch.Tensor) -> Any:
    """A copy, dense and in host memory. NumPy must not see the tensor itself, or it could no longer be marked."""
    copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())
    return copy.view(-1).view(torch.uint8).numpy()


def digest_of(tensor: torch.Tensor) -> bytes:
    return hashlib.sha1(bytes_of(tensor), usedforsecurity=False).digest()


def bits_of(tensor: torch.Tensor) -> torch.Tensor:
    """NaN then equals itself."""
    return tensor.detach().view({1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.itemsize])


def places_of(weights: Sequence[torch.Tensor]) -> tuple[int, ...]:
    return (*map(address_of, weights), *map(offset_of, weights))


@dataclass
class Record:
    digest: bytes
    serial: int | None
    copy: torch.Tensor | None  # If it cannot be marked.


class Snapshot:
    """What weights held at one time."""

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        digests = list(map(digest_of, weights))
        self.records = list(map(self.record, weights, digests))
        self.count = Marks.count if all(record.serial for record in self.records) else None

    @staticmethod
    def record(weight: torch.Tensor, digest: bytes) -> Record:
        serial = Marks.set(weight)
        copy = None if serial else bits_of(weight).clone()
        return Record(digest, serial, copy)

    def copied_bytes(self) -> int:
        return sum(record.copy.nbytes for record in self.records if record.copy is not None)

    def changed(self, weights: Sequence[torch.Tensor]) -> list[int]:
        """Which of the weights differ. They must lie where those of the snapshot did."""
        if self.count == Marks.count and all(map(is_marked, weights)):
            return []
        changed = []
        for i, (weight, record) in enumerate(zip(weights, self.records, strict=True)):
            if record.copy is not None:
                if not torch.equal(bits_of(weight), record.copy):
                    changed.append(i)
            elif Marks.on(weight) != record.serial:
                if digest_of(weight) == record.digest:
                    self.records[i] = self.record(weight, record.digest)
                else:
                    changed.append(i)
        self.count = Marks.count if not changed and all(record.serial for record in self.records) else None
        return changed

"""Finds a tensor among others by its values, since an export keeps neither every name nor every tensor."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._arrays import Array

COLUMNS, ROWS = 61, 4  # A prime, so that a column is no channel or corner.
MASKED = -9000  # Attention masks are -10,000 or less.


def as_tensor(values: Any) -> Any:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        return torch.view_as_real(values.resolve_conj()) if values.is_complex() else values
    if values.dtype.names:  # bfloat16, without ml_dtypes.
        return torch.from_numpy(np.array(values).view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(np.require(values, np.float32, "W"))


def tamed(values: Any) -> Any:
    """Flat, and on a logarithmic scale if a mask or an infinity would outweigh all other elements."""
    flat = as_tensor(values).reshape(-1).float()
    if not flat.numel() or (flat.min() > MASKED and flat.max() < 1e30):
        return flat
    flat = flat.nan_to_num(nan=1e20).clamp(-1e30, 1e30)
    return flat.sign() * flat.abs().log1p()


def distance(a: Any, b: Any) -> float:
    """The norm of the difference, relative to the larger of the two norms."""
    norms = [float(torch.linalg.vector_norm(each, dtype=torch.float64)) for each in (a - b, a, b)]
    return norms[0] and norms[0] / max(norms[1:])


def gap(a: Any, b: Any) -> float:
    """Between two results, each a tensor or an array. Infinite if the shapes differ."""
    return distance(tamed(a), tamed(b)) if tuple(a.shape) == tuple(b.shape) else math.inf


def gaps(ours: Sequence[Any], theirs: Sequence[Any]) -> list[float]:
    return list(map(gap, ours, theirs)) if len(ours) == len(theirs) else [math.inf] * max(len(ours), 1)


@functools.cache
def projection(bits: int) -> Any:
    return torch.from_numpy(np.random.default_rng(0).standard_normal((1 << bits, ROWS), np.float32))


@dataclass(frozen=True)
class Sketch:
    """A few hundred random sums of the elements. Sketches lie as far apart as their tensors do, give or take."""

    shape: tuple[int, ...]
    sums: Array

    @staticmethod
    def of(values: Any) -> Sketch:
        flat = tamed(values)
        rows = torch.nn.functional.pad(flat, (0, -len(flat) % COLUMNS)).view(-1, COLUMNS)
        sums = projection(len(rows).bit_length())[: len(rows)].T @ rows
        return Sketch(tuple(values.shape), sums.numpy().astype(np.float64).ravel())

    def distance(self, other: Sketch) -> float:
        apart = float(np.linalg.norm(self.sums - other.sums))
        return apart and apart / float(max(np.linalg.norm(self.sums), np.linalg.norm(other.sums)))


class Pool:
    def __init__(self, sketches: dict[str, Sketch]) -> None:
        self.sketches = sketches
        self.by_size: defaultdict[int, list[str]] = defaultdict(list)
        for name, sketch in sketches.items():
            self.by_size[math.prod(sketch.shape)].append(name)

    def matches(self, sketch: Sketch, bound: float, same_shape: bool = False) -> list[str]:
        return [
            name
            for name in self.by_size[math.prod(sketch.shape)]
            if (not same_shape or self.sketches[name].shape == sketch.shape)
            and sketch.distance(self.sketches[name]) <= bound
        ]

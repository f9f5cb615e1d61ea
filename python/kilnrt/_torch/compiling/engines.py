"""Keeps a piece's engines. Dynamo gives one graph to all modules of a kind, so the weights choose among them."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..._options import logger
from .weights import Snapshot, places_of

# Once so many engines in a row were outdated within so few calls each, what keeps changing becomes an input.
MOST_WASTED, FEW_CALLS = 3, 2
NOTABLE_BYTES = 1 << 20

Tensors = Sequence[torch.Tensor]
Key = tuple[int, ...]
Builder = Callable[[Mapping[int, torch.Tensor]], Any]


@dataclass
class Built:
    launch: Any
    indices: list[int]  # Of what it holds as constants, among the weights and then the numbers.
    snapshot: Snapshot | None
    numbers: list[str]
    watchers: list[weakref.ref[Any]] = field(default_factory=list)
    calls: int = 0


def note_freed(owner: weakref.ref[Engines], key: Key, changed: list[int], index: int, storage: Any) -> None:
    """This may run in any thread, at any time."""
    changed.append(index)
    if (engines := owner()) and (built := engines.built.pop(key, None)):
        engines.outdated.append((built.calls, changed, built.watchers))  # Those go on adding to the list.


class Engines:
    def __init__(self, title: str, weight_count: int, frozen: bool) -> None:
        self.title, self.weight_count, self.frozen = title, weight_count, frozen
        self.built: dict[Key, Built] = {}
        self.varying: set[int] = set()
        self.outdated: list[tuple[int, list[int], Any]] = []  # Their calls, and what changed.
        self.wasted = 0
        self.lock = threading.Lock()

    def find(self, weights: Tensors, numbers: Tensors, build: Builder) -> tuple[Any, Tensors]:
        """What runs the engine, and the weights and numbers that it takes as inputs."""
        with self.lock:
            fixed, values, passed = self.divide(weights, numbers)
            key = places_of(fixed)
            built = self.built.get(key)
            if built and (changed := self.changes(built, fixed, values)):
                logger.info("%s: %d of its weights have changed", self.title, len(changed))
                self.outdated.append((built.calls, changed, None))
                self.built.pop(key, None)
                built = None
            if built is None:
                self.learn()
                fixed, values, passed = self.divide(weights, numbers)
                constants = {i: x for i, x in enumerate((*weights, *numbers)) if i not in self.varying}
                built = self.keep(build(constants), list(constants), fixed, values)
            built.calls += 1
        return built.launch, passed

    def divide(self, weights: Tensors, numbers: Tensors) -> tuple[Tensors, list[str], Tensors]:
        values = [x.item().hex() for i, x in enumerate(numbers, self.weight_count) if i not in self.varying]
        if not self.varying:
            return weights, values, ()
        passed = [x for i, x in enumerate((*weights, *numbers)) if i in self.varying]
        return [x for i, x in enumerate(weights) if i not in self.varying], values, passed

    @staticmethod
    def changes(built: Built, weights: Tensors, values: list[str]) -> list[int]:
        changed = built.snapshot.changed(weights) if built.snapshot else []
        changed += [len(weights) + i for i, value in enumerate(values) if value != built.numbers[i]]
        return [built.indices[i] for i in changed]

    def learn(self) -> None:
        while self.outdated:
            calls, changed, _ = self.outdated.pop(0)
            self.wasted = self.wasted + 1 if calls <= FEW_CALLS else 0
            if self.wasted >= MOST_WASTED:
                self.varying.update(changed)
                self.built.clear()
                if count := sum(index < self.weight_count for index in changed):
                    advice = "so the engine now reads them on every call, which is slower"
                    logger.warning("%s: %d of its weights keep changing, %s", self.title, count, advice)

    def keep(self, launch: Any, indices: list[int], weights: Tensors, values: list[str]) -> Built:
        snapshot = None if self.frozen else Snapshot(weights)
        if snapshot and snapshot.copied_bytes() > NOTABLE_BYTES:
            logger.warning(
                "%s: %.0f MB of weights lie in memory that is not PyTorch's alone, such as a mapped file, so each call "
                'compares them with a copy; compile copy.deepcopy(model), or give options={"frozen": True}',
                self.title,
                snapshot.copied_bytes() / 1e6,
            )
        key = places_of(weights)
        built = self.built[key] = Built(launch, indices, snapshot, values)
        on_free = functools.partial(note_freed, weakref.ref(self), key, [])
        for index, weight in zip(indices, weights, strict=False):
            built.watchers.append(weakref.ref(weight.untyped_storage(), functools.partial(on_free, index)))
        return built

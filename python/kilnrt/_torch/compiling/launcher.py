"""Runs an engine on PyTorch's tensors. Whatever follows from the sizes is worked out once, as calls must be cheap."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ... import _native
from ..._cuda import DEFAULT_STREAM
from ..._engine import Engine
from ..._errors import InputError, InternalError
from ..._ports import INPUT, OUTPUT, depends_on_data
from .model import Port
from .sizes import Layout

MOST_SHAPES = 256
# A CUDA graph that the user has captured goes on using its context's memory, for who knows how long.
CAPTURED: list[Any] = []


@dataclass(slots=True)
class Slot:
    """A port at one set of sizes."""

    port: Port
    layout: Layout
    strides: tuple[int, ...]  # As the engine has them.
    shape: tuple[int, ...]  # In the engine's order of axes.
    bytes: int

    @classmethod
    def of(cls, port: Port, values: dict[Any, int]) -> Slot:
        layout = port.layout.at(values)
        shape = tuple(layout.shape[axis] for axis in port.order)
        return cls(port, layout, layout.dense_strides(port.order), shape, math.prod(shape) * layout.dtype.itemsize)


@dataclass(slots=True)
class Slots:
    inputs: list[Slot]
    outputs: list[Slot]
    carriers: list[tuple[int, int]]
    odd_outputs: list[int]  # Those that PyTorch expects with gaps, or in another order.


@dataclass(slots=True)
class Worker:
    context: _native.Context
    slots: Slots | None = None  # Whose shapes are set.


class Launcher:
    def __init__(
        self, engine: Engine, symbols: Sequence[Any], inputs: list[Port], outputs: list[Port], carried: list[Any]
    ) -> None:
        def slots_at(sizes: tuple[int, ...]) -> Slots:
            values = dict(zip(symbols, sizes, strict=True))
            made = [Slot.of(port, values) for port in outputs]
            odd = [i for i, slot in enumerate(made) if slot.layout.offset or slot.strides != slot.layout.strides]
            return Slots([Slot.of(port, values) for port in inputs], made, [(values[s], 0) for s in carried], odd)

        self.slots_at = functools.lru_cache(MOST_SHAPES)(slots_at)
        self.engine = engine._native  # Without its plan, which holds the weights once more.
        self.device = torch.device(engine.device)
        self.gpu = self.device.index
        self.foreseen = [not depends_on_data(port) for port in engine.outputs]
        self.idle: defaultdict[int, list[Worker]] = defaultdict(list)  # By stream.

    def __call__(self, sizes: tuple[int, ...], tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        slots = self.slots_at(sizes)
        stream = 0 if self.gpu is None else torch._C._cuda_getCurrentRawStream(self.gpu) or DEFAULT_STREAM
        idle = self.idle[stream]
        try:
            worker = idle.pop()
        except IndexError:
            worker = Worker(_native.Context.create(self.engine))
        if stream > DEFAULT_STREAM and torch.cuda.is_current_stream_capturing():
            idle = CAPTURED
        try:
            return self.run(worker, slots, tensors, stream)
        finally:
            idle.append(worker)

    def run(self, worker: Worker, slots: Slots, tensors: Sequence[torch.Tensor], stream: int) -> list[torch.Tensor]:
        """PyTorch reuses memory only in the order of its stream, so nothing need be kept alive once it is queued."""
        context, device = worker.context, self.device
        if worker.slots is not slots:
            self.set_shapes(worker, slots)
        operands = list(tensors)
        for i, slot in enumerate(slots.inputs):
            x, layout = operands[i], slot.layout
            if x.stride() != slot.strides or x.shape != layout.shape or x.dtype != layout.dtype or x.device != device:
                x = operands[i] = self.conformed(x, slot)
            context.bind(INPUT, i, x.data_ptr(), slot.bytes)
        results = []
        for i, slot in enumerate(slots.outputs):
            y = torch.empty_strided(slot.layout.shape, slot.strides, dtype=slot.layout.dtype, device=device)
            context.bind(OUTPUT, i, y.data_ptr(), slot.bytes)
            results.append(y)
        if stream:
            context.enqueue(stream)
        else:
            context.run()
        for i in slots.odd_outputs:
            results[i] = laid_out(results[i], slots.outputs[i].layout)
        return results

    def set_shapes(self, worker: Worker, slots: Slots) -> None:
        worker.slots = None
        for i, shape in enumerate([*(slot.shape for slot in slots.inputs), *slots.carriers]):
            worker.context.set_shape(i, shape)
        for i, slot in enumerate(slots.outputs):
            if self.foreseen[i] and (shape := tuple(worker.context.shape(OUTPUT, i))) != slot.shape:
                raise InternalError(f'"{slot.port.node.name}" is {list(shape)}, but {list(slot.shape)} in PyTorch')
        worker.slots = slots

    def conformed(self, x: torch.Tensor, slot: Slot) -> torch.Tensor:
        if x.shape != slot.layout.shape or x.dtype != slot.layout.dtype:
            raise InputError(
                f'"{slot.port.node.name}" is {x.dtype}{list(x.shape)}, but was traced as {slot.layout.dtype}'
                f"{list(slot.layout.shape)}; if a custom operator made it, mend what its register_fake returns"
            )
        return x.to(self.device).permute(slot.port.order).contiguous()


def laid_out(tensor: torch.Tensor, layout: Layout) -> torch.Tensor:
    reach = sum(max(size - 1, 0) * stride for size, stride in zip(layout.shape, layout.strides, strict=True))
    return (
        tensor.new_empty(layout.offset + reach + 1)
        .as_strided(layout.shape, layout.strides, layout.offset)
        .copy_(tensor)
    )

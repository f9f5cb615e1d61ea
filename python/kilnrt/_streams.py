"""Keeps a context's runs in order with the callers' streams, and their memory alive meanwhile."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from . import _native
from ._arrays import View
from ._cuda import DEFAULT_STREAM, Event, Gpu
from ._device_array import DeviceArray, Returns

MOST_IN_FLIGHT = 64  # Each run holds its inputs, so a caller that is far ahead of the GPU must wait.


def stream_for(views: Collection[View], gpu: Gpu) -> int:
    """The current stream of the first array's framework that has one, or else the first that an array names."""
    for view in views:
        if current := view.framework.current_stream(gpu.ordinal):
            return current
    return next((view.stream for view in views if view.stream), DEFAULT_STREAM)


class Traffic:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.stream = DEFAULT_STREAM  # Of the last run.
        self.captured = False  # Whether that went into a CUDA graph, which then needs the context's memory.
        self._end: Event | None = None
        self._in_flight: deque[tuple[Event, list[View]]] = deque()
        self._returns: Returns = []

    def enqueue(self, context: _native.Context, views: list[View], stream: int) -> None:
        gpu = self.gpu
        named = {view.stream for view in views if view.stream and view.stream != stream}
        current = {framework.current_stream(gpu.ordinal) for framework in {view.framework for view in views}}
        with gpu.current():
            self.stream, self.captured = stream, gpu.capturing(stream)
            if self.captured:  # A capture cannot depend on work outside it.
                self._end = None
                context.enqueue(stream)
                return
            self._tidy(stream)
            for producer in (named | current) - {stream}:
                if producer:
                    gpu.order(producer, stream)
            try:
                context.enqueue(stream)
            finally:  # A run that fails may have begun.
                self._end = gpu.record(stream)
                self._in_flight.append((self._end, views))
            for producer in named:  # The array interface lets a producer go on writing in its own stream.
                self._end.precede(producer)

    def ran_to_end(self) -> None:
        self._end = None
        self._in_flight.clear()

    def before_own_stream(self) -> None:
        """For a run on the context's own stream, which no caller's work is in order with."""
        if self._returns:
            with self.gpu.current():
                self._tidy(0)

    def holds_memory(self) -> bool:
        return bool(self._in_flight)

    def lend(self, buffer: _native.Buffer, dtype: np.dtype[Any], shape: Sequence[int]) -> DeviceArray:
        return DeviceArray(buffer, dtype, shape, self.gpu, self.stream, self._end, self._returns)

    def _tidy(self, stream: int) -> None:
        """Lets go of inputs that have been read, and of outputs that a run on this stream may write over."""
        while self._in_flight and (len(self._in_flight) >= MOST_IN_FLIGHT or self._in_flight[0][0].passed()):
            self._in_flight[0][0].wait()
            self._in_flight.popleft()
        count = len(self._returns)  # Other threads may be adding to it.
        # A consumer's stream may be gone by now, so it cannot be waited for alone.
        if any(user != stream for _, user in self._returns[:count]):
            self.gpu.wait_for_all()
        del self._returns[:count]

"""Plans on Ray: a stage for Ray Data, and a deployment for Ray Serve. Each worker has one engine."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from ._dtypes import name_of
from ._engine import Engine
from ._errors import InputError
from ._options import EngineOptions, FilePath, words_of
from ._plan import Plan
from ._rows import Row, RowRunner

__all__ = ["deployment", "infer"]


def infer(
    dataset: Any,
    plan: Plan | Engine | FilePath,
    *,
    batch_size: int = 32,
    workers: int = 1,
    gpus: float = 0,
    **options: Unpack[EngineOptions],
) -> Any:
    """Gives the dataset with the plan's outputs in the place of the columns that are named as its inputs.

    Each worker takes `gpus` GPUs and `threads` cores. A path must be one that every worker can read.
    """
    import ray.data

    return dataset.map_batches(
        KilnStage,
        fn_constructor_args=(_portable(plan), _worker_options(options, gpus)),
        batch_size=batch_size,
        batch_format="numpy",
        compute=ray.data.ActorPoolStrategy(size=workers),
        **_resources(options, gpus),
    )


def deployment(
    plan: Plan | Engine | FilePath,
    *,
    batch_size: int = 32,
    wait_seconds: float = 0.005,
    workers: int = 1,
    gpus: float = 0,
    **options: Unpack[EngineOptions],
) -> Any:
    """Gives an application for `ray.serve.run`.

    A request is one sample: its inputs by name, through a handle or as JSON. Up to `batch_size` requests that come
    within `wait_seconds` run together.
    """
    from ray import serve

    @serve.deployment(
        num_replicas=workers, max_ongoing_requests=2 * batch_size, ray_actor_options=_resources(options, gpus)
    )
    class Kiln(_Replica):
        @serve.batch(max_batch_size=batch_size, batch_wait_timeout_s=wait_seconds)
        async def batched(self, rows: list[Row]) -> list[Row | InputError]:
            return await asyncio.to_thread(self.run_apart_if_need_be, rows)

    return Kiln.bind(_portable(plan), _worker_options(options, gpus))  # type: ignore[attr-defined]


def _absolute(path: FilePath) -> str:
    """A worker has another working folder."""
    return os.path.abspath(path)  # noqa: PTH100


def _portable(plan: Plan | Engine | FilePath) -> Plan | str:
    if isinstance(plan, Plan | Engine):
        return plan if isinstance(plan, Plan) else plan.plan
    return _absolute(plan)


def _resources(options: EngineOptions, gpus: float) -> dict[str, float]:
    return {"num_cpus": options.get("threads") or 1, "num_gpus": gpus}


def _worker_options(options: EngineOptions, gpus: float) -> EngineOptions:
    words_of(options, EngineOptions)  # A mistake shows here rather than in a worker's log.
    settled: EngineOptions = {"device": "cuda" if gpus else "cpu", **options, "threads": options.get("threads") or 1}
    settled["plugins"] = [_absolute(library) for library in options.get("plugins") or ()]
    if timing_cache := options.get("timing_cache"):
        settled["timing_cache"] = _absolute(timing_cache)
    return settled


class _Worker:
    def __init__(self, plan: Plan | str, options: EngineOptions) -> None:
        self.runner = RowRunner(Engine(plan if isinstance(plan, Plan) else Plan.load(plan), **options))


class KilnStage(_Worker):
    """Ray shows this name in its progress and its logs."""

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        engine = self.runner.engine
        inputs = {port.name for port in engine.inputs}
        columns = {name: column for name, column in batch.items() if name not in inputs}
        values = (dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True))
        results = self.runner.run([self.runner.checked(row) for row in values])
        for port in engine.outputs:
            if port.name in columns:
                raise InputError(f'the column "{port.name}" would be replaced by the output of that name; rename it')
            arrays = [result[port.name] for result in results]
            columns[port.name] = np.stack(arrays) if len({array.shape for array in arrays}) == 1 else arrays
        return columns


class _Replica(_Worker):
    batched: Any  # `deployment` adds it, with its own sizes.

    def run_apart_if_need_be(self, rows: list[Row]) -> list[Row | InputError]:
        """One request's bad values must not fail those that it was batched with."""
        try:
            return [*self.runner.run(rows)]
        except InputError as error:
            return [error] if len(rows) == 1 else [self.run_apart_if_need_be([row])[0] for row in rows]

    async def answer(self, values: Any) -> Row:
        result: Row | InputError = await self.batched(self.runner.checked(values))
        if isinstance(result, InputError):
            raise result
        return result

    async def __call__(self, request: Any) -> Any:
        from starlette.requests import Request
        from starlette.responses import JSONResponse

        if not isinstance(request, Request):
            return await self.answer(request)
        try:
            outputs = await self.answer(await request.json())
        except ValueError as error:
            return JSONResponse({"error": str(error)}, status_code=400)
        return JSONResponse({name: _as_json(array) for name, array in outputs.items()})


def _as_json(array: Any) -> Any:
    """JSON has no NaN and no infinity, so they become null."""
    if name_of(array.dtype) == "bfloat16":
        array = (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return np.where(np.isfinite(array), np.asarray(array).astype(object), np.array(None)).tolist()

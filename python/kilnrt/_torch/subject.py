"""The module under examination."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from .._difference import Difference, Stage
from .flat import Flat
from .recording import Meddling, Recorder, Run, dense_tensors
from .state import Snapshot, seed_all


class Subject:
    """Every run starts from the state in which the module was given, and with known seeds."""

    def __init__(self, module: Any, example_inputs: Any) -> None:
        self.module, self.flat = module, Flat(module, example_inputs)
        self.parts: dict[str, Any] = dict(module.named_modules())
        self.snapshot = Snapshot(module)
        self.in_training = [part for part, training in self.snapshot.parts.items() if training]
        self.stubborn: list[Any] = []  # Those that eval() leaves in training mode.

    def prepare(self, evaluating: bool = True) -> None:
        self.snapshot.restore()
        if evaluating and self.in_training:
            self.module.eval()
            self.stubborn = [part for part in self.in_training if part.training]
            for part in self.stubborn:
                part.training = False

    def run(
        self,
        inputs: Sequence[Any] | None = None,
        *,
        evaluating: bool = True,
        sketching: bool = False,
        seed: int = 0,
        **meddling: Any,
    ) -> Run:
        self.prepare(evaluating)
        seed_all(seed)
        recorder = Recorder({id(part): name for name, part in self.parts.items()}, sketching, Meddling(**meddling))
        run = recorder.run
        with torch.inference_mode(False), torch.no_grad():
            tensors = [each.clone() for each in (self.flat.examples if inputs is None else inputs)]
            try:
                with recorder.watching(tensors):
                    outputs = self.flat.forward(*tensors)
            except Exception as error:
                run.failure = recorder.event(next(iter(str(error).splitlines()), type(error).__name__))
                return run
            run.ends = [recorder.makers(each) for each in dense_tensors(outputs)]
            run.outputs = [each.to("cpu", copy=True) for each in dense_tensors(outputs)]
        return run

    @functools.cached_property
    def held(self) -> dict[int, list[tuple[str, str]]]:
        """The submodules that hold the tensor at an address, each with its name for it."""
        found: dict[int, list[tuple[str, str]]] = {}
        for owner, part in self.parts.items():
            named = [*part.named_parameters(recurse=False), *part.named_buffers(recurse=False), *vars(part).items()]
            for name, tensor in named:
                if isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided:
                    found.setdefault(tensor.data_ptr(), []).append((owner, name))
        return found

    def kind(self, module: str) -> str:
        return getattr(self.parts[module], "original_name", type(self.parts[module]).__name__)

    def blame(self, module: str, stage: Stage, cause: str, message: str, remedy: str, **rest: Any) -> Difference:
        return Difference(
            cause=cause,
            stage=stage,
            module=module,
            module_type=self.kind(module),
            message=message,
            remedy=remedy,
            **rest,
        )

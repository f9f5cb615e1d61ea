"""`torch.compile(model, backend="kiln")`: what Kiln can run becomes engines, and the rest stays in PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ._torch.compiling.account import Explanation, Piece, recording
from ._torch.compiling.graphs import CompiledGraph
from ._torch.compiling.settings import settings_of

__all__ = ["Explanation", "Piece", "backend", "explain"]
Explanation.__module__ = Piece.__module__ = __name__


def backend(
    graph: Any, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """What the name "kiln" stands for. `torch.compile` calls it with each graph that it captures."""
    return CompiledGraph(graph, example_inputs, settings_of(options or {}, mode)).run


def explain(compiled: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Explanation:
    """Calls a compiled model once, and tells what ran in Kiln, what in PyTorch, and why."""
    explanation = Explanation()
    token = recording.set(explanation)
    try:
        compiled(*arguments, **keywords)
    finally:
        recording.reset(token)
    return explanation


# An installed package is found by its entry point, and PyTorch refuses a second registration.
if "kiln" not in torch.compiler.list_backends():
    torch._dynamo.register_backend(backend, name="kiln")

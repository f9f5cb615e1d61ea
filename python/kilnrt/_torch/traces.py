"""A trace keeps the way that the example took through Python's own branches, which may be wrong for other inputs."""

from __future__ import annotations

import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from warnings import WarningMessage

import torch

from .._report import Finding
from .blame import Failure, Line, culprit
from .flat import Flat

READS = ("__bool__", "__int__", "__float__", "__index__", "__array__", "__contains__", "item", "tolist", "numpy")


def doubtful_lines(caught: Iterable[WarningMessage]) -> list[Line]:
    """Where the tracer saw a tensor, or a size, leave PyTorch."""
    leaving = (
        each for each in caught if each.category is torch.jit.TracerWarning and "Converting" in str(each.message)
    )
    return list(dict.fromkeys((each.filename, each.lineno) for each in leaving))


def spelled(line: Line) -> str:
    return f"{Path(line[0]).name}:{line[1]}"


class Reads(torch.overrides.TorchFunctionMode):
    """Outside a trace a size is a plain number, so only elements are seen to leave."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: set[Line] = set()

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if getattr(function, "__name__", "") in READS:
            self.lines |= {(each.filename, each.lineno or 0) for each in traceback.extract_stack()}
        return function(*arguments, **(keywords or {}))


def branch_on_data(flat: Flat, doubtful: list[Line], failure: Failure) -> str | None:
    """The line, if the other exporter stopped where the trace goes on with an example's elements."""
    suspects = [line for line in doubtful if line in failure.lines]
    if not suspects:
        return None
    with Reads() as reads:
        flat.call(flat.fresh_examples())
    return next((spelled(line) for line in suspects if line in reads.lines), None)


def warning_of(doubtful: list[Line], failures: list[Failure]) -> list[Finding]:
    if not doubtful:
        return []
    message = (
        "the export is a trace, which keeps the example's value wherever a tensor or a size becomes a Python value "
        f"({', '.join(map(spelled, doubtful))}); if other inputs would differ there, use torch.where or torch.cond"
    )
    return [Finding(culprit(failures).submodule if failures else "", "", message)]

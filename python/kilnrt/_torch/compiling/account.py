"""What ran where, and why, in the user's terms."""

from __future__ import annotations

import re
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch.fx.node import Node

from ..._report import Finding
from .writer import module_of

MOST_SHOWN = 8


@dataclass(frozen=True)
class Piece:
    """A run of operators in one place. Views and arithmetic on sizes or on weights alone belong to none."""

    runs_in: str  # "kiln" or "pytorch".
    graph: int  # Dynamo makes several where it cannot trace the Python between them.
    operators: int
    reasons: tuple[Finding, ...] = ()  # For each operator that stays in PyTorch.
    graph_break: str = ""  # Why the graph ends after this piece, unless the function does.

    def __str__(self) -> str:
        place = "Kiln" if self.runs_in == "kiln" else "PyTorch"
        lines = [f"graph {self.graph}, {place}: {self.operators} operator{'s' * (self.operators != 1)}"]
        lines += [f"  {reason}" for reason in self.reasons[:MOST_SHOWN]]
        if len(self.reasons) > MOST_SHOWN:
            lines.append(f"  and {len(self.reasons) - MOST_SHOWN} more")
        return "\n".join([*lines, f"graph break: {self.graph_break}"] if self.graph_break else lines)


@dataclass
class Explanation:
    """The pieces of one call, in the order in which they ran."""

    pieces: list[Piece] = field(default_factory=list)

    def __str__(self) -> str:
        return "\n".join(map(str, self.pieces)) or 'nothing ran through torch.compile(..., backend="kiln")'


recording: ContextVar[Explanation | None] = ContextVar("recording", default=None)


def finding_of(node: Node, reason: str) -> Finding:
    frames = re.findall(r'File "([^"]+)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [(file, line) for file, line in frames if "/torch/" not in Path(file).as_posix()]
    where = f" ({Path(own[-1][0]).name}:{own[-1][1]})" if own else ""
    target = node.args[0] if getattr(node.target, "__name__", "").startswith("auto_functionalized") else node.target
    target = node.args[1] if getattr(node.target, "__name__", "") == "with_effects" else target
    operator = target.name() if callable(getattr(target, "name", None)) else getattr(target, "__name__", str(target))
    return Finding(module_of(node) or node.name, operator, reason + where)


def graph_break_of(module: Any) -> str:
    why = getattr(module, "compile_subgraph_reason", None)
    if why is None or not why.graph_break:
        return ""
    where = "".join(f" ({Path(frame.filename).name}:{frame.lineno})" for frame in why.user_stack[-1:])
    return str(why.reason).strip().partition("\n")[0] + where

"""The submodule that a node of the file comes from."""

from __future__ import annotations

from typing import Any

from .alignment import Alignment
from .blame import noted_scope, own_name, scope_name
from .comparison import Comparison
from .recording import Step


def module_by_name(node: Any, parts: dict[str, Any]) -> str | None:
    """The dynamo exporter leaves a note on each node, and TorchScript puts the path into its name."""
    if (noted := noted_scope(node)) is not None:
        return next((each for each in (noted, own_name(noted)) if each in parts), None)
    if not node.name.startswith("/"):
        return None
    scopes = node.name.split("/")[1:-1]
    if scopes and not any(f".{name}".endswith(f".{scopes[-1]}") for name in parts):
        scopes[-1] = scopes[-1].rpartition("_")[0] or scopes[-1]  # A second call has a number.
    return scope_name(["", "", *scopes], parts) or None


def module_by_values(node: Any, comparison: Comparison) -> str:
    """That of the first step whose result the node makes, or helps to make."""
    alignment: Alignment = comparison.alignment
    steps: dict[str, Step] = {}
    for step in alignment.run.steps:
        for name in alignment.matches(step):
            steps.setdefault(name, step)
    for each in (node, *comparison.file.after(node.output)):
        if found := next((steps[name] for name in each.output if name in steps), None):
            folded = "batch_norm" in found.op and each.op_type in ("Conv", "ConvTranspose", "Gemm")
            return found.inputs[0].module if folded else found.module
    return ""


def module_of(name: str, comparison: Comparison) -> str:
    node = next((each for each in comparison.file.nodes if name in (each.name, *each.output)), None)
    if node is None:
        return ""
    by_name = module_by_name(node, comparison.subject.parts)
    return module_by_values(node, comparison) if by_name is None else by_name

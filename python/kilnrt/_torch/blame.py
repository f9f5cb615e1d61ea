"""Tells which submodule a problem comes from."""

from __future__ import annotations

import ast
import re
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from .._report import Finding

Line = tuple[str, int]
OPERATOR = re.compile(r"'(\w+::\w+)'|operator (\w+::\w+)")
LATER_OPSET = re.compile(r"(?:added in version|try opset version) (\d+)")
STYLE = re.compile(r"\x1b\[\d+m")


@dataclass
class Failure:
    exporter: str
    reason: str
    submodule: str = ""  # Empty for the module itself.
    kind: str = ""  # The submodule's class.
    operator: str = ""
    opset: int | None = None  # What the exporter says would do.
    in_python: bool = True  # It came before any operator was translated, so the opset has no part in it.
    lines: set[Line] = field(default_factory=set)  # The calls that led to it.


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def own_name(name: str) -> str:
    """Within the user's module, rather than within the wrapper that is exported."""
    return re.sub(r"^module(\.|$)", "", name)


def noted_scope(node: Any) -> str | None:
    """The submodule, if the dynamo exporter has left its note on the node."""
    notes = (entry.value for entry in node.metadata_props if entry.key == "pkg.torch.onnx.name_scopes")
    note = next(notes, None)
    return None if note is None else next(iter(ast.literal_eval(note)[-2:-1]), "")


def scope_name(scopes: list[str], parts: dict[str, Any]) -> str:
    """TorchScript names each module that was called by the end of its path."""
    path = ""
    for scope in scopes[2:]:
        ends = [name for name in parts if name.startswith(path) and name != path and f".{name}".endswith(f".{scope}")]
        path = min(ends, key=len, default=path)
    return path


def failure_of(error: BaseException, exporter: str, module: Any) -> Failure:
    """The exporters keep no record of where they stopped, but their frames hold the node or module in hand."""
    parts = dict(module.named_modules())
    names = {id(part): name for name, part in parts.items()}
    chain = list(causes(error))
    reason = next(iter(STYLE.sub("", str(chain[-1])).strip().splitlines()), type(chain[-1]).__name__)
    failure = Failure(exporter, reason[:400])
    for frame, number in (each for cause in chain for each in traceback.walk_tb(cause.__traceback__)):
        failure.lines.add((frame.f_code.co_filename, number))
        node, this = frame.f_locals.get("node"), frame.f_locals.get("self")
        if id(this) in names:
            failure.submodule = names[id(this)]
        elif (
            isinstance(node, torch.fx.Node) and node.meta.get("nn_module_stack") and "onnx" in frame.f_code.co_filename
        ):
            failure.submodule = own_name(list(node.meta["nn_module_stack"].values())[-1][0])
            failure.operator = re.sub(r"^(\w+)\.(\w+).*", r"\1::\2", str(node.target))
            failure.in_python = False
        elif isinstance(node, torch._C.Node) and not node.kind().startswith("onnx::"):
            failure.submodule = scope_name([scope.split("::")[-1] for scope in node.scopeName().split("/")], parts)
            failure.operator, failure.in_python = node.kind(), False
    if not failure.operator and (named := OPERATOR.search(reason)):
        failure.operator = named[1] or named[2]
    if later := LATER_OPSET.search(str(chain[-1])):
        failure.opset = int(later[1])
    failure.kind = type(parts.get(failure.submodule, module)).__name__
    return failure


def culprit(failures: list[Failure]) -> Failure:
    """The one that says most. TorchScript's operator is the user's own, not a part of its decomposition."""
    return max(reversed(failures), key=lambda each: (bool(each.operator), bool(each.submodule), bool(each.lines)))


def in_training_mode(module: Any) -> list[Finding]:
    """Those that would compute something else after `eval()`."""

    def differs(part: Any) -> bool:
        rate = getattr(part, "p" if "Drop" in type(part).__name__ else "dropout", getattr(part, "drop_prob", 0))
        return bool(getattr(part, "track_running_stats", False)) or (isinstance(rate, int | float) and rate > 0)

    message = "is in training mode, but Kiln builds it as for inference; call eval() before you compare or export"
    return [
        Finding(name, type(part).__name__, message)
        for name, part in module.named_modules()
        if getattr(part, "training", False) and differs(part)
    ]


def with_submodules(findings: list[Finding], path: Path) -> list[Finding]:
    """The dynamo exporter's names of nodes, unlike TorchScript's, do not say where they come from."""
    if not findings:
        return []
    import onnx

    nodes = onnx.load(path, load_external_data=False).graph.node
    scopes = {node.name: own_name(scope) for node in nodes if (scope := noted_scope(node))}
    return [
        replace(each, node=f"{scopes[each.node]}/{each.node}") if scopes.get(each.node) else each for each in findings
    ]

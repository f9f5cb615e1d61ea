"""The result of a diff."""

from __future__ import annotations

import copy
import dataclasses
import textwrap
from dataclasses import dataclass, field
from typing import Any, Literal

Stage = Literal["pytorch", "export", "engine"]
STAGES: dict[Stage, str] = {
    "pytorch": "PyTorch against itself",
    "export": "ONNX against PyTorch",
    "engine": "the engine against ONNX",
}
# What `kiln diff --json` has besides its verdict, for a diff that ends before the engine's turn.
UNMEASURED: dict[str, Any] = {
    **dict.fromkeys(("model", "device", "precision", "rounding", "tolerance", "output_error", "reduced")),
    "simulated": False,
    "made_up_inputs": [],
    "tensors": [],
    "int8": [],
}


def paragraph(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)


@dataclass(frozen=True, kw_only=True)
class Difference:
    """`module` is as `named_modules` spells it: "" is the module itself, and None stands for a model file."""

    cause: str
    stage: Stage
    message: str
    remedy: str
    module: str | None = None
    module_type: str | None = None
    node: str = ""
    op: str = ""
    tensor: str = ""
    nodes: tuple[str, ...] = ()  # All that were fused with the node.
    alarm: bool = True  # Otherwise it is only a note.

    def _heading(self) -> str:
        places = []
        if self.module is not None:
            places.append(f'module "{self.module}" ({self.module_type})' if self.module else f"{self.module_type}")
        if self.node:
            places.append(f'node "{self.node}" ({self.op})')
        return f"{self.cause} in {', '.join(places)}" if places else self.cause

    def __str__(self) -> str:
        lines = [("" if self.alarm else "note: ") + self._heading(), paragraph(self.message)]
        return "\n".join([*lines, paragraph(f"remedy: {self.remedy}")] if self.remedy else lines)


@dataclass(frozen=True, repr=False)
class Diff:
    """`findings` has the alarms, the first to blame first, and then the notes. `stages` says how each one went."""

    findings: tuple[Difference, ...]
    stages: dict[Stage, str]
    _engine: dict[str, Any] = field(default_factory=dict)  # The command's own report.

    @property
    def first_bad(self) -> Difference | None:
        return next((each for each in self.findings if each.alarm), None)

    @property
    def ok(self) -> bool:
        return self.first_bad is None

    def to_dict(self) -> dict[str, Any]:
        """Ready for `json.dump`, with the keys of `kiln diff --json` and `stages`."""
        findings = [{**dataclasses.asdict(each), "nodes": list(each.nodes)} for each in self.findings]
        return {
            **copy.deepcopy({**UNMEASURED, **self._engine}),
            "ok": self.ok,
            "first_bad": next((dict(each) for each in findings if each["alarm"]), None),
            "findings": findings,
            "summary": self._engine["summary"] if self.first_bad is None else self.first_bad._heading(),
            "stages": dict(self.stages),
        }

    def __repr__(self) -> str:
        table = "\n".join(f"{STAGES[stage] + ':':25}{outcome}" for stage, outcome in self.stages.items())
        return "\n\n".join([table, *map(str, self.findings)])


def difference_of(finding: dict[str, Any]) -> Difference:
    """One of the command's."""
    known = {each.name: finding[each.name] for each in dataclasses.fields(Difference) if each.name in finding}
    return Difference(**{**known, "stage": "engine", "nodes": tuple(finding["nodes"])})

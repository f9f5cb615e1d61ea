"""The result of a check."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """About an ONNX node or a PyTorch submodule. The message gives the cause and a way forward."""

    node: str
    op: str
    message: str

    def __str__(self) -> str:
        place = " ".join(filter(None, (self.node and f'"{self.node}"', self.op and f"({self.op})")))
        return f"{place}: {self.message}" if place else self.message


@dataclass(frozen=True)
class Report:
    """For a PyTorch module, `opset` is the one that it exports with, or needs; None if none will do."""

    unsupported: list[Finding]
    warnings: list[Finding]
    opset: int | None = None

    @property
    def ok(self) -> bool:
        """Whether nothing is unsupported."""
        return not self.unsupported

    def __str__(self) -> str:
        lines = [f"unsupported: {each}" for each in self.unsupported] + [f"warning: {each}" for each in self.warnings]
        return "\n".join(lines) or "no problem was found"

"""The way in from PyTorch, which is imported only once a module has been given."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, TypedDict

from ._errors import InputError
from ._options import only, words_of
from ._report import Finding


class Module(Protocol):
    """A `torch.nn.Module`."""

    def named_modules(self) -> Any: ...


class ExportOptions(TypedDict, total=False):
    dynamic_axes: Mapping[str, Mapping[int, str]] | Mapping[int, str]
    input_names: Sequence[str]
    output_names: Sequence[str]
    opset: int
    exporter: Literal["dynamo", "torchscript"]


@dataclass
class Export:
    path: Path
    opset: int
    device: str | None = None  # Where the example inputs are, if that is a GPU.
    warnings: list[Finding] = field(default_factory=list)


class ExportError(InputError):
    def __init__(self, finding: Finding, opset: int | None = None) -> None:
        super().__init__(finding)
        self.finding, self.opset = finding, opset


def is_module(model: object) -> bool:
    return isinstance(model, getattr(sys.modules.get("torch.nn"), "Module", ()))


def split_options(
    model: object, example_inputs: Any, options: Mapping[str, Any], kind: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those of the export, and those of `kind`. A slip is found now, rather than after a long export."""
    if is_module(model) == (example_inputs is None):
        raise TypeError("a PyTorch module needs example_inputs, and no other model takes them")
    exporting = only(options, ExportOptions) if is_module(model) else {}
    rest = {keyword: value for keyword, value in options.items() if keyword not in exporting}
    words_of(rest, kind)
    return exporting, rest


@contextmanager
def exported(module: Any, example_inputs: Any, options: dict[str, Any]) -> Iterator[Export]:
    """To a folder, since only files hold a model over 2 GB. What Kiln has mapped of it outlives the folder."""
    from ._torch.exporters import export

    with tempfile.TemporaryDirectory(prefix="kilnrt-") as folder:
        yield export(module, example_inputs, Path(folder) / f"{type(module).__name__}.onnx", **options)

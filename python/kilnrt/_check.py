"""What would stop or spoil a build, found before any."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

from . import _native
from ._export import ExportError, ExportOptions, exported, is_module, split_options
from ._keras import KerasModel, is_keras, traced
from ._options import Listener, ModelOptions, words_of
from ._report import Finding, Report
from ._sources import Model, read_model

if TYPE_CHECKING:
    from ._export import Module


class CheckOptions(ModelOptions, ExportOptions, total=False):
    pass


def check(model: Model | Module | KerasModel, example_inputs: Any = None, **options: Unpack[CheckOptions]) -> Report:
    """Lists every node that Kiln cannot run, and warns of likely mistakes in the export.

    Given a PyTorch module and example inputs it starts one step earlier, and names the submodule that will not export.
    """
    if is_keras(model):
        words_of(options, ModelOptions)
        with traced(model, example_inputs, options) as (graph, graph_options):
            return check(graph, **graph_options)
    exporting, rest = split_options(model, example_inputs, options, ModelOptions)
    if is_module(model):
        return check_module(model, example_inputs, exporting, rest)
    found = read_model(model, _native.check, _native.check_bytes, words_of(rest, ModelOptions), Listener(rest))
    return Report(
        unsupported=[Finding(node, op, message) for severity, node, op, message in found if severity == 0],
        warnings=[Finding(node, op, message) for severity, node, op, message in found if severity != 0],
    )


def check_module(module: Any, example_inputs: Any, exporting: dict[str, Any], options: dict[str, Any]) -> Report:
    from ._torch.blame import in_training_mode, with_submodules

    warnings = in_training_mode(module)
    try:
        with exported(module, example_inputs, exporting) as export:
            report = check(export.path, **options)
            return Report(
                with_submodules(report.unsupported, export.path),
                warnings + export.warnings + with_submodules(report.warnings, export.path),
                export.opset,
            )
    except ExportError as error:
        return Report([error.finding], warnings, error.opset)

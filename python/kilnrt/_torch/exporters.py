"""Tries PyTorch's two exporters, and later opsets if it must."""

from __future__ import annotations

import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from .._errors import InputError, MachineError
from .._export import Export, ExportError
from .._report import Finding
from .blame import Failure, culprit, failure_of
from .flat import Axes, Flat, evaluating
from .traces import branch_on_data, doubtful_lines, warning_of

try:
    import onnx
except ImportError as missing:
    raise MachineError("PyTorch exports through onnx and onnxscript; run `pip install onnx onnxscript`") from missing

USUAL_OPSET = 20
OPSETS = {"dynamo": range(18, 24), "torchscript": range(7, 21)}


@contextmanager
def quietly() -> Iterator[list[warnings.WarningMessage]]:
    """The exporters say much about themselves. What matters of it reaches the user as findings."""
    names = ("torch.onnx", "torch.fx.experimental.symbolic_shapes", "onnxscript", "onnx_ir")
    loggers = {logger: logger.level for logger in map(logging.getLogger, names)}
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with (
            warnings.catch_warnings(record=True) as caught,
            redirect_stderr(io.StringIO()),  # On a failure, each prints the whole graph.
            patch.object(torch._C, "_jit_onnx_log", lambda *words: None, create=True),
        ):
            warnings.simplefilter("always")
            yield caught
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)


def restore_inputs(flat: Flat, axes: Axes, path: Path) -> None:
    """Exporters drop inputs that are not used, and may fix an axis that was to stay open."""
    model = onnx.load(path, load_external_data=False)
    declared = {value.name: value for value in model.graph.input}
    for name, named in axes.items():
        for axis, dim in named.items():
            if name in declared and declared[name].type.tensor_type.shape.dim[axis].HasField("dim_value"):
                raise InputError(f'the module fixes axis {axis} ("{dim}") of "{name}" at the example\'s size')
    if list(declared) != flat.input_names:
        for name, tensor in zip(flat.input_names, flat.examples, strict=True):
            if name not in declared:
                shape = [axes.get(name, {}).get(axis, size) for axis, size in enumerate(tensor.shape)]
                kind = {"float32": "float", "float64": "double"}.get(word := str(tensor.dtype).split(".")[1], word)
                declared[name] = onnx.helper.make_tensor_value_info(
                    name, getattr(onnx.TensorProto, kind.upper()), shape
                )
        inputs = [onnx.ValueInfoProto.FromString(declared[name].SerializeToString()) for name in flat.input_names]
        del model.graph.input[:]
        model.graph.input.extend(inputs)
        path.write_bytes(model.SerializeToString())


def run_exporter(exporter: str, flat: Flat, axes: Axes, opset: int, path: Path) -> list[warnings.WarningMessage]:
    settings: dict[str, Any] = {"input_names": flat.input_names, "output_names": flat.output_names}
    model: Any = flat
    with quietly() as caught:
        if exporter == "dynamo":
            shapes = (tuple(axes.get(name) or None for name in flat.input_names),)
            settings |= {"dynamo": True, "verbose": False, "dynamic_shapes": shapes if any(axes.values()) else None}
        else:
            settings |= {"dynamo": False, "dynamic_axes": axes}
            if is_scripted(flat):  # The exporter's own tracer cannot call into a script.
                model = torch.jit.trace(flat, flat.fresh_examples(), check_trace=False)
        torch.onnx.export(model, flat.fresh_examples(), str(path), opset_version=opset, **settings)
    restore_inputs(flat, axes, path)
    return caught


def is_scripted(flat: Flat) -> bool:
    return any(isinstance(part, torch.jit.ScriptModule) for part in flat.modules())


def attempt(flat: Flat, axes: Axes, opset: int, exporters: list[str], path: Path) -> Export | list[Failure]:
    failures: list[Failure] = []
    for exporter in exporters:
        if opset in OPSETS[exporter]:
            try:
                caught = run_exporter(exporter, flat, axes, opset, path)
            except (MemoryError, OSError):
                raise
            except Exception as error:
                failures.append(failure_of(error, exporter, flat.module))
            else:
                lines = doubtful_lines(caught)
                if failures and (line := branch_on_data(flat, lines, failures[0])):
                    advice = 'give exporter="torchscript" if that is right for every input'
                    return [*failures, Failure(exporter, f"it would keep the example's value at {line}; {advice}")]
                return Export(path, opset, warnings=warning_of(lines, failures))
    return failures


def next_opset(opset: int, failures: list[Failure], exporters: list[str]) -> int | None:
    """The one that an exporter asks for, or else the next at which one of them begins or ends."""
    if asked := [each.opset for each in failures if each.opset and each.opset > opset]:
        return min(asked)
    hopeless = {each.exporter for each in failures if each.in_python}
    ends = [end for each in set(exporters) - hopeless for end in (OPSETS[each][0], OPSETS[each][-1])]
    return min((end for end in ends if end > opset), default=None)


def export(
    module: Any,
    example_inputs: Any,
    path: Path,
    dynamic_axes: Mapping[Any, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset: int | None = None,
    exporter: str | None = None,
) -> Export:
    flat = Flat(module, example_inputs)
    if exporter is not None and exporter not in OPSETS:
        raise InputError(f'the exporter is "dynamo" or "torchscript", not {exporter!r}')
    exporters = [exporter] if exporter else ["torchscript"] if is_scripted(flat) else list(OPSETS)
    first = USUAL_OPSET if opset is None else opset
    if not any(first in OPSETS[each] for each in exporters):
        spans = " and ".join(f"{each} writes {OPSETS[each][0]} to {OPSETS[each][-1]}" for each in exporters)
        raise InputError(f"opset {first} cannot be exported: {spans}")

    with evaluating(module):
        flat.name_ports(input_names, output_names)
        axes = flat.open_axes(dynamic_axes or {})
        flat.widen_examples(axes)
        result = at_first = attempt(flat, axes, first, exporters, path)
        tried, latest = first, at_first
        while isinstance(result, list) and (later := next_opset(tried, result, exporters)):
            tried, result = later, attempt(flat, axes, later, exporters, path)
            latest = result if isinstance(result, list) and tried <= USUAL_OPSET else latest

    if isinstance(result, list):
        assert isinstance(latest, list)
        means = (
            "tensor operations, such as torch.where or torch.cond" if culprit(latest).in_python else "other operators"
        )
        raise ExportError(finding_of(latest, f"does not export, and no opset will do; write it with {means}"))
    if isinstance(at_first, list):
        finding = finding_of(at_first, f"does not export with opset {first}; it needs opset {result.opset}")
        if opset is not None:
            raise ExportError(finding, result.opset)
        result.warnings.insert(0, finding)
    result.device = flat.examples_gpu()
    return result


def finding_of(failures: list[Failure], verdict: str) -> Finding:
    worst = culprit(failures)
    reasons = "".join(f"\n  {each.exporter}: {each.reason}" for each in failures)
    return Finding(worst.submodule, worst.operator, f"this {worst.kind} {verdict}{reasons}")

"""`kilnrt.diff` of a module: PyTorch against itself, the file against PyTorch, and the engine against the file."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from .._diff import as_file, run_command
from .._difference import STAGES, Diff, Difference, Stage, difference_of
from .._errors import InputError
from .._export import ExportError, ExportOptions
from .._options import only
from .comparison import LEAST_TOLERANCE, Comparison
from .exporters import export
from .frozen import find_fixed_input, find_frozen_number, find_frozen_size, find_hidden_branch, find_other_branch
from .modes import find_randomness, find_training_mode
from .onnx_file import OnnxFile, attribute, named
from .places import module_by_name, module_of
from .recording import Run
from .sketches import gaps
from .state import full_precision, keeping_random_states
from .subject import Subject
from .traces import spelled
from .weights import find_changed_weights

CHOICES = ("argmax", "argmin", "topk", "sort", "max", "min", "kthvalue", "nms")


def diff_module(module: Any, example_inputs: Any, options: Mapping[str, Any], folder: Path) -> Diff:
    with keeping_random_states():
        subject = Subject(module, example_inputs)
        try:
            subject.prepare()
            with torch.no_grad():
                subject.flat.name_ports(options.get("input_names"), options.get("output_names"))
            as_set = subject.run()
            with full_precision():
                return examine(subject, as_set, example_inputs, options, folder)
        finally:
            subject.snapshot.restore()


def examine(subject: Subject, as_set: Run, example_inputs: Any, options: Mapping[str, Any], folder: Path) -> Diff:
    stages: dict[Stage, str] = dict.fromkeys(STAGES, "not tried")
    plain = subject.run()
    if plain.failure:
        raise InputError(
            f'module "{plain.failure.module}" cannot be followed ({plain.failure.what}); use kiln diff --expect'
        )
    if found := [each for each in (find_training_mode(subject, plain), find_randomness(subject, plain)) if each]:
        return Diff(tuple(found), stages | {"pytorch": "differs"})
    stages["pytorch"] = "the same on every call, and as after eval()"
    notes = precision_notes(subject, as_set, plain)

    given = options.get("onnx")
    path = export_for_diff(subject, plain, example_inputs, options, folder) if given is None else as_file(given, folder)
    comparison = Comparison(subject, OnnxFile(path, options.get("constants")), subject.flat.examples, plain)
    about = {"model": None if given is None else str(path)}
    if comparison.agrees:
        fault = find_hidden_branch(comparison) or find_frozen_size(comparison)
        stages["export"] = f"the outputs agree to {comparison.error:.2g}" + (
            ", but only for this example" if fault else ""
        )
    else:
        fault = find_cause(comparison)
        stages["export"] = comparison.outcome() if comparison.theirs else "the file fails"
    if fault:
        return Diff((fault, *notes), stages, about)

    settings = {**options, "device": options.get("device") or subject.flat.examples_gpu()}
    if not comparison.agrees:  # The file was run by the engine, so that must be cleared before the export is blamed.
        report = run_command(path, comparison.feeds, {**comparison.file.options, "device": "cpu", "effort": 0}, folder)
        if report["ok"]:
            return Diff((blame_export(comparison), *notes), stages, about)
    else:
        report = run_command(path, comparison.feeds, settings, folder)
    findings = []
    for finding in map(difference_of, report["findings"]):
        module = module_of(finding.node, comparison)
        findings.append(dataclasses.replace(finding, module=module, module_type=subject.kind(module)))
    return Diff((*findings, *notes), stages | {"engine": report["summary"]}, report | about)


def export_for_diff(
    subject: Subject, plain: Run, example_inputs: Any, options: Mapping[str, Any], folder: Path
) -> Path:
    """As `build` does, except that a trace which would keep a branch is made, so that the branch can be shown."""
    settings, path = only(options, ExportOptions), folder / f"{type(subject.module).__name__}.onnx"
    subject.prepare()
    try:
        return export(subject.module, example_inputs, path, **settings).path
    except ExportError:
        if not plain.reads or settings.get("exporter"):
            raise
    subject.prepare()
    return export(subject.module, example_inputs, path, **{**settings, "exporter": "torchscript"}).path


def precision_notes(subject: Subject, as_set: Run, plain: Run) -> list[Difference]:
    moved = max(gaps(as_set.outputs, plain.outputs))
    if as_set.failure or moved <= LEAST_TOLERANCE / 10:
        return []
    message = (
        f"as it is set up, PyTorch computes in TF32 or under autocast, which moves its own outputs by {moved:.2g}; "
        "both were off for this diff"
    )
    remedy = (
        "before you compare, leave autocast and set torch.backends.cudnn.allow_tf32 and cuda.matmul.allow_tf32 to False"
    )
    return [subject.blame("", "pytorch", "expected_low_precision", message, remedy, alarm=False)]


def find_cause(comparison: Comparison) -> Difference | None:
    """Those with the firmest proof come first: another branch, for one, has other weights too."""
    if found := find_fixed_input(comparison) or find_other_branch(comparison):
        return found
    if not comparison.theirs:
        found = find_frozen_size(comparison) or find_frozen_number(comparison)
        return found or blame_export(comparison)
    if found := find_training_node(comparison):
        return found
    weights = find_changed_weights(comparison)
    return find_frozen_size(comparison, only_forks=bool(weights)) or weights or find_frozen_number(comparison)


def find_training_node(comparison: Comparison) -> Difference | None:
    file, alignment = comparison.file, comparison.alignment

    def trains(node: Any) -> bool:
        if node.op_type == "BatchNormalization":
            return bool(attribute(node, "training_mode", len(node.output) > 1))
        if node.op_type == "Dropout":
            return any(bool(file.constant(name).any()) for name in file.constants_behind(node.input[2:]))
        return node.op_type.startswith(("Random", "Bernoulli"))

    step = alignment.first
    agreed = alignment.agreed()
    for node in filter(trains, file.nodes):
        if node.output[0] not in agreed:
            module = module_by_name(node, comparison.subject.parts)
            if module is None and node.op_type == "BatchNormalization":
                module = next((each.module for each in alignment.suspects if "batch_norm" in each.op), None)
            elif module is None:  # After eval() it computes nothing, so it is the last of its kind to have been called.
                events = reversed(
                    [each for each in alignment.run.events if each.index <= step.index + (not alignment.suspects)]
                )
                module = next(
                    (
                        each.module
                        for each in events
                        if each.what.startswith("leave") and ("Drop" in each.what or "Stochastic" in each.what)
                    ),
                    None,
                )
            message = f"the file was exported in training mode, so its {node.op_type} is not as after eval()"
            remedy = "call eval() on the model, and export again without the argument training"
            module = step.module if module is None else module
            return comparison.subject.blame(module, "export", "training_mode", message, remedy, **named(node))
    return None


def blame_export(comparison: Comparison) -> Difference:
    alignment, subject = comparison.alignment, comparison.subject
    step = alignment.first
    if not alignment.suspects:
        message = f"the file has the module's result, but goes on to compute more: {comparison.outcome()}"
        return subject.blame(
            "", "export", "export_differs", message, "give the module that was exported, with any wrapper"
        )
    agreed = alignment.agreed()
    node = next(
        (each for each in comparison.file.after(alignment.anchors(step), 1) if each.output[0] not in agreed), None
    )
    message = f"the file agrees up to its {step.op} ({spelled(step.line)}), but has nothing like the result of that"
    if step.op in CHOICES and comparison.error <= 2:
        remedy = "where values are equal or nearly so, either choice is right; compare the values, not their places"
        return subject.blame(step.module, "export", "tie", message, remedy, **named(node))
    remedy = "if the code has changed since the export, export again; if not, try the other exporter or a later opset"
    return subject.blame(step.module, "export", "export_differs", message, remedy, **named(node))

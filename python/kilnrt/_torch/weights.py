"""Whether the file holds the weights that the module has now."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import torch

from .._difference import Difference
from .comparison import Comparison
from .onnx_file import OnnxFile, attribute, named
from .recording import Step
from .sketches import as_tensor, distance

SAME = 1e-5  # A folded weight is rounded a few times.
LEADING = 3  # How many steps in a row an exporter may merge.
STATISTICS = {"running_mean", "running_var"}
RELOAD = "export again, or load the checkpoint that the file was made from"
REFRESH = (
    "export again, or reload the checkpoint. Statistics move with every call in training mode, even under no_grad(), "
    "so call eval() before the first"
)


def floats(tensor: Any) -> Any:
    return as_tensor(tensor).float()


def apart(ours: Any, theirs: Any) -> float:
    """Exporters transpose and reorder weights, so another order of the same elements counts as no distance."""
    ours, theirs = floats(ours), floats(theirs)
    straight = distance(ours.flatten(), theirs.flatten())
    if ours.ndim == 2 and straight > SAME:
        straight = min(straight, distance(ours.T.flatten(), theirs.flatten()))
    if straight > 0.5 and distance(ours.flatten().sort().values, theirs.flatten().sort().values) <= SAME:
        return 0
    return straight


def sources(step: Step) -> Iterator[list[Step]]:
    """For each tensor of the module's that a step depends on: it, and what was made of it on the way."""
    waiting, seen = [[each] for each in reversed(step.inputs) if not each.from_data], set()
    while waiting:
        way = waiting.pop()
        if way[0] not in seen:
            seen.add(way[0])
            if way[0].op == "held" and way[0].value.is_floating_point():
                yield way
            waiting += [[each, *way] for each in reversed(way[0].inputs)]


def owner_of(comparison: Comparison, tensor: Any, step: Step) -> tuple[str, str] | None:
    """A tied weight has several."""
    owners = comparison.subject.held.get(tensor.data_ptr(), [])
    return max(owners, key=lambda owner: (owner[0] == step.module, owner[0].startswith(step.module)), default=None)


def missing_weights(comparison: Comparison, step: Step, near: list[Any]) -> Difference | None:
    """One counts as changed only if the file has another of its size at that place."""
    file = comparison.file
    stored = {name: node for node in reversed(near) for name in file.constants_behind(node.input)}
    if "batch_norm" in step.op and (
        norm := next((each for each in near if each.op_type == "BatchNormalization"), None)
    ):
        places = {
            id(each): file.constants_behind([name])
            for each, name in zip(step.arguments[1:5], norm.input[1:], strict=True)
        }
    else:
        places = {}
    changed = []
    for way in sources(step):
        distances = [
            (apart(form.value, file.constant(name)), name)
            for form in way
            for name in places.get(id(way[0].value), stored)
            if math.prod(file.stored[name].dims) == form.value.numel()
            and (form is way[0] or not form.is_view or form.value.numel() != way[0].value.numel())
        ]
        if distances and min(distances)[0] > SAME and (owner := owner_of(comparison, way[0].value, step)):
            changed.append((*owner, *min(distances)))
    if not changed:
        return None
    module, _, _, constant = changed[0]
    own = {name: gap for owner, name, gap, _ in changed if owner == module}
    listed = " and ".join(f"its {name} differs from the file's by {gap:.2g}" for name, gap in own.items())
    place = named(stored[constant])
    if own.keys() <= STATISTICS:
        message = f"{listed}, though its weights are the same: it has run in training mode since the export"
        return comparison.subject.blame(module, "export", "drifted_statistics", message, REFRESH, **place)
    return comparison.subject.blame(module, "export", "weights_differ", listed, RELOAD, **place)


def filters(weights: Any, axis: int) -> Any:
    return floats(weights).movedim(axis, 0).flatten(1).double()


def our_filters(step: Step) -> tuple[Any, Any, Any] | None:
    """A row for each channel of the result, the bias, and the weights as they are held."""
    if step.op == "convolution":
        weights, bias, axis = step.arguments[1], step.arguments[2], int(step.arguments[6])
    elif step.op in ("addmm", "mm"):
        weights, bias, axis = step.arguments[-1], step.arguments[0] if step.op == "addmm" else None, 1
    else:
        return None
    return None if weights is None else (filters(weights, axis), bias, weights)


def their_filters(file: OnnxFile, near: list[Any]) -> Iterator[tuple[Any, Any, Any]]:
    for node in near:
        held = [file.constants_behind([name]) for name in node.input[1:3]]
        if node.op_type in ("Conv", "ConvTranspose", "Gemm") and all(len(each) == 1 for each in held):
            axis = node.op_type == "ConvTranspose" or (node.op_type == "Gemm" and not attribute(node, "transB"))
            if len(file.stored[held[0][0]].dims) > 1:
                rows = filters(file.constant(held[0][0]), int(axis))
                yield (
                    rows,
                    file.constant(held[1][0]).double().flatten() if held[1:] else torch.zeros_like(rows[:, 0]),
                    node,
                )


def folded_pair(comparison: Comparison, layer: Step, norm: Step, near: list[Any]) -> tuple[bool, Difference | None]:
    """Whether the file has the norm folded into the layer, and which of the two has changed.

    Folding scales each filter as a whole. So if the filters still point the same way, it is the norm.
    """
    subject, ours = comparison.subject, our_filters(layer)
    if ours is None or any(each is None for each in norm.arguments[3:5]) or len(ours[0]) != len(norm.arguments[3]):
        return False, None
    rows, bias, weights = ours
    gain, offset, mean, variance = (None if each is None else floats(each).double() for each in norm.arguments[1:5])
    assert mean is not None
    assert variance is not None
    scale = (1 if gain is None else gain) / (variance + norm.arguments[-1]).sqrt()
    centred = (0 if bias is None else floats(bias).double()) - mean
    fits = []
    for theirs, shift, node in their_filters(comparison.file, near):
        if theirs.shape == rows.shape and shift.shape == scale.shape:
            factors = ((theirs * rows).sum(1) / rows.square().sum(1)).nan_to_num(0, 0, 0)
            fits.append((distance(theirs, factors[:, None] * rows), theirs, shift, factors, node))
    if not fits:
        return False, None
    turned, theirs, shift, factors, node = min(fits, key=lambda fit: fit[0])
    if any(each.op_type == "BatchNormalization" for each in comparison.file.users[node.output[0]]):
        return False, None
    scaled = distance(theirs, scale[:, None] * rows)
    # The two terms of a shift may cancel, and leave more than one rounding of it.
    terms = torch.stack([torch.zeros_like(mean) if offset is None else offset, centred * scale])
    shifted = float((terms.sum(0) - shift).norm() / terms.norm().maximum(shift.norm()).clamp(min=1e-30))
    if max(scaled, shifted) <= SAME:
        return True, None
    evenly = distance(theirs, (factors / scale).nanmedian() * scale[:, None] * rows) <= SAME
    if turned > SAME or (shifted <= SAME and (evenly or bool(centred.any()))):
        module, name = owner_of(comparison, weights, layer) or (layer.module, "weight")
        message = (
            f'its {name} differs from the file\'s by {scaled:.2g}, once "{norm.module}" is folded into it as there'
        )
        return True, subject.blame(module, "export", "weights_differ", message, RELOAD, **named(node))
    changes = (
        f'The file has it folded into "{layer.module}", whose own weights are unchanged, but its scale differs by '
        f"{scaled:.2g} and its shift by {shifted:.2g}."
    )
    if bool((factors * scale < 0).any()):  # No variance can change a sign.
        return True, subject.blame(norm.module, "export", "weights_differ", changes, RELOAD, **named(node))
    message = (
        f"{changes} So its running statistics have moved since the export, unless its own weight, bias or eps was set."
    )
    return True, subject.blame(norm.module, "export", "drifted_statistics", message, REFRESH, **named(node))


def find_changed_weights(comparison: Comparison) -> Difference | None:
    """Only among the first suspects: further on, nothing says where in the file a step belongs."""
    alignment = comparison.alignment
    depths: dict[Step, int] = {}
    norms = {each: step for step in alignment.suspects if "batch_norm" in step.op for each in step.inputs}
    folded = set()
    # A norm that was folded while it was still fresh changed nothing, so its layer agrees with the file.
    layers = {each for each in norms if each.from_data and our_filters(each)}
    for step in sorted({*alignment.suspects, *layers}, key=lambda each: each.index):
        depths[step] = max((depths.get(each, 0) for each in step.inputs), default=0) + (not step.is_view)
        if depths[step] > LEADING or step.is_view or step in folded or not any(sources(step)):
            continue
        before = step.inputs if alignment.matches(step) else [step]
        near = comparison.file.after([name for each in before for name in alignment.anchors(each)])
        is_folded, found = folded_pair(comparison, step, norms[step], near) if step in norms else (False, None)
        if is_folded:
            folded.add(norms[step])
        if found := found if is_folded else missing_weights(comparison, step, near):
            return found
    return None

"""The shapes of a piece's outputs. Frameworks say little of them, so the piece is tried on made-up inputs.

A wrong guess cannot give a wrong answer, since every run compares its shapes with these.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._dtypes import dtype_named
from .._shape_rules import FromData, Spec
from .pieces import Declared, Piece

Trial = tuple[dict[Any, int], list[Any]]  # The open sizes, and the results.


def trials_of(piece: Piece, inputs: Sequence[Spec]) -> list[Trial]:
    open_sizes = list(dict.fromkeys(size for each in inputs for size in each.shape if not isinstance(size, int)))
    random = np.random.default_rng(0)
    fillings: Any = (
        np.zeros,
        np.ones,
        lambda shape: random.random(shape) * 1.9,
        lambda shape: random.normal(0, 3, shape),
    )
    trials = []
    # Open sizes differ from each other if the operator allows that, and else are all alike.
    for spread in (1, 0):
        for number, fill in enumerate(fillings):
            sizes: dict[Any, Any] = {size: 8 + 4 * number + 2 * spread * place for place, size in enumerate(open_sizes)}
            arrays = [np.asarray(fill([sizes.get(size, size) for size in each.shape])) for each in inputs]
            typed = [
                (array if np.dtype(each.dtype).kind == "f" else abs(array) > 0.5).astype(each.dtype)
                for array, each in zip(arrays, inputs, strict=True)
            ]
            try:
                trials.append((sizes, piece.run(typed)))
            except Exception:  # Made-up values may well make no sense to it.
                continue
        if trials or len(open_sizes) < 2:
            break
    return trials


def spec_of(index: int, declared: Declared, trials: Sequence[Trial], may_be_given: bool) -> Spec:
    shapes = [results[index].shape for _, results in trials]
    ranks = {len(shape) for shape in shapes} or ({len(declared.shape)} if declared.shape is not None else set())
    if len(ranks) != 1:
        raise ValueError(f"the number of axes of output {index} cannot be told before a run")
    sizes: list[Any] = []
    for axis in range(ranks.pop()):
        seen = [shape[axis] for shape in shapes]
        stated = declared.shape[axis] if declared.shape and axis < len(declared.shape) else None
        # What the framework states rests on the inputs' shapes alone, but may be no more than a guess.
        if stated is not None and set(seen) <= {stated}:
            sizes.append(stated)
        elif len(trials) < 3 or may_be_given:
            sizes.append(FromData(max([1, *seen])))
        elif len(set(seen)) == 1 and seen[0] > 0:
            sizes.append(seen[0])
        else:
            followed = (size for size in trials[0][0] if [known[size] for known, _ in trials] == seen)
            alike = list(followed)
            sizes.append(alike[0] if len(alike) == 1 else FromData(max([1, *seen])))
    assert declared.dtype is not None
    return Spec(sizes, dtype_named(declared.dtype))


def output_specs(piece: Piece, inputs: Sequence[Spec]) -> list[Spec | None]:
    if not any(each.dtype for each in piece.outputs):
        return [None] * len(piece.outputs)
    trials = trials_of(piece, inputs)
    may_be_given = any(len(each.shape) <= 1 for each in inputs)  # A number or a short list may set a size.
    return [
        spec_of(index, each, trials, may_be_given) if each.dtype else None for index, each in enumerate(piece.outputs)
    ]

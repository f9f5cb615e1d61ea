"""Tries a range of seeds."""

import collections
import time

from onnx import printer

from .case import generate
from .judge import judge
from .runtimes import Server
from .shrink import shrink

LONGEST_LISTING = 30


def report(seed, case, fault, folder):
    folder.mkdir(parents=True, exist_ok=True)
    stem = folder / f"seed_{seed}"
    case.save(stem)
    flags = " ".join(f"--{name} {value}" for name, value in case.flags())
    lines = [f"seed {seed} ({fault.culprit}): {fault.message}"]
    lines.append(f"  kiln run {stem}.onnx --inputs {stem}.0.npz {flags}" + "  # saved and loaded" * case.reload)
    if len(case.nodes) <= LONGEST_LISTING:
        model = case.model()
        for weight in model.graph.initializer:
            if len(weight.raw_data) > 64:
                weight.ClearField("raw_data")
        lines.append(printer.to_text(model.graph))
    return "\n".join(lines)


def campaign(seeds, device, folder, seconds=float("inf"), shrink_seconds=20, say=print):
    """Says each fault, saves its smallest case in `folder`, and returns counts."""
    tally = collections.Counter()
    deadline = time.monotonic() + seconds
    with Server() as server:
        for seed in seeds:
            if time.monotonic() > deadline:
                break
            case = generate(seed, device)
            if fault := judge(case, server, tally):
                tally["faults"] += 1
                time_left = min(shrink_seconds, deadline - time.monotonic())
                say(report(seed, *shrink(case, fault, server, time_left), folder))
    return tally

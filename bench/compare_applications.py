"""Kiln beside ONNX Runtime on the CPU, on the models of applications.py, with its answers checked.

    python compare_applications.py --kiln PATH --models DIR [CASE ...]

Both take the file as it is, with its dimensions open, and run in alternating rounds.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from applications import CASES, MOST_ERROR, error_of, exported
from command import THREADS, output_of
from timing import median_ms


def measure(case: str, options: argparse.Namespace, scratch: Path) -> bool:
    """Prints the case's row, and returns whether it passes."""

    def kiln(*words: Any) -> str:
        return output_of(options.kiln, *words, "--device", "cpu", "--threads", THREADS)

    folder = exported(case, options.models)
    plan, inputs, outputs = scratch / "m.plan", folder / "inputs.npz", scratch / "o.npz"
    began = time.monotonic()
    kiln("build", folder / "model.onnx", "-o", plan, *options.build_option)
    build_s = time.monotonic() - began
    kiln("run", plan, "--inputs", inputs, "--save", outputs)
    error = error_of(dict(np.load(outputs)), dict(np.load(folder / "expected.npz")))

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = THREADS, 3
    session, feed = onnxruntime.InferenceSession(folder / "model.onnx", settings), dict(np.load(inputs))
    rounds = []
    for _ in range(options.rounds):
        ours = json.loads(kiln("bench", plan, "--inputs", inputs, "--json"))["median_ms"]
        theirs = median_ms(lambda: session.run(None, feed))
        rounds.append((theirs / ours, ours, theirs))
    lead, ours, theirs = sorted(rounds)[len(rounds) // 2]
    print(f"| {case} | {ours:.1f} | {theirs:.1f} | {lead:.2f}x | {error:.1e} | {build_s:.0f} |", flush=True)
    return error <= MOST_ERROR and lead >= options.least


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--kiln", required=True)
    parser.add_argument("--models", required=True, type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--build-option", action="append", default=[], help="as in --build-option=--effort=3")
    parser.add_argument("--least", type=float, default=0, help="fail if any lead is below this")
    options = parser.parse_intermixed_args()
    print("| Model | Kiln, ms | ONNX Runtime, ms | Lead | Error | Build, s |\n|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        passed = [measure(case, options, Path(scratch)) for case in options.cases]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())

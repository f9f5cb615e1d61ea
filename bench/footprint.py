"""What each model of the zoo costs on the CPU apart from its runs, in Kiln and in ONNX Runtime.

    python footprint.py --kiln PATH --models DIR [MODEL ...]

Each runtime gets a Python process of its own, which loads the model, runs it three times and then sits idle. Memory is
that process's resident set. The package kilnrt must be importable. Linux only.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from command import THREADS, shapes_of

Arrays = dict[str, np.ndarray]
Loader = Callable[[str], Callable[[Arrays], object]]


def kiln_loader() -> Loader:
    import kilnrt

    return lambda path: kilnrt.load(path, device="cpu").run


def onnxruntime_loader() -> Loader:
    import onnxruntime

    def load(path: str) -> Callable[[Arrays], object]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        options.add_free_dimension_override_by_name("batch", 1)
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda feed: session.run(None, feed)

    return load


LOADERS = {"kiln": kiln_loader, "onnxruntime": onnxruntime_loader}


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def live_alone(runtime: str, path: str, inputs: str) -> dict[str, float]:
    feed, load = dict(np.load(inputs)), LOADERS[runtime]()
    before, began = resident_mb(), time.perf_counter()
    run = load(path)
    load_s = time.perf_counter() - began
    for _ in range(3):
        run(feed)
    resident = resident_mb()
    time.sleep(0.1)
    used = time.process_time()
    time.sleep(0.4)
    return {"load_s": load_s, "mb": resident, "added_mb": resident - before, "idle_s": time.process_time() - used}


def measure(name: str, options: argparse.Namespace, scratch: Path) -> dict[str, dict[str, float]]:
    from zoo import ZOO, model_file  # Brings PyTorch, which the measured processes must not hold.

    source, plan, inputs = model_file(name, options.models), scratch / "m.plan", scratch / "i.npz"
    feed: dict[str, Any] = {key: value.numpy() for key, value in ZOO[name].inputs(1).items()}
    np.savez(inputs, **feed)
    subprocess.run(
        [options.kiln, "build", source, "-o", plan, "--device=cpu", *shapes_of(feed)], check=True, capture_output=True
    )

    def in_new_process(runtime: str, path: Path) -> Any:
        return json.loads(subprocess.check_output([sys.executable, __file__, "--alone", runtime, path, inputs]))

    rounds = [(in_new_process("kiln", plan), in_new_process("onnxruntime", source)) for _ in range(options.rounds)]
    return {
        runtime: {key: statistics.median(row[key] for row in rows) for key in rows[0]}
        for runtime, rows in zip(LOADERS, zip(*rounds, strict=True), strict=True)
    }


def main() -> None:
    if sys.argv[1:2] == ["--alone"]:
        print(json.dumps(live_alone(*sys.argv[2:])))
        return
    from zoo import ZOO

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(ZOO))
    parser.add_argument("--kiln", required=True)
    parser.add_argument("--models", required=True, type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_intermixed_args()
    print("| Model | Kiln, MB | Peer, MB | Ratio | Ratio of growth | Kiln loads in, s | Peer, s | Kiln idle, CPU ms |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in options.names:
        with tempfile.TemporaryDirectory() as scratch:
            ours, peer = measure(name, options, Path(scratch)).values()
        print(
            f"| {name} | {ours['mb']:.0f} | {peer['mb']:.0f} | {ours['mb'] / peer['mb']:.2f}x"
            f" | {ours['added_mb'] / peer['added_mb']:.2f}x | {ours['load_s']:.3f} | {peer['load_s']:.3f}"
            f" | {1e3 * ours['idle_s']:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()

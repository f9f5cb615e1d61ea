"""What ResNet-50 costs on a GPU when it is deployed otherwise than in the benchmark, and what starting costs.

    python deployment.py --kiln PATH --models DIR

Prints the figures for docs/performance.md. The timing cache starts empty.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from command import output_of

ROUNDS = 3
BARE_CONTEXT = """
import ctypes
driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
raise SystemExit(driver.cuInit(0) or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
"""


def seconds_of(*words: object) -> float:
    began = time.perf_counter()
    subprocess.run([str(word) for word in words], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def measure(kiln: str, model: Path, folder: Path) -> list[tuple[str, str]]:
    def build(name: str, *flags: str) -> float:
        common = ["--device", "cuda", "--precision", "fp16", "--timing-cache", folder / "timings"]
        return seconds_of(kiln, "build", model, "-o", folder / name, *common, *flags)

    def bench(name: str, batch: int) -> Any:
        inputs = folder / f"{'nchw' if name.startswith('plain') else 'nhwc'}{batch}.npz"
        return json.loads(output_of(kiln, "bench", folder / name, "--inputs", inputs, "--seconds", 0.3, "--json", "-q"))

    lean = ("--io-type", "f16", "--io-layout", "nhwc")
    rows = []
    for batch in (1, 32):
        pixels = np.random.default_rng(0).standard_normal((batch, 3, 224, 224), dtype=np.float32)
        np.savez(folder / f"nchw{batch}.npz", input=pixels)
        np.savez(folder / f"nhwc{batch}.npz", input=np.ascontiguousarray(pixels.transpose(0, 2, 3, 1), np.float16))
        shape = ("--shape", f"input={batch}x3x224x224")
        (folder / "timings").unlink(missing_ok=True)
        rows.append((f"Cold build, batch {batch}", f"{build(f'fixed{batch}', *shape, *lean):.1f} s"))
        build(f"plain{batch}", *shape)
    rows.append(("Warm build, batch 32", f"{build('fixed32', '--shape', 'input=32x3x224x224', *lean):.1f} s"))
    build("open", "--dim", "batch=1:32:32", *lean)

    for batch in (1, 32):
        plans = {
            f"fixed{batch}": "as in the benchmark",
            f"plain{batch}": "with NCHW FP32 inputs and outputs",
            "open": "from a plan with `--dim batch=1:32:32`",
        }
        rounds = [[bench(plan, batch) for plan in plans] for _ in range(ROUNDS)]
        times = [statistics.median(each["median_ms"] for each in reports) for reports in zip(*rounds, strict=True)]
        for title, taken in zip(plans.values(), times, strict=True):
            rows.append((f"Batch {batch}, {title}", f"{taken:.3f} ms ({taken / times[0]:.2f}x)"))
        enqueue_ms = statistics.median(reports[0]["enqueue_ms"] for reports in rounds)
        rows.append((f"Batch {batch}, the host's time to enqueue", f"{1e3 * enqueue_ms:.1f} µs"))

    def context_seconds() -> float:
        python = (sys.executable, "-S", "-c")
        return seconds_of(*python, BARE_CONTEXT) - seconds_of(*python, "import ctypes")

    first_run = (kiln, "run", folder / "plain1", "--inputs", folder / "nchw1.npz", "--save", folder / "out.npz")
    starts = [(context_seconds(), seconds_of(*first_run, "-q")) for _ in range(ROUNDS + 2)]
    bare, first = (statistics.median(column) for column in zip(*starts, strict=True))
    rows.append(("A process that only creates a CUDA context", f"{bare:.2f} s"))
    rows.append(("`kiln run` of a plan, from its start to its end", f"{first:.2f} s"))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kiln", required=True)
    parser.add_argument("--models", required=True, type=Path)
    options = parser.parse_args()
    model = options.models / "resnet50.onnx"
    if not model.exists():
        from zoo import ZOO

        options.models.mkdir(parents=True, exist_ok=True)
        ZOO["resnet50"].export(model)
    with tempfile.TemporaryDirectory() as folder:
        rows = measure(options.kiln, model, Path(folder))
    print("| ResNet-50, FP16 | Time |\n|---|--:|")
    for title, figure in rows:
        print(f"| {title} | {figure} |")


if __name__ == "__main__":
    main()

"""INT8 beside Kiln's own floats, and on the CPU beside ONNX Runtime's static INT8, in alternating rounds.

    python compare_int8.py cpu|cuda --kiln PATH --models DIR [MODEL:BATCH ...]

The zoo's weights are seeded, so the error here only shows that nothing is broken: see int8_accuracy.py.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from compare import THREADS, as_gpu_io, onnxruntime_peer, relative_error
from timing import median_ms
from zoo import ZOO

SAMPLES = 16


def measure(case: str, options: argparse.Namespace, scratch: Path) -> None:
    def kiln(*words: object) -> str:
        return subprocess.run([options.kiln, *map(str, words)], check=True, stdout=subprocess.PIPE, text=True).stdout

    name, batch = case.split(":")
    source, on_gpu = options.models / f"{name}.onnx", options.device == "cuda"
    if not source.exists():
        ZOO[name].export(source)

    def saved_inputs(file: str, count: int) -> dict[str, np.ndarray]:
        feed = {key: value.numpy() for key, value in ZOO[name].inputs(count).items()}
        feed = {key: as_gpu_io(value) for key, value in feed.items()} if on_gpu else feed
        np.savez(scratch / file, **feed)
        return feed

    samples, feed = saved_inputs("samples.npz", max(SAMPLES, int(batch))), saved_inputs("in.npz", int(batch))
    machine = ["--device", options.device, "--threads", THREADS]
    shapes = [f"--shape={key}={'x'.join(map(str, x.shape))}" for key, x in ZOO[name].inputs(int(batch)).items()]
    flags = [*machine, *shapes, *(["--io-type", "f16", "--io-layout", "nhwc"] if on_gpu else []), *options.build_option]
    floats = "fp16" if on_gpu else "fp32"
    outputs, runners = {}, dict[str, Callable[[], float]]()
    for precision, more in {floats: [], "int8": ["--calibrate", scratch / "samples.npz"]}.items():
        plan = scratch / f"{precision}.plan"
        kiln("build", source, "-o", plan, "--precision", precision, *flags, *more)
        running = (plan, *machine, "--inputs", scratch / "in.npz")
        kiln("run", *running, "--save", scratch / "out.npz")
        outputs[precision] = list(np.load(scratch / "out.npz").values())
        runners[precision] = lambda words=running: json.loads(kiln("bench", *words, "--json"))["median_ms"]  # type: ignore[misc]
    if not on_gpu:
        from onnxruntime_int8 import quantized_by_onnxruntime

        peer = onnxruntime_peer(quantized_by_onnxruntime(source, samples["input"], scratch), feed)
        runners["onnxruntime int8"] = lambda: median_ms(peer)

    rounds = [{key: run() for key, run in runners.items()} for _ in range(options.rounds)]
    times = sorted(rounds, key=lambda each: list(each.values())[-1 if len(each) > 2 else 0] / each["int8"])
    ours = times[len(times) // 2].pop("int8")
    others = "  ".join(f"{key} {ms:.3f} ms ({ms / ours:.2f}x)" for key, ms in times[len(times) // 2].items())
    error = relative_error(outputs["int8"], outputs[floats])
    print(
        f"{case:22} int8 {ours:.3f} ms ({1e3 * int(batch) / ours:,.0f} a second)  {others}  error {error:.1e}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--kiln", required=True)
    parser.add_argument("--models", required=True, type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--build-option", action="append", default=[], help="as in --build-option=--effort=3")
    options = parser.parse_intermixed_args()
    on_gpu = [*(f"{name}:{batch}" for name, work in ZOO.items() for batch in work.gpu_batches), "resnet50:256"]
    options.models.mkdir(parents=True, exist_ok=True)
    for case in options.cases or (on_gpu if options.device == "cuda" else ["resnet50:1"]):
        with tempfile.TemporaryDirectory() as scratch:
            measure(case, options, Path(scratch))


if __name__ == "__main__":
    main()

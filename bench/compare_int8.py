"""INT8 beside Kiln's own floats, and on the CPU beside ONNX Runtime's static INT8, in alternating rounds.

    python compare_int8.py cpu|cuda --kiln PATH --models DIR [MODEL:BATCH ...]

The zoo's weights are seeded, so the error here only shows that nothing is broken: see int8_accuracy.py.
"""

from __future__ import annotations

import argparse
import functools
import json
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from command import THREADS, output_of, shapes_of
from compare import Arrays, as_gpu_io, onnxruntime_peer, relative_error
from timing import median_ms
from zoo import ZOO, model_file

SAMPLES = 16


def inputs_of(name: str, batch: int) -> Arrays:
    return {key: value.numpy() for key, value in ZOO[name].inputs(batch).items()}


def measure(case: str, options: argparse.Namespace, scratch: Path) -> None:
    kiln = functools.partial(output_of, options.kiln)

    def kiln_ms(*words: object) -> float:
        return float(json.loads(kiln("bench", *words, "--json"))["median_ms"])

    name, batch = case.split(":")
    source, ranges, on_gpu = model_file(name, options.models), scratch / "ranges.txt", options.device == "cuda"
    samples, feed = inputs_of(name, SAMPLES), inputs_of(name, int(batch))
    np.savez(scratch / "samples.npz", allow_pickle=False, **samples)
    passed = {key: as_gpu_io(value) if on_gpu else value for key, value in feed.items()}
    np.savez(scratch / "in.npz", allow_pickle=False, **passed)
    machine = ["--device", options.device, "--threads", THREADS]
    # Ranges hold for any batch, so they are found one sample at a time.
    calibrating = [
        "--precision",
        "int8",
        "--effort",
        0,
        "--calibrate",
        scratch / "samples.npz",
        "--save-ranges",
        ranges,
    ]
    kiln("build", source, "-o", scratch / "m.plan", *machine, *shapes_of(inputs_of(name, 1)), *calibrating)

    flags = [*shapes_of(feed), *(["--io-type", "f16", "--io-layout", "nhwc"] if on_gpu else []), *options.build_option]
    floats = "fp16" if on_gpu else "fp32"
    outputs, runners = {}, dict[str, Callable[[], float]]()
    for precision, more in ((floats, []), ("int8", ["--ranges", ranges])):
        plan = scratch / f"{precision}.plan"
        kiln("build", source, "-o", plan, "--precision", precision, *machine, *flags, *more)
        running = (plan, *machine, "--inputs", scratch / "in.npz")
        kiln("run", *running, "--save", scratch / "out.npz")
        outputs[precision] = list(np.load(scratch / "out.npz").values())
        runners[precision] = functools.partial(kiln_ms, *running)
    rival = floats
    if not on_gpu:
        from onnxruntime_int8 import quantized_by_onnxruntime

        rival, peer = "onnxruntime", onnxruntime_peer(quantized_by_onnxruntime(source, samples["input"], scratch), feed)
        runners[rival] = functools.partial(median_ms, peer)

    rounds = [{key: run() for key, run in runners.items()} for _ in range(options.rounds)]
    times = sorted(rounds, key=lambda each: each[rival] / each["int8"])[len(rounds) // 2]
    ours = times.pop("int8")
    others = "  ".join(f"{key} {ms:.3f} ms ({ms / ours:.2f}x)" for key, ms in times.items())
    rate, error = 1e3 * int(batch) / ours, relative_error(outputs["int8"], outputs[floats])
    print(f"{case:22} int8 {ours:.3f} ms ({rate:,.0f} a second)  {others}  error {error:.1e}", flush=True)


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
    for case in options.cases or (on_gpu if options.device == "cuda" else ["resnet50:1"]):
        with tempfile.TemporaryDirectory() as scratch:
            measure(case, options, Path(scratch))


if __name__ == "__main__":
    main()

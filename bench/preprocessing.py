"""What preprocessing a 1080p frame costs.

    python preprocessing.py cpu                # beside OpenCV, with the package kilnrt
    python preprocessing.py cuda --kiln PATH   # the time that it adds to a run

Fails if OpenCV's filter is slower than OpenCV on the CPU, or if either bilinear filter adds over 20 µs on the GPU.
"""

from __future__ import annotations

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from command import output_of

SIDES = (224, 416, 640)
FILTERS: tuple[Any, ...] = ("opencv-bilinear", "pillow-bilinear", "pillow-bicubic")
MOST_ADDED_US = 20
FRAME = np.random.default_rng(0).integers(0, 256, (1080, 1920, 3), np.uint8)


def medians_ms(*rivals: Callable[[], object]) -> list[float]:
    """In alternating rounds. Each starts after a pause, in which the other's threads go to sleep."""
    times: list[list[float]] = [[] for _ in rivals]
    for _ in range(7):
        for rival, own in zip(rivals, times, strict=True):
            time.sleep(0.01)
            for _ in range(7):
                start = time.perf_counter()
                rival()
                own.append(1e3 * (time.perf_counter() - start))
    return list(map(statistics.median, times))


def beside_peer(side: int, resampling: Any, source: Any, threads: int) -> bool:
    import cv2
    import kilnrt
    from PIL import Image

    network = kilnrt.Network()
    network.output("y", network.input("x", np.float32, [1, 3, side, side]))
    context = kilnrt.Context(kilnrt.build(network, device="cpu", effort=0, threads=threads, filter=resampling))
    cv2.setNumThreads(threads)
    frame = FRAME if source == "bgr" else FRAME.reshape(-1, 1920)[:1620]
    picture = Image.fromarray(FRAME[..., ::-1])

    def peer() -> Any:
        if resampling == "opencv-bilinear":
            bgr = frame if source == "bgr" else cv2.cvtColor(frame, cv2.COLOR_YUV2BGR_NV12)
            return cv2.dnn.blobFromImage(bgr, 1 / 255, (side, side), swapRB=True)
        resized = picture.resize((side, side), Image.Resampling[resampling.removeprefix("pillow-").upper()])
        return np.asarray(resized).transpose(2, 0, 1)[None].astype(np.float32, order="C") / 255

    ours, theirs = medians_ms(lambda: context.set_image("x", frame, source), peer)
    context.run()
    levels_off = 255 * np.abs(context.output("y") - peer()).max()
    print(
        f"| {resampling} | {source} | {side} | {threads} | {ours:.2f} | {theirs:.2f} | {levels_off:.0f} |", flush=True
    )
    return bool(levels_off < 1.01 and (ours <= theirs or resampling != "opencv-bilinear"))


def on_cpu(threads: int) -> bool:
    print("| Filter | Frame | Side | Threads | Kiln, ms | Peer, ms | Levels off |\n|---|---|--:|--:|--:|--:|--:|")
    cases = [(FILTERS[0], "nv12")] + [(resampling, "bgr") for resampling in FILTERS]
    passes = [beside_peer(side, resampling, source, threads) for resampling, source in cases for side in SIDES]
    return all(passes)


def on_gpu(command: str, scratch: Path) -> bool:
    """The network is long enough for the GPU, and not the host's launches, to set the pace."""
    import onnx
    from PIL import Image

    def kiln(*words: object) -> Any:
        return json.loads(output_of(command, *words, "--device", "cuda", "--json", "-q"))

    Image.fromarray(FRAME).save(scratch / "frame.bmp")
    layers = " ".join(f"t{i + 1} = MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(t{i})" for i in range(12))
    text = (
        f'<ir_version: 9, opset_import: ["": 17]> pools (float[1, 3, h, w] t0) => (float[1, 3, h, w] t12) {{{layers}}}'
    )
    onnx.save(onnx.parser.parse_model(text), scratch / "m.onnx")
    print("| Filter | Side | From a tensor, µs | From a frame, µs | Added, µs |\n|---|--:|--:|--:|--:|")
    passed = True
    for side in (SIDES[0], SIDES[-1]):
        kiln("build", scratch / "m.onnx", "-o", scratch / "m.plan", "--effort", 0, "--shape", f"t0=1x3x{side}x{side}")
        bench = ("bench", scratch / "m.plan", "--seconds", 0.3)
        plain = 1e3 * kiln(*bench)["median_ms"]
        for resampling in FILTERS:
            whole = 1e3 * kiln(*bench, "--input", scratch / "frame.bmp", "--filter", resampling)["median_ms"]
            print(f"| {resampling} | {side} | {plain:.1f} | {whole:.1f} | {whole - plain:.1f} |", flush=True)
            passed &= whole - plain <= MOST_ADDED_US or resampling == "pillow-bicubic"
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--kiln", default="kiln")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        passed = on_cpu(options.threads) if options.device == "cpu" else on_gpu(options.kiln, Path(scratch))
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()

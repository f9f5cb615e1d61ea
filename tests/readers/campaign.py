"""Fuzzes the readers: python tests/readers/campaign.py BUILD --kiln PATH [--seconds S] [READER...]

What it learns stays in BUILD/corpus for the next time, and an input that shows a fault goes to BUILD/faults.
"""

import argparse
import io
import os
import struct
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

TESTS = Path(__file__).resolve().parent.parent
sys.path += [str(TESTS / folder) for folder in ("darknet", "python")]
BORDER = b"\n--next--\n"
MOST_BYTES = 16384


def onnx_seeds(kiln):
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case.model.SerializeToString() for case in collect_testcases(None)]


def tensorflow_seeds(kiln):
    from tf_graphs import Graph, binary, text

    window = {"strides": [1, 2, 2, 1], "padding": "SAME"}
    ones = np.ones(2, np.float32)
    for layer in (
        lambda g, x: g.BiasAdd(g.Conv2D(x, np.ones((3, 3, 2, 2)), **window), ones),
        lambda g, x: g.Relu6(g.DepthwiseConv2dNative(x, np.ones((1, 3, 2, 1)), **window)),
        lambda g, x: g.Conv2DBackpropInput([1, 8, 8, 2], np.ones((2, 2, 2, 2)), x, **window),
        lambda g, x: g.MaxPool(g.Pad(x, [[0, 0], [1, 1], [1, 0], [0, 0]]), ksize=[1, 2, 2, 1], **window),
        lambda g, x: g.FusedBatchNormV3(x, ones, ones, ones, ones, is_training=False, epsilon=0.1),
        lambda g, x: g.ResizeBilinear(x, [3, 5], align_corners=True),
        lambda g, x: g.StridedSlice(x, [0, 1], [1, 3], [1, 2], begin_mask=1, shrink_axis_mask=1),
        lambda g, x: g.Softmax(g.MatMul(g.Reshape(g.Mean(x, [1, 2]), [-1, 2]), np.ones((2, 3)))),
        lambda g, x: g.ConcatV2(x, g.Transpose(x, [0, 2, 1, 3]), 3),
        lambda g, x: g.GatherV2(g.Tile(g.Shape(x), [2]), [0, 5], 0),
        lambda g, x: g.Merge(g.Switch(x, np.array(True)) + ":1", x),
        lambda g, x: g.twice(x) if g.function("twice", ["a"], lambda inner, a: inner.AddV2(a, a)) else None,
    ):
        graph = Graph()
        result = layer(graph, graph.input("x", (-1, 4, 4, 2)))
        yield from (binary(graph.message()), text(graph.message()).encode())
        yield binary(graph.saved_model({"x": "x"}, {"y": result}))


def checkpoint_seeds(kiln):
    from tf_graphs import save_checkpoint

    for array in (np.ones((2, 3), np.float32), np.arange(4, dtype=np.int32)):
        save_checkpoint(Path("seed"), {"w": array})
        yield Path("seed.index").read_bytes() + BORDER + array.tobytes()
        yield Path("seed.index").read_bytes()


def darknet_seeds(kiln):
    from cfgs import UPSAMPLE, YOLOS, conv, head, maxpool, net, route, section, shortcut, text_of
    from oracle import Oracle

    for layers in (
        [conv(2, 3), maxpool(2, 1), shortcut(-2), UPSAMPLE, route(-1, groups=2, group_id=1), *head(0, 1)],
        [conv(4, activation="mish"), section("reorg", stride=2), section("avgpool"), section("softmax")],
        [section("connected", output=2, activation="relu"), section("dropout")],
    ):
        cfg = Oracle([net(4, 4), *layers]).save("seed")
        yield cfg.read_bytes() + BORDER + Path("seed.weights").read_bytes()
    yield from (text_of([net(32, 32), *yolo(1, 32)]).encode() + BORDER + bytes(20) for yolo in YOLOS)


def plan_seeds(kiln):
    plans = [(TESTS / "plan/stored/format_1.bin").read_bytes()]
    for model in onnx_seeds(kiln)[::8]:
        Path("seed.onnx").write_bytes(model)
        words = [kiln, "build", "seed.onnx", "-o", "seed.plan", "--device", "cpu", "--effort", "0"]
        if subprocess.run(words, capture_output=True).returncode == 0:
            plans.append(Path("seed.plan").read_bytes())
    for plan in plans:
        (size,) = struct.unpack_from("<Q", plan, 16)
        yield plan[64 : 64 + size] + BORDER + plan[64 + size : -8]
    yield plans[0]


def written_by(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


ARRAYS = [np.ones((2, 3), order="F"), np.arange(3, dtype=">i2"), np.array(True), np.zeros((0, 2), np.float16)]


def npy_seeds(kiln):
    return [written_by(np.save, array) for array in ARRAYS]


def npz_seeds(kiln):
    return [written_by(save, array, b=ARRAYS[0]) for save in (np.savez, np.savez_compressed) for array in ARRAYS]


def timings_seeds(kiln):
    model = TESTS.parent / "examples/digits/digits.onnx"
    subprocess.run([kiln, "build", model, "-o", "seed.plan", "--timing-cache", "seed.timings", "-q"], check=True)
    return [Path("seed.timings").read_bytes()]


SEEDS = {name.removesuffix("_seeds"): make for name, make in globals().copy().items() if name.endswith("_seeds")}


def fuzz(reader, build, seconds):
    limits = [f"-max_total_time={seconds}", f"-max_len={MOST_BYTES}", "-timeout=30", "-rss_limit_mb=4096"]
    words = [build / "bin/fuzz_readers", build / "corpus" / reader, f"-artifact_prefix={build}/faults/{reader}-"]
    environment = {**os.environ, "KILN_READER": reader, "ASAN_OPTIONS": "allocator_may_return_null=1"}
    log = build / f"{reader}.log"
    with log.open("w") as file:
        status = subprocess.run([*words, *limits], env=environment, stdout=file, stderr=file).returncode
    print(
        f"{reader}: {'clean' if status == 0 else f'see {log}'}; {log.read_text('latin-1').splitlines()[-1]}", flush=True
    )
    return status == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("build", type=Path)
    parser.add_argument("readers", nargs="*", default=list(SEEDS), help=", ".join(SEEDS))
    parser.add_argument("--kiln", required=True, type=Path, help="makes the seeds that are plans and timings")
    parser.add_argument("--seconds", type=int, default=900, help="for each reader")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_intermixed_args()
    build, kiln = options.build.resolve(), options.kiln.resolve()
    (build / "faults").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        os.chdir(scratch)
        for reader in options.readers:
            if not (corpus := build / "corpus" / reader).exists():
                seeds = [seed for seed in SEEDS[reader](kiln) if len(seed) <= MOST_BYTES]
                corpus.mkdir(parents=True)
                for number, seed in enumerate(seeds):
                    (corpus / f"seed-{number}").write_bytes(seed)
        return int(not all(list(pool.map(lambda reader: fuzz(reader, build, options.seconds), options.readers))))


if __name__ == "__main__":
    sys.exit(main())

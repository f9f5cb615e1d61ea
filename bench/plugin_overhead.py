"""What a native CUDA plugin adds to a run, beyond its own kernel.

    python plugin_overhead.py --kiln PATH

It times a chain of products with and without examples/plugins/resize.cu after each. The plugin resizes 128 elements to
the same size, and all of its time is counted, so the figure is an upper bound. It needs nvcc.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from command import output_of
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parent.parent
LAYERS = 32
SHAPE = [1, 1, 8, 16]


def chain(with_plugin: bool) -> Any:
    nodes, last = [], "x"
    for layer in range(LAYERS):
        nodes.append(helper.make_node("MatMul", [last, "w"], [f"product{layer}"]))
        nodes.append(helper.make_node("Tanh", [f"product{layer}"], [last := f"bent{layer}"]))
        if with_plugin:
            nodes.append(
                helper.make_node("Resize", [last, "", "", "sizes"], [last := f"resized{layer}"], mode="linear")
            )
    ends = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, SHAPE)] for name in ("x", last)]
    weights = [
        numpy_helper.from_array(np.eye(16, dtype=np.float32)[::-1], "w"),
        numpy_helper.from_array(np.array(SHAPE), "sizes"),
    ]
    return helper.make_model(
        helper.make_graph(nodes, "chain", *ends, weights), opset_imports=[helper.make_opsetid("", 17)]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kiln", required=True)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/resize.so"
        nvcc = ["nvcc", "-O2", "-std=c++20", "-shared", "-Xcompiler", "-fPIC", "-I", str(ROOT / "include")]
        subprocess.run([*nvcc, str(ROOT / "examples/plugins/resize.cu"), "-o", library], check=True)

        def kiln(*words: str) -> Any:
            return json.loads(output_of(options.kiln, *words, "--device", "cuda", "--plugin", library, "--json"))

        for kind in (False, True):
            onnx.save(chain(kind), f"{folder}/{kind}.onnx")
            kiln("build", f"{folder}/{kind}.onnx", "-o", f"{folder}/{kind}.plan")
        rounds = [
            [kiln("bench", f"{folder}/{kind}.plan", "--seconds", "0.3") for kind in (False, True)] for _ in range(3)
        ]
    for key, title in (("median_ms", "on the GPU"), ("enqueue_ms", "of the host's time")):
        without, within = (
            1e3 * statistics.median(each[key] for each in column) for column in zip(*rounds, strict=True)
        )
        print(f"{title}: {without:.1f} us without, {within:.1f} us with; {(within - without) / LAYERS:.2f} us each")


if __name__ == "__main__":
    main()

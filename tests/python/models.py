"""Models for the tests, and their answers according to Kiln and to ONNX Runtime."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

ROOT = Path(__file__).resolve().parents[2]
DEMO = ROOT / "examples/digits"
DIGITS = DEMO / "digits.onnx"
MODELS = Path(os.environ.get("KILN_MODELS", ROOT / "build/models")).absolute()
# The quickest build, for the command and for kilnrt.
CPU = ("--device", "cpu", "--effort", 0)
QUICK = {"device": "cpu", "effort": 0}
Arrays = dict[str, np.ndarray]


def save_model(
    path: Path, nodes: list[Any], inputs: dict[str, Any], outputs: list[str], weights: Arrays | None = None
) -> Path:
    """An input is a shape, or a NumPy type and a shape."""
    typed = {name: spec if isinstance(spec, tuple) else (np.float32, spec) for name, spec in inputs.items()}
    graph = helper.make_graph(
        nodes,
        "test",
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(np.dtype(t)), s)
            for n, (t, s) in typed.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(value, name) for name, value in (weights or {}).items()],
    )
    domains = sorted({node.domain for node in nodes} - {""})
    opsets = [helper.make_opsetid("", 17), *(helper.make_opsetid(domain, 1) for domain in domains)]
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=opsets), path)
    return path


def echo_model(path: Path, shape: list[Any], dtype: Any = np.float32) -> Path:
    """y = x, which shows what reached the network."""
    return save_model(path, [helper.make_node("Identity", ["x"], ["y"], "echo")], {"x": (dtype, shape)}, ["y"])


def conv_model(path: Path) -> Path:
    """x [batch, 3, height, width] and a scalar `gain` to z, then to its mean, a."""
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["features"], "stem/conv", pads=[1, 1, 1, 1]),
        helper.make_node("Relu", ["features"], ["active"], "stem/relu"),
        helper.make_node("Mul", ["active", "gain"], ["z"], "amplify"),
        helper.make_node("GlobalAveragePool", ["z"], ["a"], "head/pool"),
    ]
    inputs = {"x": ["batch", 3, "height", "width"], "gain": []}
    return save_model(path, nodes, inputs, ["z", "a"], {"w": normal(8, 3, 3, 3) / 5})


def zoo_model(name: str) -> Path:
    """One of the benchmark's, which is exported once and kept in $KILN_MODELS."""
    if not (path := MODELS / f"{name}.onnx").exists():
        from zoo import ZOO

        MODELS.mkdir(parents=True, exist_ok=True)
        ZOO[name].export(path)
    return path


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def conv_inputs(batch: int = 2, height: int = 9, width: int = 7) -> Arrays:
    return {"x": normal(batch, 3, height, width), "gain": np.array(1.5, np.float32)}


def expected(model: Path, inputs: Arrays) -> Arrays:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True))


def saved_outputs(kiln: Any, model: Path, *words: object, inputs: Arrays | None = None) -> Arrays:
    """Keeps its files in the working folder."""
    if inputs is not None:
        np.savez("in.npz", **inputs)
        words += ("--inputs", "in.npz")
    kiln("run", model, *words, "--save", "out.npz")
    with np.load("out.npz") as saved:
        return dict(saved)


def assert_same(got: Arrays, want: Arrays, tolerance: float = 1e-4) -> None:
    assert list(got) == list(want)
    for name in want:
        np.testing.assert_allclose(got[name], want[name], tolerance, tolerance, err_msg=name, strict=True)

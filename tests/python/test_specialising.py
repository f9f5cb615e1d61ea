"""Models in which the value of an input decides ranks or axes."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from models import normal, save_model, saved_outputs
from onnx import helper

X, W = normal(2, 3, 4), normal(1024, 1, 1, 1)


def two_questions(path=Path("m.onnx")):
    """The weights are first needed after both."""
    nodes = [
        helper.make_node("ReduceSum", ["x", "axes"], ["sums"], "total", keepdims=0),
        helper.make_node("Unsqueeze", ["sums", "gap"], ["wide"], "widen"),
        helper.make_node("Mul", ["wide", "w"], ["y"], "scale"),
    ]
    inputs = {"x": ["n", 3, 4], "axes": (np.int64, ["count"]), "gap": (np.int64, [1])}
    return save_model(path, nodes, inputs, ["y"], {"w": W})


def feed(axes, gap):
    np.savez("in.npz", x=X, axes=np.array(axes, np.int64), gap=np.array([gap], np.int64))
    return np.expand_dims(X.sum(tuple(axes)), gap) * W


def run(kiln, file, device, *flags):
    return saved_outputs(kiln, file, "--inputs", "in.npz", "--device", device, *flags)["y"]


def test_a_plan_runs_every_variant_without_the_models_files(kiln, device):
    onnx.save(onnx.load(two_questions()), "m.onnx", save_as_external_data=True, location="m.data")
    said = kiln("build", "m.onnx", "-o", "m.plan", "--device", device).stderr
    (line,) = [line for line in said.splitlines() if "--set" in line]
    assert all(word in line for word in ("m.onnx", '"total"', "first run", "NVRTC", "--shape"))
    Path("m.onnx").unlink()
    Path("m.data").unlink()
    for axes, gap in [([0], 1), ([0, 2], 0), ([-1], 2)]:
        want = feed(axes, gap)
        got = run(kiln, "m.plan", device)
        assert got.shape == want.shape
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


def test_a_build_needs_the_files_that_only_later_runs_read(kiln):
    onnx.save(onnx.load(two_questions()), "m.onnx", save_as_external_data=True, location="m.data")
    assert "being read" in kiln("build", "m.onnx", "-o", "m.data", "--device", "cpu", status=2).stderr
    Path("m.data").unlink()
    assert '"m.data" cannot be found' in kiln("build", "m.onnx", "-o", "m.plan", "--device", "cpu", status=2).stderr


def test_a_plan_keeps_what_was_set(kiln):
    kiln("build", two_questions(), "-o", "m.plan", "--device", "cpu", "--set", "gap=1", "--shape", "x=2x3x4")
    want = feed([2], 1)
    np.savez("in.npz", x=X, axes=np.array([2], np.int64))
    np.testing.assert_allclose(run(kiln, "m.plan", "cpu"), want, rtol=1e-5, atol=1e-5)
    done = kiln("build", "m.onnx", "-o", "m.plan", "--device", "cpu", "--set", "gap=1", "--set", "axes=2")
    assert "--set" not in done.stderr
    assert kiln.json("inspect", "m.plan")["outputs"][0]["shape"] == [1024, "n", 1, 3]


@pytest.mark.parametrize("as_plan", [False, True])
def test_inspect_and_bench(kiln, as_plan):
    file = two_questions()
    if as_plan:
        kiln("build", file, "-o", file := "m.plan", "--device", "cpu")
    report = kiln.json("inspect", file)
    assert report["outputs"] == [{"name": "y", "type": "f32"}]
    assert '"total"' in report["specialised"]
    assert "f32[...]" in kiln("inspect", file).stdout
    feed([1], 0)
    timing = kiln.json("bench", file, "--inputs", "in.npz", "--device", "cpu", "--seconds", 0.01, "--profile")
    assert any("scale" in layer["nodes"] for layer in timing["layers"])
    assert timing["weight_bytes"] >= W.nbytes


def test_a_value_that_does_not_fit_names_the_node(kiln):
    two_questions()
    np.savez("in.npz", x=X, axes=np.array([5], np.int64), gap=np.array([0], np.int64))
    error = kiln("run", "m.onnx", "--inputs", "in.npz", "--device", "cpu", status=2).stderr.split("error")[-1]
    assert error.count("m.onnx") == 1
    assert '"total"' in error
    assert "5" in error


def test_an_answer_is_not_passed_as_the_callers_tensors_are(kiln, device):
    """A third is less in FP16, and 9 times that would round down to 2."""
    nodes = [
        helper.make_node("Reciprocal", ["shrink"], ["scales"]),
        helper.make_node("Resize", ["x", "", "scales"], ["y"], mode="nearest", nearest_mode="floor"),
    ]
    save_model(Path("m.onnx"), nodes, {"x": [1, 2, 9, 9], "shrink": [4]}, ["y"])
    np.savez("in.npz", x=np.ones((1, 9, 9, 2), np.float16), shrink=np.array([1, 1, 3, 3], np.float16))
    got = run(kiln, "m.onnx", device, "--io-type", "f16", "--io-layout", "nhwc")
    assert (got.dtype, got.shape) == (np.float16, (1, 3, 3, 2))

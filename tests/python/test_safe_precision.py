"""--calibrate, --tolerance, --keep-fp32 and --find-nan."""

from pathlib import Path

import kilnrt
import numpy as np
import pytest
from models import DEMO, DIGITS, expected, normal, save_model, saved_outputs
from onnx.helper import make_node

X = {"x": normal(4, 64)}


def products(gains=(1, 300, 300, 1e-3, 1e-2), batch="batch"):
    """Only the third result is outside FP16's range."""
    nodes, weights, last = [], {}, "x"
    for i, gain in enumerate(gains):
        weights[f"w{i}"] = np.roll(normal(64, 64), i, 0) * np.float32(gain / 6)
        nodes += [
            make_node("MatMul", [last, f"w{i}"], [f"p{i}"], f"layer{i}/product"),
            make_node("Relu", [f"p{i}"], [last := f"r{i}"], f"layer{i}/relu"),
        ]
    return save_model(Path("m.onnx"), nodes, {"x": [batch, 64]}, [last], weights)


def error_of(got, want):
    return max(np.abs(got[name] - want[name]).max() / np.abs(want[name]).max() for name in want)


def half_plan(kiln, *words, device="cpu"):
    """Gives what it keeps in FP32, and the type and precision of each of a GPU's products."""
    np.savez("samples.npz", **X)
    other = ["--arch", "sm_86"] if device == "cpu" else []
    kiln("build", "m.onnx", "-o", "m.plan", "--precision", "fp16", "--device", device, "--effort", 0, *other, *words)
    report = kiln.json("inspect", "m.plan")
    layers = [each for each in report["tunings"][-1]["layers"] if each["op"] == "MatMul"]
    kept = {each["tensor"]: each["reason"] for each in report["kept_in_fp32"]}
    return kept, [each["output"][:3] for each in layers], [each["precision"] for each in layers]


@pytest.mark.parametrize("batch", ["batch", 1, 3])
def test_only_what_overflows_is_kept_in_fp32(kiln, device, batch):
    products(batch=batch)
    kept, types, _ = half_plan(kiln, "--calibrate", "samples.npz", device=device)
    assert kept == {"p2": "overflow", "r2": "overflow"}
    assert types[:4] == ["f16", "f16", "f32", "f16"]


@pytest.mark.usefixtures("gpu")
def test_calibration_makes_the_outputs_finite_and_right(kiln):
    model, half = products(), ("--precision", "fp16", "--device", "cuda")
    assert not np.isfinite(saved_outputs(kiln, model, *half, inputs=X)["r4"]).all()
    assert '"layer2/product"' in kiln("run", model, *half, "--inputs", "in.npz", "--find-nan", status=2).stderr
    fresh = {"x": normal(7, 64)}
    np.savez("samples.npz", **X)
    assert (
        error_of(saved_outputs(kiln, model, *half, "--calibrate", "samples.npz", inputs=fresh), expected(model, fresh))
        < 5e-3
    )


def test_an_input_outside_the_range_is_kept_too(kiln, device):
    products(gains=(1e-3, 1))
    np.savez("in.npz", x=X["x"] * 1e5)
    words = ("diff", "m.onnx", "--precision", "fp16", "--inputs", "in.npz", "--device", device, "--effort", 0)
    assert "fp16_overflow" in kiln(*words, status=1).stdout
    kiln(*words, "--calibrate", "in.npz")


def test_a_pinned_node_computes_and_stores_in_fp32(kiln):
    products(gains=(1, 1, 1, 1))
    kept, types, precisions = half_plan(kiln, "--keep-fp32", "layer2/prod*")
    assert kept == {"p2": "pinned"}
    assert (types[:3], precisions) == (["f16", "f32", "f32"], ["fp16", "fp16", "fp32", "fp16"])
    assert "matches no node" in kiln("build", "m.onnx", "-o", "m.plan", "--keep-fp32", "layer9*", status=2).stderr


def test_pinning_all_gives_the_answers_of_fp32(kiln, device):
    words = ("--precision", "fp16", "--keep-fp32", "*", "--device", device, "--effort", 1)
    assert kiln.json("diff", products(), *words)["output_error"] < 1e-5


def test_a_tolerance_keeps_the_nodes_that_matter(kiln, device):
    weights = {f"w{i}": np.roll(normal(64, 64), i, 0) / 8 for i in range(6)} | {"offset": np.float32(200)}
    nodes = [make_node("MatMul", [f"p{i - 1}" if i else "x", f"w{i}"], [f"p{i}"], f"product{i}") for i in range(3)]
    nodes += [
        make_node("Add", ["p2", "offset"], ["lifted"], "lift"),
        make_node("LayerNormalization", ["lifted", "ones"], ["p2n"], "norm"),
        *(
            make_node("MatMul", [f"p{i - 1}" if i > 3 else "p2n", f"w{i}"], [f"p{i}"], f"product{i}")
            for i in range(3, 6)
        ),
    ]
    save_model(Path("m.onnx"), nodes, {"x": [4, 64]}, ["p5"], weights | {"ones": np.ones(64, np.float32)})
    kept, types, _ = half_plan(kiln, "--calibrate", "samples.npz", "--tolerance", 0.004, device=device)
    assert set(kept.values()) == {"tolerance"}
    assert types.count("f16") >= 3
    words = (
        "diff",
        "m.onnx",
        "--precision",
        "fp16",
        "--inputs",
        "samples.npz",
        "--device",
        device,
        "--tolerance",
        0.004,
    )
    kiln(*words, status=1)
    assert kiln.json(*words, "--calibrate", "samples.npz")["output_error"] <= 0.004


def test_samples_may_be_images_or_a_folder_of_arrays(kiln):
    Path("images").mkdir()
    Path("images/seven.png").write_bytes((DEMO / "seven.png").read_bytes())
    quick = ("-o", "m.plan", "--precision", "fp16", "--device", "cpu", "--effort", 0)
    assert "on 1 batch" in kiln("build", DIGITS, *quick, "--calibrate", "images").stderr
    kilnrt.build(DIGITS, device="cpu", effort=0, precision="fp16", calibrate="images")
    Path("arrays").mkdir()
    np.save("arrays/a.npy", X["x"])
    np.savez("arrays/b.npz", x=normal(2, 64))
    assert "on 6 batches" in kiln("build", products(), *quick, "--calibrate", "arrays").stderr


@pytest.mark.parametrize("samples", [X, X["x"], [X["x"][:1], X["x"][1:]], "samples.npz"], ids=type)
def test_python_calibrates_too(kiln, samples):
    np.savez("samples.npz", **X)
    kilnrt.build(products(), device="cpu", effort=0, precision="fp16", calibrate=samples).save("m.plan")
    assert [each["tensor"] for each in kiln.json("inspect", "m.plan")["kept_in_fp32"]] == ["p2", "r2"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--tolerance", 0.01], "--calibrate"),
        (["--calibrate", "absent.npz"], "absent.npz"),
        (["--calibrate", "names.npz"], 'no input "image"'),
        (["--calibrate", "shapes.npz"], "shapes.npz"),
        (["--calibrate", "empty"], "empty"),
    ],
)
def test_bad_samples_are_refused(kiln, words, message):
    np.savez("names.npz", image=X["x"])
    np.savez("shapes.npz", x=normal(4, 63))
    Path("empty").mkdir()
    assert message in kiln("build", products(), "-o", "m.plan", "--device", "cpu", *words, status=2).stderr


def test_the_first_nan_is_found_and_a_mask_is_not_taken_for_one(kiln, device):
    nodes = [
        make_node("Where", ["keep", "x", "never"], ["masked"], "mask"),
        make_node("Softmax", ["masked"], ["p"], "softmax"),
        make_node("Sub", ["p", "shift"], ["d"], "shift"),
        make_node("Sqrt", ["d"], ["root"], "root"),
        make_node("ReduceSum", ["root"], ["y"], "sum"),
    ]
    weights = {"keep": np.arange(64) < 60, "never": np.float32(-np.inf)}
    model = save_model(Path("m.onnx"), nodes, {"x": [4, 64], "shift": []}, ["y", "p"], weights)
    engine = kilnrt.build(model, device=device, effort=0, find_nan=True)
    with pytest.raises(kilnrt.InputError, match=r'"shift".* the first to make a NaN'):
        engine.run({**X, "shift": np.float32(0.01)})
    assert np.isfinite(engine.run({**X, "shift": np.float32(0)})["y"]).all()
    np.savez("in.npz", x=X["x"] * np.nan, shift=np.float32(0))
    assert "reads a NaN" in kiln("run", model, "--inputs", "in.npz", "--device", device, "--find-nan", status=2).stderr

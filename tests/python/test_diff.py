"""kiln diff names the node and the cause, and calls rounding what it is."""

import json
import subprocess
from pathlib import Path

import kilnrt
import numpy as np
import onnx
import pytest
from faults import in_onnx
from models import DEMO, DIGITS, echo_model, expected, normal, save_model
from onnx.helper import make_node
from PIL import Image

X = {"x": normal(2, 8, 12, 12)}


def residual_model(path="net.onnx", blocks=3):
    nodes, weights, last = [], {}, "x"
    for i in range(blocks):
        weights[f"w{i}"] = np.roll(normal(8, 8, 3, 3), i) / 9
        nodes += [
            make_node("Conv", [last, f"w{i}"], [f"c{i}"], f"conv{i}", pads=[1] * 4),
            make_node("Relu", [f"c{i}"], [f"r{i}"], f"relu{i}"),
            make_node("Add", [f"r{i}", last], [f"s{i}"], f"sum{i}"),
        ]
        last = f"s{i}"
    nodes.append(make_node("Flatten", [last], ["y"], "flatten"))
    return save_model(Path(path), nodes, {"x": ["batch", 8, 12, 12]}, ["y"], weights)


def planted(fault, path="planted.onnx", **settings):
    model = onnx.load(residual_model())
    node = fault(in_onnx.Splice(model, "r1"), **settings)
    onnx.save(model, path)
    return path, node


def diff(kiln, model, *words, inputs=X, device="cpu", expect=None):
    np.savez("in.npz", **inputs)
    if expect is not None:
        np.savez("expected.npz", **expect)
        words += ("--expect", "expected.npz")
    done = kiln("diff", model, "--inputs", "in.npz", "--device", device, "--effort", 0, "--json", *words, status=None)
    assert done.returncode in (0, 1), done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == int(not report["ok"]) == int(report["first_bad"] is not None)
    return report


def blamed(report):
    return report["first_bad"] and (report["first_bad"]["cause"], report["first_bad"]["node"])


@pytest.mark.parametrize(
    ("precision", "least", "most"), [("fp32", 0, 1e-5), ("fp16", 1e-5, 5e-3), ("bf16", 1e-4, 4e-2)]
)
def test_rounding_is_no_fault(kiln, device, precision, least, most):
    model = residual_model()
    report = diff(kiln, model, "--precision", precision, device=device, expect=expected(model, X))
    assert (report["ok"], report["findings"]) == (True, [])
    assert report["simulated"] == (device == "cpu" and precision != "fp32")
    assert least < report["output_error"] < most
    assert {row["verdict"] for row in report["tensors"]} <= {"rounding", "exact"}


def test_it_leaves_fusion_alone_and_parts_own_errors_from_inherited_ones(kiln):
    rows = diff(kiln, planted(in_onnx.ill_conditioned)[0])["tensors"]
    assert (rows[0]["name"], rows[0]["nodes"]) == ("s0", ["conv0", "relu0", "sum0"])
    last = next(row for row in rows if row["name"] == "s2")
    assert last["made"] < 1e-5 < 1e-3 < last["inherited"] == pytest.approx(last["error"], rel=0.01)
    assert last["verdict"] == "inherited"


FAULTS = {"fp16_overflow": "fp16", "fp16_underflow": "fp16", "ill_conditioned": "fp32", "training_mode": "fp32"}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_planted_fault_is_named(kiln, device, cause):
    model, node = planted(getattr(in_onnx, cause))
    assert blamed(diff(kiln, model, "--precision", FAULTS[cause], device=device)) == (cause, node)


@pytest.mark.parametrize("cause", FAULTS)
def test_the_reduced_model_still_shows_the_fault(kiln, cause):
    model, node = planted(getattr(in_onnx, cause))
    assert diff(kiln, model, "--precision", FAULTS[cause], "--reduce", "small.onnx")["reduced"] == "small.onnx"
    onnx.checker.check_model("small.onnx")
    assert len(onnx.load("small.onnx").graph.node) <= 3
    again = diff(kiln, "small.onnx", "--precision", FAULTS[cause], inputs=dict(np.load("small.npz")))
    assert blamed(again) == (cause, node)


def test_reducing_replaces_no_input_and_writes_nothing_without_a_fault(kiln):
    assert diff(kiln, residual_model(), "--reduce", "small.onnx")["reduced"] is None
    assert not Path("small.onnx").exists()
    assert "being read" in kiln("diff", "net.onnx", "--inputs", "in.npz", "--reduce", "in.onnx", status=2).stderr


@pytest.mark.parametrize("remedy", [["--calibrate", "in.npz"], ["--keep-fp32", "planted/*"]])
@pytest.mark.parametrize("fault", [in_onnx.fp16_overflow, in_onnx.fp16_underflow])
def test_the_remedy_works(kiln, device, fault, remedy):
    assert diff(kiln, planted(fault)[0], "--precision", "fp16", *remedy, device=device)["ok"]


def test_another_choice_among_equals_is_a_tie(kiln, device):
    theirs = expected(planted(in_onnx.tie, "last.onnx", last=True)[0], X)
    model, node = planted(in_onnx.tie)
    assert blamed(diff(kiln, model, expect=theirs, device=device)) == ("tie", node)


def test_values_that_fp16_cannot_tell_apart_are_a_tie(kiln):
    nodes = [make_node("Softmax", ["x"], ["p"], "softmax"), make_node("ArgMax", ["p"], ["y"], "pick", axis=1)]
    model = save_model(Path("m.onnx"), nodes, {"x": [1, 3]}, ["y"])
    report = diff(kiln, model, "--precision", "fp16", inputs={"x": np.float32([[1, 1.00001, 0]])})
    assert blamed(report) == ("tie", "pick")


def test_expected_outputs_are_told_apart_by_how_they_differ(kiln):
    model = residual_model()
    coarse = onnx.load(model)
    for weights in coarse.graph.initializer:
        weights.raw_data = (np.frombuffer(weights.raw_data, np.uint32) + 0x1000 & 0xFFFFE000).tobytes()
    onnx.save(coarse, "tf32.onnx")
    assert blamed(diff(kiln, model, expect=expected("tf32.onnx", X))) == ("expected_low_precision", "flatten")
    assert blamed(diff(kiln, model, expect=expected(model, {"x": -X["x"]}))) == ("expected_differs", "flatten")
    assert "f32[2, 3]" in diff(kiln, model, expect={"y": normal(2, 3)})["first_bad"]["message"]


def test_the_first_expected_inner_tensor_that_differs_is_named(kiln):
    model = onnx.load(residual_model())
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in ("c0", "c1", "c2"))
    theirs = expected(model.SerializeToString(), X)
    theirs |= {name: theirs[name] + 1 for name in ("c1", "c2", "y")}
    assert diff(kiln, "net.onnx", expect=theirs)["first_bad"]["tensor"] == "c1"
    np.savez("other.npz", nothing=normal(2))
    assert '"nothing"' in kiln("diff", "net.onnx", "--inputs", "in.npz", "--expect", "other.npz", status=2).stderr


def test_a_nan_that_the_model_makes_is_its_own(kiln):
    nodes = [make_node("Log", ["x"], ["l"], "log"), make_node("ReduceSum", ["l"], ["y"], "sum")]
    model = save_model(Path("m.onnx"), nodes, {"x": [2, 8, 12, 12]}, ["y"])
    assert blamed(diff(kiln, model)) == ("not_finite", "log")


def test_random_outputs_raise_no_alarm(kiln):
    model = save_model(Path("m.onnx"), [make_node("RandomNormalLike", ["x"], ["y"])], {"x": [2, 8, 12, 12]}, ["y"])
    report = diff(kiln, model)
    assert (report["ok"], [each["cause"] for each in report["findings"]]) == (True, ["random"])


@pytest.mark.parametrize(("kind", "node"), [("kernel", "conv1"), ("rewrite", "sum1")])
def test_a_fault_of_kilns_own_is_found(kiln, kind, node):
    command = [kiln.path.with_name("planted_diff"), residual_model(), kind, node]
    cause, found, message, *_ = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    assert (cause, found) == (f"wrong_{kind}", node)
    assert kind == "kernel" or '"sum as maximum"' in message


def test_options_for_inputs_and_outputs_are_followed(kiln, device):
    nodes = [make_node("Conv", ["x", "w"], ["y"], "conv")]
    model = save_model(Path("m.onnx"), nodes, {"x": [2, 8, 12, 10]}, ["y"], {"w": normal(16, 8, 3, 3)})
    inputs = {"x": normal(2, 12, 10, 8).astype(np.float16)}
    assert diff(kiln, model, "--io-type", "f16", "--io-layout", "nhwc", inputs=inputs, device=device)["ok"]


MISTAKES = {
    None: lambda x: x.transpose(2, 0, 1) / 255,
    "image_channels": lambda x: x[..., ::-1].transpose(2, 0, 1) / 255,
    "image_layout": lambda x: x.reshape(3, 48, 64) / 255,
    "image_flipped": lambda x: x[::-1].transpose(2, 0, 1) / 255,
    "image_scaling": lambda x: x.transpose(2, 0, 1),
    "image_differs": lambda _: normal(3, 48, 64),
}


@pytest.mark.parametrize("cause", MISTAKES)
@pytest.mark.parametrize("normalised", [False, True])
def test_mistakes_in_preprocessing_are_named(kiln, cause, normalised):
    colours = np.random.default_rng(1).integers(0, 256, (6, 7, 3), np.uint8)
    picture = Image.fromarray(colours).resize((200, 150), Image.BICUBIC)
    picture.save("photo.png")
    x = MISTAKES[cause](np.asarray(picture.resize((64, 48), Image.NEAREST)))
    inputs = {"x": np.float32((x - 0.45) / 0.22 if normalised else x)[None]}
    report = diff(kiln, echo_model(Path("m.onnx"), [1, 3, 48, 64]), "--image", "photo.png", inputs=inputs)
    assert [(each["cause"], each["node"]) for each in report["findings"]] == ([(cause, "x")] if cause else [])
    if cause is None:
        declared = diff(kiln, "m.onnx", "--image", "photo.png", "--mean", 0.45, "--std", 0.22, inputs=inputs)
        assert blamed(declared) == (None if normalised else ("image_scaling", "x"))


def test_the_text_says_where_why_and_what_to_do(kiln):
    model, node = planted(in_onnx.fp16_overflow)
    text = kiln("diff", model, "--precision", "fp16", "--device", "cpu", "--effort", 0, status=1).stdout
    assert all(words in text for words in (f'fp16_overflow in node "{node}" (Exp)', "65504", "--calibrate", "random x"))
    assert "ordinary rounding" in kiln("diff", DIGITS, "--input", DEMO / "seven.png", "--device", "cpu").stdout


def test_a_plan_is_refused(kiln, plan):
    assert "give the model" in kiln("diff", plan, status=2).stderr


def test_python_gives_the_same_finding():
    model, node = planted(in_onnx.fp16_overflow)
    found = kilnrt.diff(model, X, precision="fp16", device="cpu", effort=0).first_bad
    assert (found.cause, found.node) == ("fp16_overflow", node)
    assert kilnrt.diff(model, X, precision="fp16", device="cpu", effort=0, calibrate=[X], fallback=False).ok

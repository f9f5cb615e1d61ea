"""What Kiln cannot run goes to ONNX Runtime, in as few pieces as can be."""

import json
import subprocess
import sys
from pathlib import Path

import kilnrt
import numpy as np
import onnx
import pytest
from models import assert_same, expected, normal, save_model
from onnx.helper import make_graph, make_node, make_tensor_value_info

WEIGHTS = {"w": normal(6, 6) / 2, "bias": normal(6)}
X = {"x": normal(4, 6)}


def foreign(op, inputs, output, domain="com.microsoft", **attributes):
    return make_node(op, inputs, [output], output, domain=domain, **attributes)


def model_of(*middle, weights=None):
    """From "a", which Kiln makes, to "b", which it reads."""
    nodes = [make_node("MatMul", ["x", "w"], ["a"], "first"), *middle, make_node("Tanh", ["b"], ["y"], "last")]
    return save_model(Path("m.onnx"), nodes, {"x": ["rows", 6]}, ["y"], WEIGHTS | (weights or {}))


def runners(kiln, engine):
    engine.save("m.plan")
    return [piece["runner"] for piece in kiln.json("inspect", "m.plan")["pieces"]]


def branch(node):
    return make_graph([node], "branch", [], [make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT, None)])


ONE_CUT = {
    "com.microsoft": [foreign("BiasGelu", ["a", "bias"], "b")],
    "ai.onnx.ml": [foreign("Normalizer", ["a"], "b", "ai.onnx.ml", norm="L1")],
    "two in a row": [foreign("BiasGelu", ["a", "bias"], "c"), foreign("QuickGelu", ["c"], "b", alpha=1.3)],
    "two side by side": [
        foreign("BiasGelu", ["a", "bias"], "c"),
        make_node("Neg", ["a"], ["minus"]),
        foreign("QuickGelu", ["minus"], "d"),
        make_node("Mul", ["c", "d"], ["b"]),
    ],
    "a size from data": [
        make_node("Flatten", ["a"], ["row"], axis=0),
        make_node("Squeeze", ["row"], ["flat"]),
        make_node("Round", ["flat"], ["whole"]),
        make_node("Unique", ["whole"], ["b", "places", "counts"], "unique", domain="com.microsoft"),
    ],
    "text within": [
        make_node("ArgMax", ["a"], ["class"], axis=1),
        foreign("LabelEncoder", ["class"], "label", "ai.onnx.ml", classes_strings=list("abcdef")),
        foreign(
            "CategoryMapper",
            ["label"],
            "code",
            "ai.onnx.ml",
            cats_strings=list("abcdef"),
            cats_int64s=[3, 1, 4, 1, 5, 9],
        ),
        make_node("Cast", ["code"], ["b"], to=onnx.TensorProto.FLOAT),
    ],
}


@pytest.mark.parametrize("case", ONE_CUT)
def test_a_foreign_part_makes_three_pieces(kiln, device, case):
    model = model_of(*ONE_CUT[case])
    engine = kilnrt.build(model, device=device)
    for inputs in (X, {"x": normal(9, 6)}):
        assert_same(engine.run(inputs), expected(model, inputs))
    assert runners(kiln, engine) == ["kiln", "onnxruntime", "kiln"]
    assert_same(kilnrt.load("m.plan").run(X), expected(model, X))


def test_the_build_reports_each_cut_with_its_reason_and_cost(kiln, caplog):
    middle = [
        foreign("QuickGelu", ["a"], "c"),
        make_node("MatMul", ["c", "w"], ["d"]),
        foreign("BiasGelu", ["d", "bias"], "b"),
    ]
    engine = kilnrt.build(model_of(*middle), device="cpu", dims={"rows": (1, 4, 8)})
    assert runners(kiln, engine) == ["kiln", "onnxruntime", "kiln", "onnxruntime", "kiln"]
    assert all(
        words in caplog.text
        for words in ("5 pieces", 'node "c" (QuickGelu)', "reason: BiasGelu", "96 B in and 96 B out")
    )


def test_a_foreign_node_may_lie_in_a_branch(device):
    model = model_of(
        make_node("ReduceSum", ["x"], ["sum"]),
        make_node("Greater", ["sum", "zero"], ["positive"]),
        make_node(
            "If",
            ["positive"],
            ["b"],
            then_branch=branch(foreign("QuickGelu", ["a"], "c")),
            else_branch=branch(make_node("Neg", ["a"], ["d"])),
        ),
        weights={"zero": np.float32(0)},
    )
    proto = onnx.load(model)
    proto.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    engine = kilnrt.build(proto, device=device)
    for x in (X["x"], -X["x"]):
        assert_same(engine.run(x), expected(proto.SerializeToString(), {"x": x}))


def test_without_fallback_it_is_refused(kiln):
    model = model_of(*ONE_CUT["com.microsoft"])
    with pytest.raises(kilnrt.InputError, match="BiasGelu"):
        kilnrt.build(model, device="cpu", fallback=False)
    assert "pip install 'kilnrt[onnxruntime]'" in kiln("build", model, "-o", "m.plan", status=2).stderr
    assert "pip install" not in kiln("build", model, "-o", "m.plan", "--no-fallback", status=2).stderr
    kilnrt.build(model, device="cpu").save("m.plan")
    assert "pip install 'kilnrt[onnxruntime]'" in kiln("bench", "m.plan", status=2).stderr


def test_what_nobody_can_run_is_refused_by_name():
    with pytest.raises(kilnrt.InputError, match=r'(?s)node "b" \(Unheard.*ONNX Runtime cannot take it either'):
        kilnrt.build(model_of(foreign("Unheard", ["a"], "b", "nobody")), device="cpu")


def test_the_packages_command_brings_the_provider(device):
    def command(*words):
        line = [sys.executable, "-m", "kilnrt", *map(str, words), "--json"]
        return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)

    model = model_of(*ONE_CUT["a size from data"])
    np.savez("in.npz", **X)
    assert len(command("build", model, "-o", "m.plan", "--device", device)["pieces"]) == 3
    command("run", "m.plan", "--inputs", "in.npz", "--save", "out.npz")
    assert_same(dict(np.load("out.npz")), expected(model, X))


@pytest.mark.usefixtures("gpu")
def test_a_plugin_without_a_function_for_the_gpu_runs_on_the_cpu(kiln):
    kilnrt.plugin("OnHost", domain="test")(lambda x: x + 1)
    model = model_of(foreign("OnHost", ["a"], "b", "test"))
    engine = kilnrt.build(model, device="cuda")
    assert_same(engine.run(X), {"y": np.tanh(X["x"] @ WEIGHTS["w"] + 1)})
    assert runners(kiln, engine) == ["kiln", "cpu", "kiln"]
    with pytest.raises(kilnrt.InputError, match="no function for a GPU"):
        kilnrt.build(model, device="cuda", fallback=False)

"""`kiln check`: every unsupported node in one pass, and the mistakes of an export."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_models import Model, ints


@pytest.fixture
def check(kiln, tmp_path):
    """Gives the reasons and the warnings by node, and sees that the status and the plain text agree with them."""

    def check(model, *options):
        onnx.save(model.proto() if isinstance(model, Model) else model, tmp_path / "model.onnx")
        done = kiln("check", tmp_path / "model.onnx", "--json", *options, status=None)
        assert done.returncode < 2, done.stderr
        report = json.loads(done.stdout)
        assert done.returncode == bool(report["unsupported"])
        text = kiln("check", tmp_path / "model.onnx", *options, status=done.returncode).stdout
        reasons = {each["node"]: each["reason"] for each in report["unsupported"]}
        warnings = {each["node"]: each["message"] for each in report["warnings"]}
        assert len(reasons) == len(report["unsupported"])
        assert all(f'node "{node}"' in text and words in text for node, words in {**reasons, **warnings}.items())
        return reasons, warnings

    return check


def assert_says(found, expected):
    assert found.keys() == expected.keys(), found
    for node, words in expected.items():
        assert words in found[node]


def declared(model, **shapes):
    proto = model.proto()
    for name, shape in shapes.items():
        proto.graph.value_info.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
    return proto


def branch(*nodes):
    return helper.make_graph(nodes, "branch", [], [helper.make_empty_tensor_value_info(nodes[-1].output[0])])


def test_a_sound_model_has_no_findings(check):
    m = Model(n=2)
    m.Dropout(m.Reshape(m.Relu(m.input("n", 4, 6)), ints(0, -1)), 0.5, False)
    assert check(m) == ({}, {})


def test_every_kind_of_fault_is_found_in_one_pass(check):
    m = Model()
    x = m.input(2, 3)
    expected = {
        m.Frobnicate(x): "no operator",
        m.FusedGemm(x, domain="com.microsoft"): "ONNX Runtime",
        m.Scaler(x, domain="ai.onnx.ml"): "ai.onnx.ml",
        m.Adam(x, domain="ai.onnx.preview.training"): "training",
        m.ImageDecoder(x): "decode",
        m.StringConcat(x, x): "strings",
        m.Cast(x, to=TensorProto.FLOAT8E4M3FN): "float8e4m3fn",
        m.Relu(x, slope=1.0): '"slope"',
        m.Concat(x, m.input(3, 3), axis=1): "must agree",
    }
    for name in expected:
        m.Relu(name)
    assert_says(check(m)[0], expected)


def test_what_follows_a_fault_is_checked_but_not_blamed(check):
    m = Model(n=2)
    typed, untyped = m.Frobnicate(m.input("n", 3)), m.Frobnicate(m.input(4))
    expected = {
        typed: "no operator",
        untyped: "no operator",
        m.MatMul(m.Relu(typed), m.weight(4, 2)): "must match",
        m.Twiddle(m.Relu(untyped)): "no operator",
        m.Cast(untyped, to=TensorProto.STRING): "string",
        m.Relu(untyped, slope=1.0): '"slope"',
        m.Pad(untyped, ints(1, 1), mode="mirror"): '"mirror"',
    }
    m.MatMul(typed, m.weight(3, 2)), m.MatMul(untyped, m.weight(7, 2)), m.Conv(untyped, m.weight(2, 5, 3, 3))
    m.Reshape(typed, untyped), m.Gather(typed, untyped), m.Transpose(untyped, perm=[4, 3, 2, 1, 0])
    assert_says(check(declared(m, **{typed: ["n", 3]}))[0], expected)


def test_bodies_and_functions_are_checked(check):
    m = Model()
    x = m.input(2, 3)
    inner = [helper.make_node("Frobnicate", ["a"], ["t"], "deep"), helper.make_node("Relu", ["t"], ["b"], "fine")]
    m.functions.append(helper.make_function("local", "Block", ["a"], ["b"], inner, [helper.make_opsetid("", 21)]))
    call = m.Block(x, domain="local")
    for condition in [m.given(np.array(True)), m.Cast(call, to=TensorProto.BOOL)]:
        tag = len(m.nodes)
        m.If(
            condition,
            then_branch=branch(helper.make_node("Twiddle", [x], [f"then{tag}"])),
            else_branch=branch(helper.make_node("Relu", [x], [f"else{tag}"], slope=1.0)),
        )
    found = {node.split("/")[-1]: reason for node, reason in check(m)[0].items()}
    unknown, attribute = "no operator", '"slope"'
    assert_says(found, {"deep": unknown, "then2": unknown, "else2": attribute, "then3": unknown, "else3": attribute})


def test_an_input_of_a_refused_type_is_named(check):
    m = Model()
    m.inputs.append(helper.make_tensor_value_info("words", TensorProto.STRING, [2]))
    m.Identity("words")
    other = m.Frobnicate(m.input(2))
    assert_says(check(m)[0], {"words": "string", other: "no operator"})


def test_a_build_warns_of_what_lies_beyond_a_question(kiln, tmp_path):
    m = Model()
    asking = m.Unsqueeze(m.input(2, 3), m.given(ints(1)), inner=True)
    noisy = m.Add(asking, m.RandomNormal(shape=[3], inner=True))
    onnx.save(m.proto(), tmp_path / "model.onnx")
    said = kiln("build", tmp_path / "model.onnx", "-o", tmp_path / "model.plan", "--device", "cpu").stderr
    assert [said.count(f'node "{node}"') for node in (asking, "RandomNormal_1_0", noisy)] == [1, 1, 0]


def test_a_model_that_is_specialised_on_first_use_is_checked_to_its_end(check):
    m = Model()
    asking = m.Unsqueeze(m.input(2, 3), m.given(ints(1)))
    unknown = m.Frobnicate(m.Relu(asking))
    reasons, warnings = check(m)
    assert_says(reasons, {unknown: "no operator"})
    assert_says(warnings, {asking: "first"})
    assert check(m, "--set", "x1=1", "--output", asking) == ({}, {})


def test_training_mode_and_chance_are_warned_of_by_check_and_build(check, kiln, tmp_path):
    m = Model()
    x, ones = m.input(2, 3), np.ones(3, np.float32)
    expected = {
        m.Dropout(x, 0.5, True): "model.eval()",
        m.Dropout(x, 0.5, m.given(np.array(False))): "--set",
        m.BatchNormalization(x, ones, ones, ones, ones, training_mode=1, results=3)[0]: "model.eval()",
        m.RandomNormalLike(x): "every run",
    }
    reasons, warnings = check(m)
    assert reasons == {}
    assert_says(warnings, expected)
    said = kiln("build", tmp_path / "model.onnx", "-o", tmp_path / "model.plan", "--device", "cpu", "--effort", 0)
    assert all(said.stderr.count(f'node "{node}"') == 1 for node in expected)


@pytest.mark.parametrize(
    ("shape", "target", "baked"),
    [
        (["n", 4, 6], [2, 24], True),
        (["n", 4, 6], [1, -1], True),
        (["n", 4, 6], [2, -1, 6], True),
        (["n", 4, 6], [-1, 24], False),
        (["n", 4, 6], [0, -1], False),
        (["n", 4, 6], [-1], False),
        ([1, "n", 6], [1, -1], False),
        ([2, 4, 6], [2, 24], False),
    ],
)
def test_a_batch_size_in_a_reshape_is_warned_of(check, shape, target, baked):
    m = Model(n=2)
    node = m.Reshape(m.Relu(m.input(*shape)), ints(*target))
    assert_says(check(m)[1], {node: '"n"'} if baked else {})


def test_an_export_that_was_opened_only_at_its_outputs_is_warned_of(check):
    m = Model()
    node = m.Reshape(m.input(2, 4, 6), ints(2, 24))
    proto = m.proto()
    proto.graph.output[0].CopyFrom(helper.make_tensor_value_info(node, TensorProto.FLOAT, ["batch", 24]))
    assert_says(check(proto)[1], {node: "batch"})


def test_a_file_that_is_no_model_is_bad_input(kiln, tmp_path):
    (tmp_path / "notes.onnx").write_text("some words\n")
    assert "text file" in kiln("check", tmp_path / "notes.onnx", status=2).stderr


def test_the_first_meaning_of_an_attention_mode_is_warned_of(check):
    m = Model(23)
    q, mask = m.input(1, 1, 2, 4), m.input(2, 2)
    old = m.Attention(q, q, q, mask, qk_matmul_output_mode=1, results=4)[0]
    m.Attention(q, q, q, mask, qk_matmul_output_mode=1, softcap=2.0, results=4)
    assert_says(check(m)[1], {old: "onnx 1.21"})

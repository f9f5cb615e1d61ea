"""External data, refusals, and the list of operators in the docs."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import Model, ints, refusal, run

DOCS = Path(__file__).parents[2] / "docs/operators.md"


def test_the_docs_give_every_operator_of_onnx_with_its_first_opset():
    listed = dict(re.findall(r"^\| `(\w+)` \| (\d+|none)", DOCS.read_text(), re.MULTILINE))
    first = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        if schema.domain == "" and schema.since_version <= max(int(v) for v in listed.values() if v != "none"):
            first[schema.name] = max(7, min(schema.since_version, first.get(schema.name, schema.since_version)))
    assert [op for op in first if listed.get(op) not in (str(first[op]), "none")] == []


@pytest.fixture
def external(tmp_path):
    """A model in a folder of its own, whose weights are in weights.bin."""
    m = Model()
    m.MatMul(m.MatMul(m.input(2, 8), m.weight(8, 5)), m.weight(5, 3))
    path = tmp_path / "net/model.onnx"
    path.parent.mkdir()
    onnx.save(m.proto(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return m, path


@pytest.mark.parametrize("through_links", [False, True])
def test_external_data_is_read(kiln, tmp_path, external, through_links):
    m, path = external
    if through_links:
        for file in path.parent.iterdir():
            (tmp_path / file.name).symlink_to(file)
        (tmp_path / "snapshot").mkdir()
        for name in ["model.onnx", "weights.bin"]:
            (tmp_path / name).rename(tmp_path / "snapshot" / name)
        path = tmp_path / "snapshot/model.onnx"
    _, got = run(kiln, tmp_path, path, m.feed, "--device", "cpu")
    for name, want in m.expected().items():
        np.testing.assert_allclose(got[name], want, rtol=1e-4, atol=1e-5)


def test_external_data_is_never_overwritten(kiln, tmp_path, external):
    m, path = external
    weights = path.with_name("weights.bin")
    before = weights.read_bytes()
    np.savez(tmp_path / "in.npz", **m.feed)
    for words in (["build", path, "-o"], ["run", path, "--inputs", tmp_path / "in.npz", "--save"]):
        assert "is a file being read" in kiln(*words, weights, "--device", "cpu", status=2).stderr
        assert weights.read_bytes() == before


def test_external_data_must_be_whole_and_inside_the_folder(kiln, tmp_path, external):
    m, path = external
    weights = path.with_name("weights.bin")
    moved = weights.rename(tmp_path / "weights.bin")
    assert '"weights.bin" cannot be found' in refusal(kiln, tmp_path, path, m.feed)
    weights.write_bytes(moved.read_bytes()[:-1])
    assert "too short" in refusal(kiln, tmp_path, path, m.feed)
    weights.unlink()
    weights.symlink_to(moved)
    assert "outside the model's folder" in refusal(kiln, tmp_path, path, m.feed)
    for location in ["../weights.bin", str(moved)]:
        model = onnx.load(path, load_external_data=False)
        model.graph.initializer[0].external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        assert "outside the model's folder" in refusal(kiln, tmp_path, path, m.feed)


@pytest.mark.parametrize(
    ("fill", "words"),
    [
        (lambda m, x: m.Relu(x, slope=1.0), ['node "Relu_0_0" (Relu, opset 21)', '"slope"']),
        (lambda m, x: m.Relu(x, x), ["input 1", "not supported"]),
        (lambda m, x: m.Cast(x, to=onnx.TensorProto.STRING), ["string is not supported"]),
        (lambda m, x: m.Reshape(x, ints(4, -1)), ["f32[2, 3] must fill the shape [4, -1]"]),
        (lambda m, x: m.Gather(x, 2), ["index 2 must lie inside axis 0"]),
        (lambda m, x: m.Concat(x, m.input(3, 3), axis=1), ['input 1 "x1" is f32[3, 3]']),
    ],
)
def test_a_bad_node_is_named_with_the_reason(kiln, tmp_path, fill, words):
    m = Model()
    fill(m, m.input(2, 3))
    message = refusal(kiln, tmp_path, m.proto(), m.feed)
    for word in ["model.onnx", *words]:
        assert word in message

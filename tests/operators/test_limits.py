"""The limits of docs/operators.md, small files that ask for much, and a model of more than 2 GB."""

import resource

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_models import Model, ints, run

HUGE = 2**36


@pytest.fixture
def build(kiln, tmp_path):
    """Builds with 2 GiB of address space and 20 s of processor time, and returns what was said."""

    def confine():
        resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    def build(model, status):
        (tmp_path / "model.onnx").write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        words = ["-o", tmp_path / "model.plan", "--device", "cpu", "--effort", 0, "--threads", 1]
        return kiln("build", tmp_path / "model.onnx", *words, status=status, preexec_fn=confine).stderr

    return build


def test_too_many_axes_are_refused(build):
    for fill in [
        lambda m: m.Relu(m.input(*[1] * 17)),
        lambda m: m.Reshape(m.input(1), ints(*[1] * 17)),
        lambda m: m.Unsqueeze(m.input(1), np.arange(100_000)),
        lambda m: m.ConstantOfShape(np.ones(100_000, np.int64)),
        lambda m: m.RandomUniform(shape=[1] * 17),
    ]:
        m = Model()
        fill(m)
        assert "at most 16" in build(m.proto(), status=2)
    m = Model()
    m.Relu(m.input(*[1] * 16))
    build(m.proto(), status=0)


def field(number, content):
    """A protobuf field of bytes. The library itself refuses to nest messages deeply."""
    length, size = bytearray(), len(content)
    while size >= 128:
        length.append(size % 128 + 128)
        size //= 128
    return bytes([number * 8 + 2, *length, size]) + content


def test_graphs_nested_too_deep_are_refused(build):
    graph = b""
    for _ in range(2000):
        graph = field(1, field(4, b"If") + field(5, field(1, b"then_branch") + field(6, graph)))
    assert "more than 64 deep" in build(b"\x08\x08" + field(7, graph), status=2)


def function(name, callees):
    names = ["a", *(f"t{i}" for i in range(len(callees)))]
    nodes = [
        helper.make_node(op, [names[i]], [names[i + 1]], domain="" if op == "Identity" else "local")
        for i, op in enumerate(callees)
    ]
    return helper.make_function("local", name, ["a"], names[-1:], nodes, [helper.make_opsetid("", 21)])


def test_functions_that_never_end_are_refused(build, kiln, tmp_path):
    endless = [function("F0", ["F0", "F0"])]
    doubling = [*(function(f"F{i}", [f"F{i + 1}"] * 2) for i in range(40)), function("F40", ["Identity"])]
    for functions, words in [(endless, "more than 64 deep"), (doubling, "more than 500000 nodes")]:
        m = Model()
        m.functions = functions
        m.F0(m.input(1), domain="local")
        assert words in build(m.proto(), status=2)
        done = kiln("check", tmp_path / "model.onnx", status=None, timeout=60)
        assert done.returncode in (1, 2) and words in done.stdout + done.stderr


HUGE_TENSORS = {
    "ConstantOfShape": lambda m: m.ConstantOfShape(ints(HUGE), inner=True),
    "Range": lambda m: m.Cast(m.Range(0, HUGE, 1, inner=True), to=TensorProto.FLOAT, inner=True),
    "Tile": lambda m: m.Tile(m.weight(4), ints(HUGE // 4), inner=True),
    "Expand": lambda m: m.Expand(m.weight(1), ints(HUGE), inner=True),
    "Pad": lambda m: m.Pad(m.weight(4), ints(0, HUGE), inner=True),
    "OneHot": lambda m: m.OneHot(np.int64(3), HUGE, m.weight(2), inner=True),
    "HannWindow": lambda m: m.HannWindow(HUGE, inner=True),
}


@pytest.mark.parametrize("source", HUGE_TENSORS)
def test_a_huge_tensor_is_not_made_while_building(build, tmp_path, source):
    m = Model()
    m.Add(m.ReduceSum(m.Exp(HUGE_TENSORS[source](m), inner=True), inner=True), m.input(1))
    build(m.proto(), status=0)
    assert (tmp_path / "model.plan").stat().st_size < 2**20


@pytest.mark.large
def test_a_long_chain_of_middling_constants_is_not_all_folded(build):
    m = Model()
    x = m.input(1)
    for i in range(300):
        steps = m.Cast(m.Range(i, 2**22 + i, 1, inner=True), to=TensorProto.FLOAT, inner=True)
        x = m.ReduceSum(m.Mul(x, steps, inner=True), inner=i < 299)
    build(m.proto(), status=0)


def test_a_shape_that_takes_too_much_working_out_is_refused(build):
    m = Model()
    steps = m.Range(0, 2**20, 1, inner=True)
    for _ in range(1000):
        steps = m.Concat(m.Slice(steps, ints(1), ints(2**20), inner=True), ints(1), axis=0, inner=True)
    m.Unsqueeze(m.input(1), m.ReduceMin(steps, inner=True))
    assert "works out" in build(m.proto(), status=2)


def test_a_size_that_overflows_is_refused(build):
    m = Model()
    m.ConstantOfShape(ints(HUGE, HUGE))
    assert 'node "ConstantOfShape_0_0"' in build(m.proto(), status=2)


def sparse(name, values, indices, shape):
    return helper.make_sparse_tensor(numpy_helper.from_array(values, name), numpy_helper.from_array(indices), shape)


def test_sparse_weights_are_made_dense_unless_they_are_huge(kiln, build, tmp_path):
    m = Model()
    x, values = m.input(2, 3), np.float32([5, 7])
    flat, paired = m.Add(x, "w"), m.Add(x, m.Constant(sparse_value=sparse("", values, ints([0, 1], [1, 2]), [2, 3])))
    model = m.proto()
    model.graph.sparse_initializer.append(sparse("w", values, ints(1, 5), [2, 3]))
    _, got = run(kiln, tmp_path, model, m.feed, "--device", "cpu")
    for name in [flat, paired]:
        np.testing.assert_array_equal(got[name], m.feed[x] + np.float32([[0, 5, 0], [0, 0, 7]]))
    model.graph.sparse_initializer[0].CopyFrom(sparse("w", values, ints(1, 6), [2, 3]))
    assert "outside" in build(model, status=2)
    model.graph.sparse_initializer[0].CopyFrom(sparse("w", values, ints(1, 5), [HUGE, 3]))
    assert "dense weights" in build(model, status=2)


@pytest.mark.large
def test_a_model_of_more_than_2_gb_is_right_to_its_last_row(kiln, device, tmp_path):
    """One table crosses 2³¹ bytes, and the weights after it lie beyond."""
    rows, width = 2**19 + 1024, 1024
    random = np.random.default_rng(0)
    chosen = ints(0, 2**19 - 1, 2**19, rows - 1)
    filled, last = random.standard_normal((4, width), np.float32), random.standard_normal((width, 8), np.float32)
    with (tmp_path / "weights.bin").open("wb") as file:
        for row, values in zip(chosen, filled, strict=True):
            file.seek(row * width * 4)
            file.write(values.tobytes())
        file.write(last.tobytes())

    m = Model()
    x = m.input(1, width)
    looked_up, scores = m.MatMul(m.Gather("table", m.given(chosen), inner=True), "last"), m.Gemm(x, "table", transB=1)
    for name, shape, offset in [("table", [rows, width], 0), ("last", last.shape, rows * width * 4)]:
        weight = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=shape, data_location=TensorProto.EXTERNAL)
        weight.external_data.add(key="location", value="weights.bin")
        weight.external_data.add(key="offset", value=str(offset))
        m.weights.append(weight)
    onnx.save(m.proto(), tmp_path / "big.onnx")

    plan = tmp_path / "big.plan"
    kiln("build", tmp_path / "big.onnx", "-o", plan, "--device", device, "--effort", 0)
    (tmp_path / "weights.bin").unlink()
    assert plan.stat().st_size > 2**31
    np.savez(tmp_path / "in.npz", **m.feed)
    kiln("run", plan, "--inputs", tmp_path / "in.npz", "--save", tmp_path / "out.npz", "--device", device)
    plan.unlink()
    got = np.load(tmp_path / "out.npz")
    np.testing.assert_allclose(got[looked_up], filled @ last, rtol=1e-4, atol=1e-3)
    np.testing.assert_allclose(got[scores][:, chosen], m.feed[x] @ filled.T, rtol=1e-4, atol=1e-3)
    assert np.count_nonzero(got[scores]) == len(chosen)

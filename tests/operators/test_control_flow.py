"""If, Loop and Scan, against ONNX Runtime."""

import numpy as np
import pytest
from nested_models import FLOAT, NestedModel
from onnx import AttributeProto, helper
from onnx_models import assert_agrees, ints, refusal


@pytest.mark.parametrize("holds", [True, False])
def test_if(kiln, device, tmp_path, holds):
    m = NestedModel(n=3)
    x, flag, w = m.input("n", 4), m.given(np.array(holds)), m.Transpose(m.weight(5, 4))
    shape = m.Shape(x)
    m.show(m.branch(flag, lambda: [m.MatMul(x, w), x], lambda: [m.Concat(x, x, axis=0), m.ConstantOfShape(shape)]))
    positive = m.Greater(m.ReduceSum(x), 0.0)
    m.show(m.branch(flag, lambda: m.branch(positive, lambda: m.Neg(x), lambda: m.Exp(x)), lambda: m.Abs(x)))
    m.show(m.branch(flag, lambda: m.NonZero(m.Relu(x)), lambda: [ints(1, 2).reshape(2, 1)]))
    assert_agrees(kiln, device, tmp_path, m)


@pytest.mark.parametrize("n", [1, 2])
def test_branches_that_cannot_be_one_graph(kiln, device, tmp_path, n):
    m = NestedModel(n=n)
    x = m.input("n", 3)
    single = m.Equal(m.Gather(m.Shape(x), 0), 1)
    m.show(m.branch(single, lambda: m.Squeeze(x, ints(0)), lambda: m.Identity(x)))
    axes = m.given(ints(1))
    m.show(m.branch(m.given(np.array(n == 1)), lambda: m.ReduceSum(x, axes), lambda: m.Neg(x)))
    assert_agrees(kiln, device, tmp_path, m)


@pytest.mark.parametrize("count", [0, 1, 4])
def test_counted_loops(kiln, device, tmp_path, count):
    m = NestedModel(n=3)
    x, w, limit = m.input("n", 4), m.weight(4, 4), m.given(np.array(count))

    def step(i, go_on, h):
        return go_on, m.Tanh(m.Add(m.MatMul(h, w), x)), m.Cast(i, to=FLOAT)

    m.show(m.loop(limit, True, [x], step), m.loop(count, "", [x], step))
    m.show(m.loop(limit, True, [x, m.Neg(x)], lambda i, go_on, a, b: (go_on, b, m.Add(a, b))))
    assert_agrees(kiln, device, tmp_path, m)


def test_loops_that_stop_early_or_change_sizes(kiln, device, tmp_path):
    m = NestedModel(n=3)
    x = m.input("n", 2, low=0.5)

    def double(i, go_on, h):
        h = m.Add(h, h)
        return m.Less(m.ReduceSum(h, keepdims=0), 100.0), h, h, m.Neg(h)

    m.show(m.loop("", True, [x], double), m.loop(2, m.given(np.array(True)), [x], double))

    def append(i, go_on, rows, total):
        head = m.Slice(x, ints(0), m.Unsqueeze(i, ints(0)))
        return go_on, m.Concat(rows, head, axis=0), m.Add(total, m.ReduceSum(rows, ints(0), keepdims=0))

    empty = m.Slice(x, ints(0), ints(0))
    m.show(m.loop(m.given(np.array(5)), True, [empty, m.input(2)], append))
    assert_agrees(kiln, device, tmp_path, m)


@pytest.mark.parametrize("count", [0, 3])
def test_loops_that_only_append(kiln, device, tmp_path, count):
    m = NestedModel(n=2)
    x, limit = m.input("n", 3), m.given(np.array(count))

    def step(i, go_on, rows, columns, counted, read):
        part = m.Mul(x, m.Cast(m.Size(counted), to=FLOAT))
        wholes = [m.Concat(whole, part, axis=axis) for whole, axis in [(rows, 0), (columns, 1), (counted, 0)]]
        return go_on, *wholes, m.Concat(read, m.ReduceSum(read, ints(0)), axis=0)

    m.show(m.loop(limit, True, [m.weight(0, 3), x, x, x], step))
    assert_agrees(kiln, device, tmp_path, m)


def test_nested_loops_whose_sizes_grow(kiln, device, tmp_path):
    m = NestedModel()
    x, once = m.input(1), m.given(np.array(1))

    def nest(depth, rows):
        if depth == 0:
            return m.Concat(rows, x, axis=0)
        return m.loop(2 if depth < 3 else once, True, [rows], lambda i, go_on, inner: (go_on, nest(depth - 1, inner)))

    m.show(nest(6, x))
    assert_agrees(kiln, device, tmp_path, m)


def test_a_body_that_cannot_be_one_graph_is_unrolled(kiln, device, tmp_path):
    m = NestedModel()
    x = m.input(2, 3, 4)

    def fold(i, go_on, h):
        return go_on, m.ReduceMax(h, m.Unsqueeze(i, ints(0))), m.ReduceSum(h, keepdims=0)

    m.show(m.loop(m.given(np.array(2)), True, [x], fold), m.loop(3, True, [x], fold))
    assert_agrees(kiln, device, tmp_path, m)


def test_a_function_with_a_loop(kiln, device, tmp_path):
    m = NestedModel()

    def step(i, go_on, h):
        result = m.LeakyRelu(m.Mul(h, "a"))
        m.nodes[-1].attribute.append(helper.make_attribute_ref("alpha", AttributeProto.FLOAT, ref_attr_name="slope"))
        return go_on, result

    yes = m.Constant(value=helper.make_tensor("yes", 9, [], [True]))
    result = m.loop("count", yes, ["a"], step)
    opsets = [helper.make_opsetid("", m.opset)]
    m.functions.append(helper.make_function("local", "Power", ["a", "count"], [result], m.nodes, opsets, ["slope"]))
    m.nodes = []
    x, count = m.input(5), m.given(np.array(3))
    m.show(m.Power(x, count, slope=0.5, domain="local"))
    m.show(m.branch(m.given(np.array(True)), lambda: m.Power(x, count, slope=2.0, domain="local"), lambda: x))
    assert_agrees(kiln, device, tmp_path, m)


def test_scan(kiln, device, tmp_path):
    m = NestedModel(n=5)

    def step(state, a, b):
        state = m.Add(m.Mul(state, a), b)
        return state, state, m.Concat(a, b, axis=0)

    inputs = m.input(2), m.input("n", 2), m.input(2, "n")
    for directions in [(0, 1), (1, 0)]:
        layout = {"scan_input_axes": [0, -1], "scan_output_axes": [1, 0]}
        order = {"scan_input_directions": directions, "scan_output_directions": directions}
        m.show(m.Scan(*inputs, body=m.body(step, None, None, None), num_scan_inputs=2, results=3, **layout, **order))
    assert_agrees(kiln, device, tmp_path, m)


def test_scan_of_opset_8(kiln, device, tmp_path):
    m = NestedModel(8)
    state, x = m.input(3, 2), m.input(3, 4, 2)
    for lengths, direction in [("", 0), (m.given(ints(4, 1, 3)), 0), (m.given(ints(2, 4, 3)), 1)]:
        body = m.body(lambda h, row: (m.Add(m.Tanh(h), row), m.Mul(h, row)), None, None)
        m.show(m.Scan(lengths, state, x, body=body, num_scan_inputs=1, directions=[direction], results=2))
    assert_agrees(kiln, device, tmp_path, m)


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda m, i, h: m.Twirl(h), ["Twirl", "Loop"]),
        (lambda m, i, h: m.Relu(h, slope=1.0), ['"slope"', "Relu", "Loop"]),
        (lambda m, i, h: m.Add(h, m.weight(5)), ["Add", "agree", "Loop"]),
        (lambda m, i, h: m.ReduceSum(h, m.Mod(m.Unsqueeze(i, ints(0)), ints(2))), ["unrolled", "1024", "ReduceSum"]),
    ],
)
def test_a_bad_body_is_named(kiln, tmp_path, write, words):
    m = NestedModel()
    m.show(m.loop(2000, True, [m.input(2, 3)], lambda i, go_on, h: (go_on, write(m, i, h))))
    message = refusal(kiln, tmp_path, m.proto(), m.feed)
    for word in words:
        assert word in message

"""Sequences and optionals, against ONNX Runtime."""

import numpy as np
import pytest
from nested_models import FLOAT, INT64, NestedModel
from onnx import helper, numpy_helper
from onnx_models import assert_agrees, ints, refusal, run


def test_positions(kiln, device, tmp_path):
    m = NestedModel(n=3)
    a, b, c = m.input(2, "n"), m.input(2, 1), m.input(2, 4)
    items = m.SequenceConstruct(a, b)
    for place in (lambda i: i, lambda i: m.given(np.array(i))):
        longer = m.SequenceInsert(m.SequenceInsert(items, c, place(1)), b)
        shorter = m.SequenceErase(m.SequenceErase(longer, place(-4)))
        m.show(m.SequenceAt(longer, place(1)), m.SequenceAt(longer, place(-2)), m.SequenceLength(shorter))
        m.show(m.ConcatFromSequence(longer, axis=1), m.ConcatFromSequence(m.Identity(shorter), axis=-1))
    assert_agrees(kiln, device, tmp_path, m)


def test_elements_of_different_ranks(kiln, device, tmp_path):
    m = NestedModel()
    m.show(m.SequenceAt(m.SequenceConstruct(m.input(2, 3), m.input(5)), m.given(np.array(1))))
    assert_agrees(kiln, device, tmp_path, m)


@pytest.mark.parametrize("rows", [5, "n"])
def test_split_to_sequence(kiln, device, tmp_path, rows):
    m = NestedModel(n=5, k=3)
    x = m.input(2, rows, 3)
    for axis in (1, 0):
        m.show(m.ConcatFromSequence(m.SplitToSequence(x, axis=axis, keepdims=0), axis=-1, new_axis=1))
    m.show(m.SequenceAt(m.SplitToSequence(x, 1, axis=1, keepdims=0), 2))
    for lengths in (2, m.given(np.array(3)), ints(1, 4), m.given(ints(3, 0, 2)), m.given(ints(1, 0, 4), ["k"])):
        parts = m.SplitToSequence(x, lengths, axis=1)
        m.show(m.SequenceAt(parts, -1), m.SequenceLength(parts))
        m.show(m.ConcatFromSequence(m.SequenceInsert(parts, m.SequenceAt(parts, 0)), axis=1))
    assert_agrees(kiln, device, tmp_path, m)


def test_loops_that_append(kiln, device, tmp_path):
    m = NestedModel(n=4)
    x = m.input("n", 3)
    rows = m.SplitToSequence(x, keepdims=0)
    repeats = m.given(ints(2, 0, 3, 1), ["n"])

    def step(i, go_on, same, ragged, numbers):
        row = m.SequenceAt(rows, i)
        repeated = m.Expand(row, m.Concat(m.Unsqueeze(m.Gather(repeats, i), ints(0)), ints(1), axis=0))
        items = [(same, m.Exp(row)), (ragged, repeated), (numbers, m.ReduceSum(row, keepdims=0))]
        return go_on, *[m.SequenceInsert(*item) for item in items]

    same, ragged, numbers = m.loop(m.SequenceLength(rows), True, [m.SequenceEmpty()] * 3, step)
    m.show(m.ConcatFromSequence(same, axis=1, new_axis=1), m.ConcatFromSequence(same, axis=0))
    m.show(m.ConcatFromSequence(ragged, axis=0), m.SequenceAt(ragged, 2))
    m.show(m.ConcatFromSequence(numbers, axis=0, new_axis=1))
    assert_agrees(kiln, device, tmp_path, m)


def test_a_loop_that_reads_what_it_appended(kiln, device, tmp_path):
    m = NestedModel(n=6)
    x = m.input("n", 2)
    ones = m.ConstantOfShape(m.Shape(x, end=1), value=numpy_helper.from_array(ints(1)))
    rows = m.SplitToSequence(x, ones)

    def step(i, go_on, items):
        row = m.SequenceAt(rows, i)
        best = m.branch(m.Greater(i, 0), lambda: m.Max(row, m.SequenceAt(items, -1)), lambda: row)
        return go_on, m.SequenceInsert(items, best)

    m.show(m.ConcatFromSequence(m.loop(m.SequenceLength(rows), True, [m.SequenceEmpty()], step), axis=0))
    done, got = run(kiln, tmp_path, m.proto(), m.feed, "--device", device)
    assert "needs to know" not in done.stderr  # It is not unrolled.
    np.testing.assert_array_equal(got[m.outputs[0]], np.maximum.accumulate(m.feed[x]))


def test_sequence_map(kiln, device, tmp_path):
    m = NestedModel(n=5)
    x, y = m.input("n", 2), m.input(2)
    for items in (m.SequenceConstruct(x, m.input(3, 2)), m.SplitToSequence(x, 2)):
        body = m.body(lambda a, b: (m.Add(a, b), m.Shape(a)), None, None)
        for value, kind in zip([*body.input, *body.output], [FLOAT, FLOAT, FLOAT, INT64], strict=True):
            value.type.tensor_type.elem_type = kind
        m.show([m.ConcatFromSequence(each, axis=0) for each in m.SequenceMap(items, y, body=body, results=2)])
    assert_agrees(kiln, device, tmp_path, m)


@pytest.mark.parametrize("holds", [True, False])
def test_through_branches(kiln, device, tmp_path, holds):
    m = NestedModel(n=2)
    x, flag = m.input("n", 3), m.given(np.array(holds))
    items = m.SequenceConstruct(x)
    m.show(m.ConcatFromSequence(m.branch(flag, lambda: m.SequenceInsert(items, m.Neg(x)), lambda: items), axis=1))
    kind = helper.make_tensor_type_proto(FLOAT, None)
    maybe = m.branch(flag, lambda: m.Optional(m.Exp(x)), lambda: m.Optional(type=kind))
    m.show(m.branch(m.OptionalHasElement(maybe), lambda: m.OptionalGetElement(maybe), lambda: x))
    m.show(m.OptionalHasElement(m.Optional(type=kind)), m.OptionalHasElement(m.Optional(items)))
    assert_agrees(kiln, device, tmp_path, m)


@pytest.mark.parametrize(
    ("fill", "words"),
    [
        (lambda m, items: items, ['output "SequenceConstruct_0"', "not sequences"]),
        (lambda m, items: m.Relu(items), ["Relu", "must be a tensor, but is a sequence of f32"]),
        (lambda m, items: m.SequenceAt(items, 1), ["position 1 must lie inside a sequence of 1"]),
        (lambda m, items: m.SequenceInsert(items, ints(1)), ["a sequence of f32 cannot hold i64[1]"]),
    ],
)
def test_misuse_is_named(kiln, tmp_path, fill, words):
    m = NestedModel()
    m.show(fill(m, m.SequenceConstruct(m.input(2))))
    message = refusal(kiln, tmp_path, m.proto(), m.feed)
    for word in words:
        assert word in message

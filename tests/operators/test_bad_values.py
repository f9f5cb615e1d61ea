"""Values that only a run can see to be wrong, and what a model leaves for the run to find out."""

import numpy as np
import pytest
from nested_models import FLOAT, NestedModel
from onnx import helper
from onnx_models import assert_agrees, ints, refusal, run


def maybe(m, x):
    empty = helper.make_tensor_type_proto(FLOAT, None)
    return m.branch(m.given(np.array(False)), lambda: m.Optional(x), lambda: m.Optional(type=empty))


def pair(m, x):
    return m.SequenceConstruct(x, m.Neg(x))


def rows(m, x, *lengths):
    return m.SplitToSequence(m.Reshape(x, ints(6)), m.given(ints(*lengths), ["k"]))


@pytest.mark.parametrize(
    ("fill", "words"),
    [
        (lambda m, x: m.SequenceAt(pair(m, x), m.given(np.array(2))), "inside the sequence"),
        (lambda m, x: m.SequenceAt(pair(m, x), m.given(np.array(-3))), "inside the sequence"),
        (
            lambda m, x: m.ConcatFromSequence(m.SequenceErase(pair(m, x), m.given(np.array(2))), axis=0),
            "inside the sequence",
        ),
        (
            lambda m, x: m.ConcatFromSequence(m.SequenceInsert(pair(m, x), x, m.given(np.array(3))), axis=0),
            "inside the sequence",
        ),
        (lambda m, x: m.SequenceAt(rows(m, x, 1, 6), 1), "must add up"),
        (lambda m, x: m.ConcatFromSequence(rows(m, x, 2, 1, 3), axis=0, new_axis=1), "must agree on axis 0"),
        (lambda m, x: m.Expand(x, m.Shape(m.NonZero(m.Add(x, 9.0)))), "must broadcast"),
        (lambda m, x: m.OptionalGetElement(maybe(m, x)), "must not be empty"),
        (lambda m, x: m.Expand(x, m.given(ints(2, 4))), "must broadcast"),
    ],
)
def test_a_bad_value_fails_the_run(kiln, device, tmp_path, fill, words):
    m = NestedModel()
    m.show(fill(m, m.input(2, 3)))
    assert words in refusal(kiln, tmp_path, m.proto(), m.feed, device)


@pytest.mark.parametrize(("a", "b"), [(1, 3), (3, 1), (3, 3)])
def test_einsum_broadcasts_an_open_size(kiln, device, tmp_path, a, b):
    m = NestedModel(a=a, b=b)
    x, y = m.input("a", 2, 4), m.input("b", 4, 5)
    m.show([m.Einsum(x, y, equation=each) for each in ("...ij,...jk->...ik", "bij,bjk->ik", "bij,bkl->bik")])
    assert_agrees(kiln, device, tmp_path, m)


def test_undeclared_outputs_after_questions(kiln, device, tmp_path):
    m = NestedModel()
    x = m.ReduceSum(m.ReduceMax(m.input(2, 3, 4), m.given(ints(1))), m.given(ints(0)))
    best = m.TopK(x, ints(2), results=2)
    m.show(best, m.Not(m.Greater(x, 0.0)), m.Neg(m.Cast(x, to=6)), m.Where(m.Less(x, 0.0), 1, 2), m.Shape(x))
    m.show(m.branch(m.given(np.array(True)), lambda: m.ArgMax(x), lambda: m.ArgMin(x)))
    assert_agrees(kiln, device, tmp_path, m)
    done, got = run(kiln, tmp_path, m.proto(), m.feed, "--device", device, "--output", best[1])
    np.testing.assert_array_equal(got[best[1]], m.expected()[best[1]])
    assert done.stderr.count("needs to know") == 1


def test_an_empty_input_names_the_range_that_it_needs(kiln, device, tmp_path):
    m = NestedModel(past=0)
    m.show(m.Concat(m.input("past", 2), m.input(1, 2), axis=0))
    proto = m.proto()
    assert "--dim past=0:" in refusal(kiln, tmp_path, proto, m.feed, device)
    _, got = run(kiln, tmp_path, proto, m.feed, "--device", device, "--dim", "past=0:4:8")
    np.testing.assert_array_equal(got[m.outputs[0]], m.feed["x1"])

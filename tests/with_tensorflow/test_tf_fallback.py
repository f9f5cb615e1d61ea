"""What Kiln cannot run stays in TensorFlow, and TensorFlow can call Kiln."""

import kilnrt
import numpy as np
import pytest
import tensorflow as tf
from kilnrt.tensorflow import convert

QUICK = {"device": "cpu", "effort": 0}
X = np.random.default_rng(0).standard_normal((3, 4, 4), np.float32)


class Inverter(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(X[0])

    @tf.function(input_signature=[tf.TensorSpec([None, 4, 4], name="x")])
    def __call__(self, x):
        square = tf.matmul(x @ self.weights, x @ self.weights, transpose_b=True) + tf.eye(4)
        return {"inverse": tf.tanh(tf.linalg.inv(square)), "square": square}


def runners(kiln, engine, folder):
    engine.save(folder / "m.plan")
    return [piece["runner"] for piece in kiln.json("inspect", folder / "m.plan")["pieces"]]


def assert_same(got, want):
    tf.nest.map_structure(lambda a, b: np.testing.assert_allclose(a, b, 1e-3, 1e-5, strict=True), got, want)


def test_an_operator_that_kiln_lacks_makes_three_pieces(kiln, tmp_path):
    module = Inverter()
    tf.saved_model.save(module, tmp_path / "saved")
    engine = kilnrt.build(tmp_path / "saved", **QUICK)
    assert_same(engine.run(X), module(X))
    assert runners(kiln, engine, tmp_path) == ["kiln", "tensorflow", "kiln"]
    with pytest.raises(kilnrt.InputError, match="MatrixInverse"):
        kilnrt.build(tmp_path / "saved", fallback=False, **QUICK)
    assert "kilnrt[tensorflow]" in kiln("build", tmp_path / "saved", "-o", tmp_path / "m.plan", status=2).stderr


@pytest.mark.parametrize("form", ["function", "concrete", "folder"])
def test_tensorflow_calls_the_converted_function(tmp_path, form):
    module = Inverter()
    tf.saved_model.save(module, tmp_path)
    given = {"function": module.__call__, "concrete": module.__call__.get_concrete_function(), "folder": tmp_path}
    fast = convert(given[form], **QUICK)
    assert_same(fast(X), module(X))
    assert_same(fast(x=tf.constant(X[:1])), module(X[:1]))
    within = tf.function(lambda x: fast(x)["inverse"] + 1, input_signature=[tf.TensorSpec([None, 4, 4])])
    assert within.get_concrete_function().output_shapes.as_list() == [None, 4, 4]
    assert_same(within(X), module(X)["inverse"] + 1)


def test_arguments_may_be_nested_or_fixed():
    def combine(pair, scale):
        return pair["a"] * scale - pair["b"], pair["a"]

    pair = {"a": tf.constant(X), "b": tf.constant(X[0])}
    fast = convert(combine, (pair, 3.0), **QUICK)
    assert_same(fast(pair, 3.0), combine(pair, 3.0))
    with pytest.raises(kilnrt.InputError, match=r"scale=3\.0"):
        fast(pair, 2.0)


def test_text_and_loops_stay_in_tensorflow(kiln, tmp_path):
    weights = tf.Variable(X[0])

    def spelled(x):
        return tf.strings.to_number(tf.strings.as_string(x * 2, precision=1)) + 1

    def looping(x):
        return tf.scan(lambda state, row: tf.tanh(state @ weights + row), x * 2) + 1

    for function in (spelled, looping):
        fast = convert(function, tf.constant(X), **QUICK)
        assert_same(fast(X), function(tf.constant(X)))
        assert runners(kiln, fast.engine, tmp_path) == ["kiln", "tensorflow", "kiln"]


def test_a_plugin_takes_a_node_of_tensorflows():
    kilnrt.plugin("Cholesky")(lambda x: np.linalg.cholesky(x))

    def factored(x):
        return tf.linalg.cholesky(tf.matmul(x, x, transpose_b=True) + np.eye(4, dtype="f4")) * 2

    assert_same(convert(factored, tf.constant(X), fallback=False, **QUICK)(X), factored(X))

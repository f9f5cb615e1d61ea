"""Whole models, in every form that TensorFlow and Keras save."""

import subprocess
import sys
from pathlib import Path

import keras
import kilnrt
import numpy as np
import pytest
import tensorflow as tf
from judging import assert_close, run
from keras import layers
from keras_models import application, freeze, images, seeded, traced, trained_session, unet

v1 = tf.compat.v1
EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def layers_of(kiln, folder, model, *options):
    kiln("build", model, "-o", folder / "m.plan", "--device", "cpu", "--effort", 0, *options)
    return kiln.json("inspect", folder / "m.plan")["tunings"][0]["layers"]


@pytest.mark.parametrize("name", ["ResNet50", "MobileNetV2", "EfficientNetB0", "U-Net"])
def test_frozen_and_saved_models(kiln, device, tmp_path, name):
    model = seeded(lambda: unet(None, (8, 16, 32)) if name == "U-Net" else application(name, 64), 64)
    image = images(3, 64)
    (want,) = freeze(traced(model), tmp_path / "frozen.pb")(tf.constant(image))
    model.export(tmp_path / "saved", verbose=False)
    for form, input_name in (("frozen.pb", "image"), ("saved", model.inputs[0].name)):
        (got,) = run(kiln, tmp_path, tmp_path / form, {input_name: image}, "--device", device).values()
        assert_close(got, want)
        fused = layers_of(kiln, tmp_path, tmp_path / form, "--shape", f"{input_name}=2x64x64x3")
        # Any copy would be a layer without an operator. The only others are the scalings of squeeze-and-excite.
        copies = [layer for layer in fused if layer["op"] == "Identity" and "se_excite" not in layer["nodes"][-1]]
        assert not copies, copies
        assert sum(layer["op"] == "Identity" for layer in fused) == (16 if name == "EfficientNetB0" else 0)


@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("ConvNeXtTiny", 32),
        ("DenseNet121", 32),
        ("EfficientNetV2B0", 64),
        ("InceptionV3", 75),
        ("MobileNet", 32),
        ("MobileNetV3Small", 32),
        ("NASNetMobile", 32),
        ("ResNet50V2", 32),
        ("VGG16", 32),
        ("Xception", 71),
    ],
)
def test_the_other_families_of_keras_applications(name, side):
    model, image = seeded(lambda: application(name, side), side), images(2, side)
    (got,) = kilnrt.build(model, effort=0).run(image).values()
    assert_close(got, model(image))


def test_a_checkpoint_with_dropout_and_its_training(kiln, device, tmp_path):
    image = images(3, 64)
    want = trained_session(tmp_path / "model.ckpt").run("probabilities:0", {"image:0": image, "keep_prob:0": 1})
    report = kiln.json("inspect", tmp_path / "model.ckpt.meta")
    assert [end["name"] for end in report["likely_inputs"]] == ["image", "keep_prob"]
    assert [end["name"] for end in report["likely_outputs"]] == ["probabilities"]
    assert "--set keep_prob=1" in kiln("build", tmp_path, "-o", tmp_path / "m.plan", status=2).stderr
    got = run(kiln, tmp_path, tmp_path / "model.ckpt", {"image:0": image}, "--set", "keep_prob:0=1", "--device", device)
    assert_close(got["probabilities"], want)


@pytest.mark.parametrize("functional", [False, True], ids=["Switch", "If"])
def test_branches_for_training_disappear(kiln, tmp_path, functional):
    (v1.enable_control_flow_v2 if functional else v1.disable_control_flow_v2)()
    image = images(2, 8) / 255
    with tf.Graph().as_default(), v1.Session() as session:
        x, training = v1.placeholder(tf.float32, (None, 8, 8, 3), "image"), v1.placeholder(tf.bool, (), "is_training")
        x = tf.nn.conv2d(x, tf.Variable(tf.random.normal((3, 3, 3, 4))), 1, "SAME")
        scale, offset, mean, variance = (tf.Variable(tf.random.uniform([4], 0.5, 1)) for _ in range(4))

        def in_training():
            y, batch_mean, _ = v1.nn.fused_batch_norm(x, scale, offset)
            with tf.control_dependencies([mean.assign_sub(0.1 * (mean - batch_mean))]):
                return tf.nn.dropout(y, 0.5)

        y = tf.cond(
            training,
            in_training,
            lambda: v1.nn.fused_batch_norm(x, scale, offset, mean, variance, is_training=False)[0],
        )
        y = tf.nn.relu(y, name="features")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "model"))
        want = session.run(y, {"image:0": image, training: False})
    v1.enable_control_flow_v2()
    assert "--set is_training=false" in kiln("check", tmp_path / "model.meta", status=1).stdout
    assert_close(run(kiln, tmp_path, tmp_path, {"image": image}, "--set", "is_training=false")["features"], want)
    assert len(layers_of(kiln, tmp_path, tmp_path, "--set", "is_training=false")) == 1


@pytest.mark.parametrize("form", ["sharded", "renamed", "first version", "text", "SavedModel"])
def test_forms_of_checkpoint(kiln, tmp_path, form):
    rows, prefix = np.random.default_rng(0).normal(size=(2, 300)).astype(np.float32), str(tmp_path / "model")
    with tf.Graph().as_default() as graph, v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
        x = v1.placeholder(tf.float32, (None, 300), "rows")
        weights = v1.get_variable("weights", (300, 5), partitioner=v1.fixed_size_partitioner(3))
        with tf.device("/cpu:1"):
            bias, other = v1.get_variable("bias", [5], use_resource=False), v1.get_variable("other", [5])
        y = tf.add(x @ tf.convert_to_tensor(weights), bias - 2 * other, name="y")
        session.run(v1.global_variables_initializer())
        want = session.run(y, {x: rows})
        model = [prefix + ".meta"]
        if form == "SavedModel":
            v1.saved_model.simple_save(session, prefix, {"rows": x}, {"y": y})
            model = [prefix]
        else:
            names = {"weights": weights, "other": bias, "bias": other} if form == "renamed" else None
            version = 1 if form == "first version" else 2
            v1.train.Saver(names, sharded=form == "sharded", write_version=version).save(session, prefix)
        if form == "text":
            model = [tf.io.write_graph(graph, str(tmp_path), "graph.pbtxt"), "--weights", tmp_path]
    assert form != "sharded" or len(list(tmp_path.glob("*-of-00002"))) == 2
    assert_close(run(kiln, tmp_path, model[0], {"rows": rows}, *model[1:])["y"], want)


def test_signatures_nested_calls_and_a_branch_on_data(kiln, device, tmp_path):
    module = tf.Module()
    module.weights = tf.Variable(tf.random.normal((3, 4)))
    project = tf.function(lambda x: tf.tanh(x @ module.weights, name="hidden"))

    @tf.function(input_signature=[tf.TensorSpec((None, 3), name="x")])
    def serve(x):
        values, indices = tf.math.top_k(tf.cond(tf.reduce_sum(x) > 0, lambda: project(x), lambda: -project(2 * x)), 2)
        return {"values": values, "indices": indices}

    embed = tf.function(lambda x: {"embedding": 2 * project(x)}, input_signature=[tf.TensorSpec((None, 3), name="x")])
    tf.saved_model.save(module, tmp_path, {"serving_default": serve, "embed": embed})
    for sign in (1, -1):
        x = sign * np.float32([[0.1, 0.2, 0.3], [0.5, -0.1, 0.2]])
        got, want = run(kiln, tmp_path, tmp_path, {"x": x}, "--device", device), serve(x)
        assert_close(got["values"], want["values"])
        assert np.array_equal(got["indices"], want["indices"])
    assert_close(run(kiln, tmp_path, tmp_path, {"x": x}, "--output", "embed")["embedding"], 2 * project(x))


@pytest.fixture(scope="module")
def two_headed():
    image, facts = keras.Input((8, 8, 3), name="Picture"), keras.Input((5,), name="facts")
    x = layers.SeparableConv2D(8, 3, dilation_rate=2, padding="same", activation="gelu")(
        layers.Rescaling(1 / 255)(image)
    )
    x = layers.Reshape((64, 8))(layers.LayerNormalization()(x))
    x = layers.Concatenate()([layers.Flatten()(layers.MultiHeadAttention(2, 4)(x, x)), facts])
    return keras.Model([image, facts], [layers.Dense(3, name="size")(x), layers.Dense(4, "softmax", name="kind")(x)])


@pytest.mark.parametrize("file", [None, "model.keras", "model.h5"])
def test_keras_models_and_files(kiln, tmp_path, two_headed, file):
    feed = [images(3, 8), np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32)]
    if file:
        two_headed.save(tmp_path / file)
        assert "kilnrt.build" in kiln("check", tmp_path / file, status=2).stderr
    model = tmp_path / file if file else two_headed
    assert not kilnrt.check(model).unsupported
    engine = kilnrt.build(model, effort=0, dims={"batch": (1, 3, 8)})
    assert [port.name for port in engine.inputs + engine.outputs] == ["Picture", "facts", "size", "kind"]
    for got, want in zip(engine.run(*feed).values(), two_headed(feed), strict=True):
        assert_close(got, want)


def test_keras_norms_and_activations_are_recognised(kiln, tmp_path, two_headed):
    two_headed.export(tmp_path, verbose=False)
    graph = kiln.json("inspect", tmp_path, "--graph")["graph"]
    assert all(word in graph for word in ("Norm", "gelu", "dilation=[2, 2]")), graph


def test_a_keras_model_that_declares_no_inputs():
    class Doubler(keras.Model):
        def call(self, inputs):
            return {"twice": 2 * inputs["x"]}

    example = {"x": np.float32([[1, 2]])}
    with pytest.raises(kilnrt.InputError, match="example_inputs"):
        kilnrt.build(Doubler())
    assert kilnrt.build(Doubler(), example, effort=0).run(np.float32([[3, 4], [5, 6]]))["twice"].tolist() == [
        [6, 8],
        [10, 12],
    ]


def test_a_file_of_keras_weights_alone_is_refused(tmp_path, two_headed):
    two_headed.save_weights(tmp_path / "model.weights.h5")
    with pytest.raises(kilnrt.InputError, match="load it yourself"):
        kilnrt.build(tmp_path / "model.weights.h5")


def test_the_example(tmp_path):
    done = subprocess.run(
        [sys.executable, EXAMPLES / "from_tensorflow.py", tmp_path], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("agrees with TensorFlow") == 2

"""Keras models with seeded weights, and the forms in which TensorFlow saves them."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

v1 = tf.compat.v1


def application(name: str, side: int) -> Any:
    """One of `keras.applications`. It gives logits, in which a mistake shows better than in probabilities."""
    return getattr(keras.applications, name)(weights=None, input_shape=(side, side, 3), classifier_activation=None)


def unet(side: int | None, widths: tuple[int, ...] = (32, 64, 128, 256)) -> Any:
    """It grows its maps by transposed convolutions, and the last time by bilinear resizing."""

    def block(x: Any, width: int) -> Any:
        for _ in range(2):
            x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(width, 3, padding="same")(x)))
        return x

    x = image = keras.Input((side, side, 3), name="image")
    skips = []
    for width in widths[:-1]:
        skips.append(block(x, width))
        x = layers.MaxPooling2D()(skips[-1])
    x = layers.Dropout(0.5)(block(x, widths[-1]))
    for width in reversed(widths[:-1]):
        last = width == widths[0]
        grow = layers.UpSampling2D(interpolation="bilinear") if last else layers.Conv2DTranspose(width, 2, strides=2)
        x = block(layers.Concatenate()([grow(x), skips.pop()]), width)
    return keras.Model(image, layers.Conv2D(4, 1, activation="softmax", name="classes")(x))


def images(batch: int, side: int, seed: int = 0) -> Any:
    """Pixels from 0 to 255: noise over patches of colour, so that images still differ after pooling."""
    random = np.random.default_rng(seed)
    patches = tf.image.resize(random.uniform(0, 200, (batch, 3, 3, 3)), (side, side)).numpy()
    return patches + random.uniform(0, 55, patches.shape).astype(np.float32)


def seeded(make: Callable[[], Any], side: int) -> Any:
    """With its initial weights a deep network forgets its input, so its norms get the statistics of some images."""
    keras.utils.set_random_seed(0)
    model, random = make(), np.random.default_rng(0)
    for weight in model.weights:
        if len(weight.shape) == 1 and weight.trainable:
            is_scale = bool(np.all(weight.numpy() > 0))
            weight.assign(random.uniform(0.3, 0.8, weight.shape) if is_scale else random.normal(0, 0.1, weight.shape))
    norms = [layer for layer in model.layers if isinstance(layer, layers.BatchNormalization)]
    for norm in norms:
        norm.momentum = 0
    if norms:
        model(images(4, side, seed=1), training=True)
    for norm in norms:
        variance = norm.moving_variance.numpy()
        norm.moving_variance.assign(
            variance + variance.mean() / 20
        )  # A channel that hardly varies would magnify rounding.
    return model


def traced(model: Any) -> Any:
    spec = tf.TensorSpec(model.inputs[0].shape, name="image")
    return tf.function(lambda image: model(image, training=False)).get_concrete_function(spec)


def freeze(function: Any, path: Path) -> Any:
    frozen = convert_variables_to_constants_v2(function)
    path.write_bytes(frozen.graph.as_graph_def().SerializeToString())
    return frozen


def trained_session(prefix: Path) -> Any:
    """A classifier in TensorFlow 1's style, with dropout, a loss, an optimiser and a saver, trained for a step."""
    batch = images(2, 64)
    with tf.Graph().as_default():
        v1.set_random_seed(0)
        x = v1.placeholder(tf.float32, (None, 64, 64, 3), name="image")
        labels = v1.placeholder(tf.float32, (None, 10))
        keep_prob = v1.placeholder(tf.float32, name="keep_prob")

        def weights(*shape: int) -> Any:
            return v1.Variable(v1.truncated_normal(shape, stddev=np.prod(shape[:-1]) ** -0.5), use_resource=False)

        x = x / 255
        for width in (32, 64, 128):
            x = tf.nn.conv2d(x, weights(5, 5, x.shape[-1], width), 1, "SAME") + weights(1, width)[0]
            x = tf.nn.max_pool2d(tf.nn.relu(x), 2, 2, "SAME")
        x = tf.nn.relu(tf.reshape(x, (-1, 8 * 8 * 128)) @ weights(8 * 8 * 128, 512))
        logits = v1.nn.dropout(x, keep_prob=keep_prob) @ weights(512, 10)
        tf.nn.softmax(logits, name="probabilities")
        loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(labels, logits))
        tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), tf.argmax(labels, 1)), tf.float32), name="accuracy")
        v1.summary.scalar("loss", loss)
        step = v1.train.AdamOptimizer(1e-5).minimize(loss)
        session = v1.Session()
        session.run(v1.global_variables_initializer())
        session.run(step, {"image:0": batch, labels: np.eye(2, 10), keep_prob: 0.5})
        v1.train.Saver().save(session, str(prefix))
        return session

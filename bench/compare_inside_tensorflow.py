"""TensorFlow alone, TensorFlow with Kiln inside, and Kiln alone, on the CPU at batch 1, with the answers checked.

    python compare_inside_tensorflow.py [MODEL ...]

TensorFlow alone is the faster of a tf.function and one that XLA compiled. With Kiln inside it is a tf.function too.
The package kilnrt must be importable.
"""

from __future__ import annotations

import statistics
import sys

import numpy as np
import tensorflow as tf
from compare_tensorflow import KERAS, MOST_ERROR
from keras_models import images, seeded
from kilnrt.tensorflow import convert
from timing import median_ms

ROUNDS = 5


def measure(name: str) -> bool:
    make, side = KERAS[name]
    model, pixels = seeded(make, side), images(1, side)
    image = tf.constant(pixels)
    plain, compiled = (tf.function(lambda x: model(x, training=False), jit_compile=jit) for jit in (False, True))
    converted = convert(plain, image, device="cpu")
    inside = tf.function(lambda x: converted(x))
    runs = [
        *(lambda each=each: each(image).numpy() for each in (plain, compiled, inside)),
        lambda: converted.engine.run(pixels),
    ]
    error = np.linalg.norm(inside(image) - plain(image)) / np.linalg.norm(plain(image))
    rounds = [[median_ms(run, seconds=0.5) for run in runs] for _ in range(ROUNDS)]
    eager, xla, within, alone = (statistics.median(column) for column in zip(*rounds, strict=True))
    print(f"| {name} | 1 | {min(eager, xla):.1f} | {within:.1f} | {alone:.1f} | {error:.1e} |", flush=True)
    return bool(error <= MOST_ERROR)


if __name__ == "__main__":
    print("| Model | Batch | TensorFlow, ms | Kiln inside, ms | Kiln alone, ms | Error |\n|---|--:|--:|--:|--:|--:|")
    verdicts = [measure(name) for name in sys.argv[1:] or ["ResNet50"]]
    sys.exit(not all(verdicts))

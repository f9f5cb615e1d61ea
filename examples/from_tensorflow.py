"""Trains a small Keras model, and runs it with Kiln: from the model itself, and from its SavedModel.

    python from_tensorflow.py FOLDER

Only the training needs TensorFlow. Without it, the SavedModel that this leaves builds anywhere:

    kiln inspect FOLDER/stripes
    kiln build FOLDER/stripes -o stripes.plan --dim batch=1:8:64
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import keras
import kilnrt
import numpy as np
from keras import layers


def stripes(count: int, seed: int) -> tuple[Any, Any]:
    """Noisy images whose stripes run down (class 0) or across (class 1)."""
    random = np.random.default_rng(seed)
    classes = random.integers(2, size=count)
    down = random.uniform(0, 200, (count, 1, 16, 1)) + random.uniform(0, 55, (count, 16, 16, 3))
    return np.where(classes[:, None, None, None], down.swapaxes(1, 2), down).astype(np.float32), classes


def trained_model() -> Any:
    keras.utils.set_random_seed(0)
    image = keras.Input((16, 16, 3), name="image")
    x = layers.Conv2D(8, 3, activation="relu")(layers.Rescaling(1 / 128, offset=-1)(image))
    x = layers.Dropout(0.1)(layers.GlobalAveragePooling2D()(x))
    model = keras.Model(image, layers.Dense(2, activation="softmax", name="classes")(x))
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
    model.fit(*stripes(512, seed=0), epochs=4, verbose=0)
    return model


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    model, saved = trained_model(), Path(sys.argv[1]) / "stripes"
    model.export(saved, verbose=False)
    images, classes = stripes(64, seed=1)

    for source, engine in (("the Keras model", kilnrt.build(model)), ("the SavedModel", kilnrt.build(saved))):
        (scores,) = engine.run({"image": images}).values()  # Tensors keep TensorFlow's layout, [N, H, W, C].
        np.testing.assert_allclose(scores, model(images), atol=1e-5)
        right = np.sum(scores.argmax(axis=1) == classes)
        print(f"From {source}, on {engine.device}: {right} of {len(classes)} right, and it agrees with TensorFlow")


if __name__ == "__main__":
    main()

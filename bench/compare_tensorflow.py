"""Kiln beside TensorFlow on the CPU, on the same saved models, with its answers checked.

    python compare_tensorflow.py --kiln PATH [MODEL ...]

Both run FP32 at batch 1 on all cores, in alternating rounds. TensorFlow runs each model as its SavedModel, as its
frozen graph and compiled by XLA, and the fastest of the three counts in each round.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from command import THREADS, output_of
from keras_models import application, freeze, images, seeded, traced, trained_session, unet
from timing import median_ms

MOST_ERROR = 2e-4
KERAS: dict[str, tuple[Callable[[], Any], int]] = {
    "ResNet50": (lambda: application("ResNet50", 224), 224),
    "MobileNetV2": (lambda: application("MobileNetV2", 224), 224),
    "EfficientNetB0": (lambda: application("EfficientNetB0", 224), 224),
    "U-Net": (lambda: unet(256), 256),
}
CHECKPOINT = "TF1"


@dataclass
class Case:
    forms: dict[str, list[Any]]  # The model and its options, for each form that Kiln is given.
    image: Any
    peers: list[Callable[[], Any]]


def case_of(name: str, folder: Path) -> Case:
    if name == CHECKPOINT:
        image = images(1, 64)
        run = trained_session(folder / "model").make_callable("probabilities:0", ["image:0", "keep_prob:0"])
        return Case({"checkpoint": [folder / "model.meta", "--set", "keep_prob=1"]}, image, [lambda: run(image, 1)])
    make, side = KERAS[name]
    model, image = seeded(make, side), tf.constant(images(1, side))
    frozen = freeze(traced(model), folder / "frozen.pb")
    model.export(folder / "saved", verbose=False)
    saved = tf.saved_model.load(folder / "saved")
    compiled = tf.function(frozen, jit_compile=True)
    peers = [lambda: saved.serve(image).numpy(), lambda: frozen(image)[0].numpy(), lambda: compiled(image)[0].numpy()]
    return Case({"frozen": [folder / "frozen.pb"], "SavedModel": [folder / "saved"]}, image, peers)


def measure(name: str, options: argparse.Namespace, folder: Path) -> Iterator[bool]:
    """Prints a row for each form, and yields whether it passes."""

    def kiln(*words: Any) -> str:
        return output_of(options.kiln, *words, "--device", "cpu", "--threads", THREADS)

    case = case_of(name, folder)
    np.save(folder / "image.npy", case.image)
    given, want = ("--input", folder / "image.npy"), case.peers[0]()
    for form, model in case.forms.items():
        kiln("build", *model, "-o", folder / form, "--dim", "batch=1:1:1")
    rounds = [
        (
            {form: json.loads(kiln("bench", folder / form, *given, "--json"))["median_ms"] for form in case.forms},
            min(median_ms(peer, seconds=0.5) for peer in case.peers),
        )
        for _ in range(options.rounds)
    ]
    for form in case.forms:
        kiln("run", folder / form, *given, "--save", folder / "out.npz")
        (got,) = np.load(folder / "out.npz").values()
        error = np.linalg.norm(got - want) / np.linalg.norm(want)
        leads = sorted((theirs / ours[form], ours[form], theirs) for ours, theirs in rounds)
        lead, ours, theirs = leads[len(leads) // 2]
        print(
            f"| {name} | {form} | {ours:.1f} | {theirs:.1f} | {lead:.2f}x | {leads[0][0]:.2f}x | {error:.1e} |",
            flush=True,
        )
        yield bool(error <= MOST_ERROR and lead >= options.least)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=[*KERAS, CHECKPOINT])
    parser.add_argument("--kiln", required=True)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--least", type=float, default=0, help="fail if any lead is below this")
    options = parser.parse_intermixed_args()
    print(f"TensorFlow {tf.__version__}, {THREADS} threads\n")
    print("| Model | Form | Kiln, ms | TensorFlow, ms | Lead | Worst round | Error |\n|---|---|--:|--:|--:|--:|--:|")
    passed: list[bool] = []
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            passed += measure(name, options, Path(folder))
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())

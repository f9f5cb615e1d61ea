"""Runs a saved model through the command, and compares it with TensorFlow."""

import numpy as np


def run(kiln, folder, model, feed, *options):
    np.savez(folder / "in.npz", **feed)
    kiln("run", model, "--inputs", folder / "in.npz", "--save", folder / "out.npz", "--effort", 0, *options)
    with np.load(folder / "out.npz") as saved:
        return dict(saved)


def assert_close(got, want, most_error=2e-4):
    """Against how much the samples differ, so that a model which ignores its input does not pass."""
    want = np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    error, spread = np.linalg.norm(got - want), np.linalg.norm(want - want.mean(axis=0))
    assert error < most_error * spread, f"off by {error}, where samples differ by {spread} of {np.linalg.norm(want)}"

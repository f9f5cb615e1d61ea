"""A plan runs on another kind of device than it was built for, and says that it chose its kernels again."""

import numpy as np
import pytest
from models import expected
from test_int8 import FRESH, SAMPLES, detector, on, relative_error

pytestmark = pytest.mark.parametrize(("precision", "bound"), [("fp32", 1e-5), ("fp16", 5e-3), ("int8", 0.04)])


@pytest.fixture
def moved(kiln, has_gpu, precision):
    """Gives the error of the answer, and what was said."""
    if not has_gpu:
        pytest.skip("no GPU")

    def build_and_run(built_on, *words, **environment):
        model = detector()
        np.savez("samples.npz", **SAMPLES)
        np.savez("in.npz", **FRESH)
        options = ("--precision", precision, "--calibrate", "samples.npz", "--effort", 0)
        kiln("build", model, "-o", "m.plan", *on(built_on), *options)
        done = kiln("run", "m.plan", *words, "--inputs", "in.npz", "--save", "out.npz", env=kiln.env | environment)
        return relative_error(np.load("out.npz"), expected(model, FRESH)), done.stderr

    return build_and_run


def test_from_cuda_to_a_machine_without_a_gpu(moved, bound):
    error, said = moved("cuda", CUDA_VISIBLE_DEVICES="")
    assert error < bound
    assert "tuning the plan for cpu" in said
    assert "built for cuda" in said


def test_from_the_cpu_to_cuda(moved, bound):
    error, said = moved("cpu", "--device", "cuda")
    assert error < bound
    assert "tuning the plan for cuda" in said
    assert "built for cpu" in said

"""Digits and range that a plain formula, or a narrow type, would lose."""

import numpy as np
import pytest
from onnx_models import Model, run


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_log_softmax_keeps_the_digits_of_a_near_certainty(kiln, device, tmp_path, dtype):
    gaps = np.array([1, 10, 20, 40, 60], dtype)
    m = Model()
    y = m.LogSoftmax(m.given(np.stack([-gaps, 0 * gaps], 1)))
    _, got = run(kiln, tmp_path, m.proto(), m.feed, "--device", device)
    np.testing.assert_allclose(got[y][:, 1], -np.log1p(np.exp(-gaps.astype(np.float64))), rtol=1e-5)


def test_bf16_holds_activations_that_overflow_fp16(kiln, device, tmp_path):
    m = Model()
    x = m.input(32, 64, low=0, high=1000)
    first, second = m.weight(64, 64, low=0, high=1000), m.weight(64, 64, low=0, high=1)
    y = m.MatMul(m.Relu(m.MatMul(x, first, inner=True), inner=True), second)
    want = m.feed[x].astype(np.float64) @ first @ second
    _, got = run(kiln, tmp_path, m.proto(), m.feed, "--device", device, "--precision", "bf16")
    np.testing.assert_allclose(got[y], want, rtol=2**-7)
    if device == "cuda":
        assert not np.allclose(got[y], want, rtol=2**-12), "it should have been computed in BF16"
        _, got = run(kiln, tmp_path, m.proto(), m.feed, "--device", device, "--precision", "fp16")
        assert np.isinf(got[y]).all()

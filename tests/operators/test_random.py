"""Random operators, by their distribution. Each bound is six standard deviations, so chance fails one run in 10⁷."""

import math

import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import Model, reals, run

COUNT = 100_000
NOISE = 6 / math.sqrt(COUNT)


@pytest.fixture(params=["fp32", "fp16", "bf16"])
def draw(request, kiln, device, tmp_path):
    if device == "cpu" and request.param != "fp32":
        pytest.skip("a CPU computes in FP32")
    return lambda m: run(kiln, tmp_path, m.proto(), m.feed, "--device", device, "--precision", request.param)[1]


def assert_follows(numbers, cdf):
    """Kolmogorov and Smirnov's test."""
    ordered = np.sort(numbers.astype(float).ravel())
    assert np.abs(cdf(ordered) - (np.arange(ordered.size) + 0.5) / ordered.size).max() < NOISE / 2 + 2**-10


def assert_unrelated(a, b):
    assert abs(np.corrcoef(a.astype(float).ravel(), b.astype(float).ravel())[0, 1]) < NOISE


def test_uniform_numbers_fill_their_range_and_never_reach_its_end(draw):
    m = Model(n=COUNT // 4)
    ranges = {m.RandomUniformLike(m.input("n", 4), low=-3.0, high=5.0): (-3, 5, np.float32)}
    for kind, dtype in [("FLOAT", np.float32), ("FLOAT16", np.float16), ("DOUBLE", np.float64)]:
        ranges[m.RandomUniform(shape=[COUNT], dtype=getattr(TensorProto, kind))] = (0, 1, dtype)
    ranges[m.Transpose(m.RandomUniform(shape=[4, COUNT // 4], inner=True))] = (0, 1, np.float32)
    got = draw(m)
    for name, (low, high, dtype) in ranges.items():
        assert got[name].dtype == dtype
        assert low <= got[name].min() and got[name].max() < high
        assert_follows((got[name].astype(float) - low) / (high - low), lambda x: x)


def test_normal_numbers(draw):
    m = Model(n=COUNT)
    plain, moved = m.RandomNormal(shape=[COUNT]), m.RandomNormalLike(m.input("n"), mean=2.0, scale=0.5)
    got = draw(m)
    for numbers in [got[plain], (got[moved] - 2) / 0.5]:
        assert_follows(numbers, np.vectorize(lambda x: (1 + math.erf(x / math.sqrt(2))) / 2))
        assert 3.5 < np.abs(numbers).max() < 8


def test_nodes_neighbours_and_unseeded_runs_are_independent(draw):
    m = Model()
    a, b, c = m.RandomUniform(shape=[COUNT]), m.RandomUniform(shape=[COUNT]), m.RandomUniform(shape=[COUNT], seed=3.0)
    first, second = draw(m), draw(m)
    assert_unrelated(first[a], first[b])
    assert_unrelated(first[a], first[c])
    assert_unrelated(first[a], second[a])
    np.testing.assert_array_equal(first[c], second[c])
    assert_unrelated(first[a][1:], first[a][:-1])


def test_bernoulli_and_multinomial(draw):
    m = Model()
    chances = reals(0, 0.125, 0.5, 1)
    coins = m.Bernoulli(m.given(np.tile(chances, (COUNT, 1))), dtype=TensorProto.INT32)
    shares = reals([0.1, 0.2, 0.7], [0.5, 0, 0.5])
    with np.errstate(divide="ignore"):
        classes = m.Multinomial(m.given(np.log(shares) + 1), sample_size=COUNT)
    got = draw(m)
    assert got[coins].dtype == got[classes].dtype == np.int32
    np.testing.assert_allclose(got[coins].mean(0), chances, atol=NOISE / 2)
    assert not got[coins][:, 0].any() and got[coins][:, 3].all()
    np.testing.assert_allclose([np.bincount(row) / COUNT for row in got[classes]], shares, atol=NOISE / 2)
    assert 1 not in got[classes][1]


def test_dropout_in_training_mode(draw):
    m = Model(n=COUNT)
    x = m.input("n", low=1, high=2)
    fixed = m.Dropout(x, 0.25, True, seed=7, results=2)
    on, off = (m.Dropout(x, m.given(np.float32(0.25)), m.given(np.array(mode)), results=2) for mode in (True, False))
    got = draw(m)
    for y, mask in [fixed, on]:
        assert abs(got[mask].mean() - 0.75) < NOISE / 2
        np.testing.assert_allclose(got[y], m.feed[x] * got[mask] / 0.75, rtol=2**-7)
    assert_unrelated(got[fixed[1]], got[on[1]])
    assert got[off[1]].all()
    np.testing.assert_allclose(got[off[0]], m.feed[x], rtol=2**-7)

"""Scatters, selections, running sums, regions and bit casts, against ONNX Runtime or NumPy."""

import re
from itertools import product

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx_models import Model, difference, ints, reals, run

NAN, INF = np.nan, np.inf


def indices(m, size, *shape):
    return m.input(*shape, low=-size, high=size, dtype=np.int64)


def results(kiln, device, folder, m, *options):
    ranges = [word for name, size in m.sizes.items() for word in ("--dim", f"{name}=0:{size + 1}:{2 * size + 2}")]
    _, got = run(kiln, folder, m.proto(), m.feed, "--device", device, *ranges, *options)
    return got


def assert_gives(kiln, device, folder, m, want, rtol=1e-6, atol=0):
    got = results(kiln, device, folder, m)
    faults = [f"{name} {fault}" for name in want if (fault := difference(got[name], want[name], rtol, atol))]
    assert not faults, "\n".join(faults)


def assert_agrees(kiln, device, folder, m, atol=1e-5):
    assert_gives(kiln, device, folder, m, m.expected(), 1e-5, atol)


@pytest.mark.parametrize("k", [6, 0])
def test_scatters(kiln, device, tmp_path, k):
    m = Model(18, k=k)
    for reduction, dtype in product(["none", "add", "mul", "max", "min"], [np.float32, np.int32]):
        data = m.input(3, 4, 5, low=-9, high=9, dtype=dtype)
        updates = m.input("k", 5, low=-9, high=9, dtype=dtype)
        m.ScatterND(data, indices(m, 3, "k", 2), updates, reduction=reduction)
        updates = m.input(2, "k", 4, low=-9, high=9, dtype=dtype)
        m.ScatterElements(data, indices(m, 4, 2, "k", 4), updates, axis=-2, reduction=reduction)
    rows = m.Expand(m.Unsqueeze(indices(m, 7, "k"), ints(1, 2), inner=True), ints(1, 4, 5), inner=True)
    m.ScatterElements(m.input(7, 4, 5), rows, m.input("k", 4, 5), reduction="add")
    m.ScatterElements(m.input(7, 4, 6), rows, m.input("k", 4, 5))
    flags = m.input(4, dtype=bool)
    m.ScatterND(flags, indices(m, 4, "k", 1), m.input("k", dtype=bool), reduction="add")
    assert_agrees(kiln, device, tmp_path, m)


def test_expanded_indices_move_whole_rows(kiln, tmp_path):
    m = Model(18, k=6)
    rows = m.Expand(indices(m, 7, "k", 1, 1), ints(1, 4, 5), inner=True)
    m.ScatterElements(m.input(7, 4, 5), rows, m.input("k", 4, 5))
    onnx.save(m.proto(), tmp_path / "model.onnx")
    profile = kiln(
        "bench", tmp_path / "model.onnx", "--shape", "x0=6x1x1", "--profile", "--seconds", 0.01, "--effort", 0
    )
    assert re.search(r"Scatter +f32\[7, 20\]", profile.stdout)


def test_old_opsets(kiln, device, tmp_path):
    m = Model(9)
    m.Scatter(m.input(3, 3), m.given(ints([1, 0, 2], [0, 2, 1])), m.input(2, 3))
    m.TopK(m.input(4, 6), k=2, axis=0, results=2)
    m.MaxUnpool(m.input(1, 1, 2, 2), m.given(ints([[[5, 7], [13, 14]]])), kernel_shape=[2, 2], strides=[2, 2])
    assert_agrees(kiln, device, tmp_path, m)


def test_scatter_means_and_stray_indices(kiln, device, tmp_path):
    m = Model(29)
    large = 2**63 - 1
    where = m.given(ints(0, 0, 1, 2))
    want = {
        m.ScatterElements(
            m.given(ints(large, -4, 5, 6)), where, m.given(ints(large, large - 2, 1, -5)), reduction="mean"
        ): (ints(large - 1, -2, 0, 6)),
        m.ScatterElements(m.given(reals(1, 2, 3, 4)), where, m.given(reals(2, 6, INF, 0)), reduction="mean"): (
            reals(3, INF, 1.5, 4)
        ),
        # Past the end of a row is not the next row.
        m.ScatterND(m.given(reals([1, 2], [3, 4])), m.given(ints([0, 2], [1, -3], [1, -1])), m.given(reals(7, 8, 9))): (
            reals([1, 2], [3, 9])
        ),
    }
    assert_gives(kiln, device, tmp_path, m, want)


def test_top_k(kiln, device, tmp_path):
    m = Model(21, n=40)
    ties = m.input(3, "n", 5, low=-4, high=4, dtype=np.int64)
    for axis, largest in product([0, 1, -1], [0, 1]):
        m.TopK(ties, ints(3), axis=axis, largest=largest, results=2)
    x = m.input(2, "n")
    m.TopK(x, m.given(ints(7)), results=2), m.TopK(x, m.given(ints(0)), results=2)
    m.TopK(m.input(3000), ints(1100), results=2)
    assert_agrees(kiln, device, tmp_path, m)


@pytest.mark.parametrize("n", [9, 0])
def test_non_zero_and_compress(kiln, device, tmp_path, n):
    m = Model(21, n=n)
    m.NonZero(m.input(3, "n", 4, dtype=np.int32)), m.NonZero(m.input("n", dtype=bool))
    m.NonZero(m.given(reals(0, NAN, -0.0, 1e-30))), m.NonZero(m.given(reals([0, 0]))), m.NonZero(reals(0, 3, 4))
    x = m.input(4, "n", 3)
    m.Compress(x, m.input("n", dtype=bool), axis=-2), m.Compress(x, m.input(3, dtype=bool), axis=0)
    m.Compress(x, m.input("n", dtype=bool)), m.Compress(x, np.array([False, True, True]), axis=2)
    assert_agrees(kiln, device, tmp_path, m)


def test_unique(kiln, device, tmp_path):
    m = Model(21, n=30, w=3)
    x = m.input("n", 2, "w", low=0, high=2, dtype=np.int64)
    m.Unique(m.input(5, "n", low=-9, high=9, dtype=np.int8), results=4)
    m.Unique(m.given(reals(2, -0.0, 1, 0, 2)), sorted=0, results=4)
    m.Unique(m.input("n", 5, low=0, high=2, dtype=np.int64), axis=0, results=4)
    m.Unique(m.input(2, "n", 1, low=0, high=3, dtype=np.int64), axis=-2, sorted=0, results=4)
    m.Unique(x, axis=0, results=4)
    assert_agrees(kiln, device, tmp_path, m)


def test_nan_is_the_greatest_and_one_value(kiln, device, tmp_path):
    m = Model(21)
    x = m.given(reals(1, NAN, INF, -NAN, 1))
    want = [ints(1, 3, 2, 0), ints(0, 4, 2, 1), reals(1, INF, NAN), ints(0, 2, 1), ints(0, 2, 1, 2, 0), ints(2, 1, 2)]
    names = [m.TopK(x, ints(4), largest=largest, results=2)[1] for largest in (1, 0)] + m.Unique(x, results=4)
    assert_gives(kiln, device, tmp_path, m, dict(zip(names, want, strict=True)))


@pytest.mark.parametrize("n", [300, 0])
def test_non_max_suppression(kiln, device, tmp_path, n):
    m = Model(21, n=n)
    boxes = m.input(2, "n", 4, low=0, high=9)  # Most have their corners flipped.
    scores = m.Cast(m.input(2, 3, "n", low=0, high=50, dtype=np.int32), to=TensorProto.FLOAT, inner=True)
    m.NonMaxSuppression(boxes, scores, ints(2**63 - 1), reals(0.5))
    m.NonMaxSuppression(boxes, scores, m.given(ints(7)), m.given(reals(0.3)), m.given(reals(40)), center_point_box=1)
    m.NonMaxSuppression(boxes, scores, ints(99), "", reals(20))
    m.NonMaxSuppression(boxes, scores, ints(99), reals(0.5), reals(50))
    m.NonMaxSuppression(boxes, scores)
    assert_agrees(kiln, device, tmp_path, m)


@pytest.mark.parametrize("n", [37, 0])
def test_running_sums(kiln, device, tmp_path, n):
    m = Model(21, n=n)
    for x in (m.input(3, "n", 2), m.input(3, "n", 2, low=-1e17, high=1e17, dtype=np.int64)):
        for axis, exclusive, reverse in product([0, -2], [0, 1], [0, 1]):
            m.CumSum(x, np.array(axis), exclusive=exclusive, reverse=reverse)
    assert_agrees(kiln, device, tmp_path, m)


def test_running_products_and_logarithms(kiln, device, tmp_path):
    m = Model(29)
    logits = reals([-INF, -INF, 1000, 1000, -5], [0, INF, INF, NAN, 1])
    overflows_after_zero = np.r_[0, np.full(5000, 2)].astype(np.float32)
    with np.errstate(invalid="ignore"):
        want = {m.LogCumSumExp(m.given(logits), axis=1): np.logaddexp.accumulate(logits, 1)}
    want[m.CumProd(m.given(ints(2, 3, 4)), np.array(0), exclusive=1, reverse=1)] = ints(12, 4, 1)
    want[m.CumProd(m.given(overflows_after_zero), np.array(0))] = np.zeros(5001, np.float32)
    assert_gives(kiln, device, tmp_path, m, want)


@pytest.mark.parametrize(("opset", "r"), [(10, 40), (16, 40), (16, 0)])
def test_roi_align(kiln, device, tmp_path, opset, r):
    m = Model(opset, r=r)
    x, images = m.input(2, 9, 12, 15), m.input("r", low=0, high=2, dtype=np.int64)
    corners = np.sort(m.random.uniform(-6, 34, (r, 2, 2)).astype(np.float32), 1).reshape(r, 4)
    corners[::3, 2:] = corners[::3, :2] + 0.3  # Less than a pixel.
    boxes = m.given(corners, ["r", 4])
    old = [{}] if opset < 16 else [{}, {"coordinate_transformation_mode": "output_half_pixel"}]
    for mode, samples, cells, more in product(["avg", "max"], [0, 2], [1, 3], old):
        settings = {"sampling_ratio": samples, "output_height": cells, "output_width": 2, "spatial_scale": 0.5}
        m.RoiAlign(x, boxes, images, mode=mode, **settings, **more)
    assert_agrees(kiln, device, tmp_path, m, atol=3e-5)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_bits_coordinates_and_counts_stay_exact(kiln, device, tmp_path, precision):
    m = Model(26)
    words = np.array([0x7F800001, 0xFFC12345, 1, 0x80000000, 0x3F800001], np.uint32)  # Two NaNs, and a denormal.
    halves = np.array([0x7C01, 0xFE55, 1, 0x8000], np.uint16)
    want = {}
    for bits, real, whole in (
        (words, TensorProto.FLOAT, TensorProto.UINT32),
        (halves, TensorProto.FLOAT16, TensorProto.UINT16),
    ):
        for source in (m.given(bits), bits):
            floats = m.BitCast(source, to=real)
            want[floats] = want[m.BitCast(floats, to=whole)] = bits
            want[m.Concat(floats, floats, axis=0)] = np.tile(bits, 2)
    want[m.CumSum(m.Abs(m.given(np.ones(3000, np.float32))), np.array(0))] = np.arange(1, 3001, dtype=np.float32)
    # In FP16 these boxes would be one, and their scores too.
    boxes = m.Add(m.given(reals([[0, 0, 1, 1], [1, 1, 2, 2]])), 9000.0, inner=True)
    scores = m.Add(m.given(reals([[0, 1]])), 9000.0, inner=True)
    want[m.NonMaxSuppression(boxes, scores, ints(9), reals(0.5))] = ints([0, 0, 1], [0, 0, 0])
    got = results(kiln, device, tmp_path, m, "--precision", precision)
    assert [name for name in want if got[name].tobytes() != want[name].tobytes()] == []

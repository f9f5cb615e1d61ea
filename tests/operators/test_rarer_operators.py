"""Rarer operators and types, against ONNX Runtime, or against ONNX's reference where that lacks them."""

from itertools import product

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from onnx_models import Model, assert_agrees, ints, reals, run


class ReferenceModel(Model):
    """Skips the test if this release of ONNX is too old for its opset."""

    def __init__(self, opset, **sizes):
        if onnx.defs.onnx_opset_version() < opset:
            pytest.skip(f"needs an ONNX with opset {opset}")
        super().__init__(opset, **sizes)

    def expected(self):
        with np.errstate(all="ignore"):
            return dict(zip(self.outputs, ReferenceEvaluator(self.proto()).run(None, self.feed), strict=True))


@pytest.fixture
def agrees(kiln, device, tmp_path):
    return lambda model, **tolerances: assert_agrees(kiln, device, tmp_path, model, **tolerances)


def test_determinants(agrees):
    m = ReferenceModel(21, n=5, batch=3)
    m.Det(m.input(2, 1, 1)), m.Det(m.input(2, 2, 4, 4)), m.Det(m.input(20, 20)), m.Det(m.input("batch", "n", "n"))
    m.Det(m.given(reals([[0, 1], [1, 0]], [[1, 2], [2, 4]], [[0, 0], [0, 3]], [[1e-20, 1], [1, 1]])))
    agrees(m)


def test_pooling_of_regions(agrees):
    m = Model(21, regions=4, h=9)
    regions = reals([0, 0, 0, 13, 17], [1, 3, 5, 9, 6], [1, -6, -3, 4, 30], [0, 40, 40, 50, 50])
    m.MaxRoiPool(m.input(2, 3, "h", 7), m.given(regions, ["regions", 5]), pooled_shape=[3, 2], spatial_scale=0.5)
    agrees(m)


def test_n_grams_and_filter_banks(agrees):
    m = Model(21, rows=3, length=40)
    tokens = m.input("rows", "length", low=0, high=4, dtype=np.int32)
    grams = {"pool_int64s": [1, 3, 0, 1, 2, 2, 1, 2, 3], "ngram_counts": [0, 2, 6], "ngram_indexes": [4, 0, 1, 3, 2]}
    for mode, shortest, skips in [("TF", 1, 0), ("IDF", 3, 0), ("TFIDF", 1, 2), ("TF", 2, 99)]:
        lengths = {"min_gram_length": shortest, "max_gram_length": 3, "max_skip_count": skips}
        m.TfIdfVectorizer(tokens, mode=mode, weights=[0.5, 1.5, 2.0, 3.0, 0.25], **lengths, **grams)
    m.MelWeightMatrix(40, 400, 16000, 20.0, 7600.0)
    agrees(m)


def test_old_versions_and_other_types(agrees):
    m = Model(9)
    x, statistics = m.input(4, 3, 5), [m.weight(3, low=0.5) for _ in range(4)]
    m.BatchNormalization(x, *statistics, results=5), m.BatchNormalization(m.input(4), *(s[:1] for s in statistics))
    agrees(m)
    m = ReferenceModel(21)
    for dtype in [np.int32, np.uint64, np.float64]:
        a = m.input(3, 3, low=0, high=99, dtype=dtype)
        m.MatMul(a, a), m.Gemm(a, a, a, transB=1)
    m.Col2Im(m.input(1, 4, 9, low=-(2**61), high=2**61, dtype=np.int64), ints(4, 4), ints(2, 2))
    image = m.input(1, 2, 5, 5, dtype=np.float64)
    m.Conv(image, m.input(4, 2, 3, 3, dtype=np.float64)), m.AveragePool(image, kernel_shape=[2, 2])
    agrees(m)


def test_open_sizes_that_turn_out_to_be_1_or_decide_a_kernel(agrees):
    m = ReferenceModel(23, n=2, heads=3, one=1, f=4, size=8)
    q = m.input("n", "heads", 5, "size")
    m.Attention(q, q, q, m.input("n", "one", 5, 5)), m.Conv(m.input(1, 2, 5, 5), m.input("f", 2, 3, 3))
    agrees(m)


@pytest.mark.parametrize("length", [1, 11])
def test_operators_with_a_state(agrees, length):
    m = ReferenceModel(29, n=2, t=length)
    x = m.input("n", 3, "t")
    m.CausalConvWithState(x, m.weight(3, 1, 4), m.weight(3), m.input("n", 3, 6), dilation=2, results=2)
    q, k, v = (m.input("n", "t", width, low=-0.5, high=0.5) for width in (16, 8, 6))
    decay, rate = m.input("n", "t", 8, high=0), m.input("n", "t", 2, low=0, high=1)
    m.LinearAttention(q, k, v, m.input("n", 2, 4, 3), decay, rate, q_num_heads=4, kv_num_heads=2, results=3)
    m.LinearAttention(k, k, v, q_num_heads=2, kv_num_heads=2, v_num_heads=6, update_rule="linear", results=2)
    for rows in ["t", 1]:
        choices = m.input(rows, 2, low=0, high=3, dtype=np.int32)
        m.GroupedMatMul(m.input(rows, 4), m.weight(3, 5, 4), choices, m.weight(3, 5), transB=1)
    agrees(m)


def test_packing(agrees):
    m = ReferenceModel(29)
    codings = [{"bits": 1}, {"bits": 7}, {"radix": 3, "group_size": 5}, {"radix": 3, "group_size": 39}]
    for coding, word in product(codings, [TensorProto.UINT8, TensorProto.UINT32]):
        codes = m.input(83, 2, low=0, high=coding.get("radix") or 2 ** coding["bits"], dtype=np.uint8)
        m.Unpack(m.Pack(codes, axis=0, output_type=word, **coding), 83, axis=0, **coding)
    agrees(m)


def test_block_formats(agrees, kiln, tmp_path):
    m = ReferenceModel(29)
    sizes = {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "iq4_nl": 18, "mxfp4": 17}
    formats = [(name, 32, size) for name, size in sizes.items()]
    sizes = {"q2_k": 84, "q3_k": 110, "q4_k": 144, "q5_k": 176, "q6_k": 210, "q8_k": 292, "iq4_xs": 136}
    formats += [(name, 256, size) for name, size in sizes.items()]
    formats += [("tq1_0", 256, 54), ("tq2_0", 256, 66), ("nvfp4", 64, 36), ("q1_0", 128, 18), ("q2_0", 64, 18)]
    for name, elements, size in formats:
        blocks = m.input(12 * size, low=0, high=256, dtype=np.uint8)
        m.DequantizePacked(blocks, format=f"gguf:{name}", shape=[6, 2 * elements])
    agrees(m)
    m.DequantizePacked(m.input(66, dtype=np.uint8, low=0), format="gguf:iq2_xxs", shape=ints(256))
    assert '"gguf:iq2_xxs" is not supported' in run(kiln, tmp_path, m.proto(), m.feed, status=2)[0].stderr


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_grid_sample_interpolates_integers_as_floats(kiln, device, tmp_path, dtype):
    m = Model(20)
    image = m.given(np.array([[[[10, 21], [30, 45]]]], dtype))
    grid = m.given(np.float32([[[[-1, -1], [0, -1], [0, 0], [1, 0.5], [2, 1]]]]))
    y = m.GridSample(image, grid, align_corners=1)
    flat, anywhere = m.given(np.full((1, 1, 3, 3), 255, dtype)), m.input(1, 9, 9, 2)
    still_flat = [m.GridSample(flat, anywhere, mode=mode, padding_mode="border") for mode in ("linear", "cubic")]
    _, got = run(kiln, tmp_path, m.proto(), m.feed, "--device", device)
    assert got[y].dtype == dtype
    assert got[y].ravel().tolist() == [10, 15, 26, 39, 22]  # 10, 15.5, 26.5, 39 and 22.5
    assert all((got[name] == 255).all() for name in still_flat)

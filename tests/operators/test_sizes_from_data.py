"""Sizes, axes and broadcasts that only a run can tell, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx_models import Model, assert_agrees, ints, reals, refusal

LEAST, GREATEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


def test_reshape(kiln, device, tmp_path):
    m = Model()
    x, empty = m.input(2, 3, 4), m.input(3, 0, 2)
    for shape in [(4, 6), (0, -1), (-1, 0, 2), (24,)]:
        m.Reshape(x, m.given(ints(*shape)))
    m.Reshape(x, m.Concat(ints(-1), m.given(ints(0)), ints(2), axis=0))
    m.Reshape(empty, m.given(ints(0, 0, 5)))
    m.Reshape(empty, m.given(ints(0, 7)), allowzero=1)
    assert_agrees(kiln, device, tmp_path, m)


@pytest.mark.parametrize("count", [0, 3])
def test_reshape_to_a_measured_size(kiln, device, tmp_path, count):
    m = Model()
    size = m.given(ints(count))
    x = m.ConstantOfShape(m.Concat(ints(2), size, axis=0), value=numpy_helper.from_array(reals(1.5)))
    m.Reshape(x, m.Concat(size, ints(-1), axis=0))  # A count of 0 copies the 2.
    m.Reshape(x, m.Mul(size, ints(2)), allowzero=1)
    m.Tile(m.Range(0, m.Squeeze(size), 1), size)
    assert_agrees(kiln, device, tmp_path, m)


def test_slice(kiln, device, tmp_path):
    m = Model(n=7)
    x = m.input("n", 5)
    cases = [(1, 4, 1), (-3, GREATEST, 1), (LEAST, -1, 2), (5, 2, 1), (GREATEST, LEAST, -1), (5, 0, -2), (9, 12, 1)]
    for start, end, step in cases:
        m.Slice(x, m.given(ints(start)), m.given(ints(end)), ints(0), ints(step))
    m.Slice(x, ints(1, 0), m.given(ints(3, -1)))
    m.Slice(x, m.given(np.int32([1, 2])), np.int32([100, 4]))
    assert_agrees(kiln, device, tmp_path, m)


def test_operators_that_grow(kiln, device, tmp_path):
    m = Model()
    x = m.input(3, 1)
    for shape in [(2, 1, 4), (3, 0), (1,)]:
        m.Expand(x, m.given(ints(*shape)))
    for repeats in [(2, 3), (0, 1)]:
        m.Tile(x, m.given(ints(*repeats)))
    m.ConstantOfShape(m.given(ints(2, 0, 3)))
    m.OneHot(ints(0, 2, -1), m.given(np.array(4)), reals(-1, 1))
    for bounds in [(2, 11, 3), (5, -4, -2), (3, 3, 1), (4, 1, 1), (2**40, 2**40 + 3, 1), (0.5, 2.1, 0.25)]:
        m.Range(*[m.given(np.array(bound, np.float32 if isinstance(bound, float) else np.int64)) for bound in bounds])
    m.Range(0, m.given(np.array(-2)), 1)
    assert_agrees(kiln, device, tmp_path, m)


def test_pad_split_and_resize(kiln, device, tmp_path):
    m = Model()
    x = m.input(4, 6)
    for mode in ["constant", "edge", "reflect", "wrap"]:
        m.Pad(x, m.given(ints(1, 2, 2, 0)), mode=mode)
    for mode in ["constant", "edge", "reflect"]:
        m.Pad(x, m.given(ints(1, -2, -1, 2)), mode=mode)
    m.Pad(m.input(0, 2), m.given(ints(1, 0, 1, 1)), 7.0)
    m.Split(x, m.given(ints(1, 0, 5)), axis=1, results=3)
    image = m.input(1, 2, 4, 6)
    for mode in ["nearest", "linear", "cubic"]:
        m.Resize(image, "", "", m.Concat(ints(1, 2), m.given(ints(7, 3)), axis=0), mode=mode)
    m.Resize(image, "", "", m.given(ints(1, 2, 4, 9)), mode="linear")
    assert_agrees(kiln, device, tmp_path, m)


def test_what_decides_ranks_is_asked(kiln, device, tmp_path):
    m = Model(n=1, k=3, length=2)
    x = m.input("n", "k", 4)
    m.Squeeze(x)
    m.ReduceSum(x, m.given(ints(-1)), keepdims=0)
    m.Slice(x, ints(3), ints(0), m.given(ints(2)), m.given(ints(-2)))
    m.Reshape(x, m.given(ints(6, -1), ["length"]))
    m.Resize(x, "", m.given(reals(1, 2, 1.5)))
    assert_agrees(kiln, device, tmp_path, m)


@pytest.mark.parametrize(("a", "b"), [(1, 3), (3, 1), (3, 3), (1, 1)])
def test_an_open_size_of_one_broadcasts(kiln, device, tmp_path, a, b):
    m = Model(a=a, b=b, c=a, d=a, e=a, f=b)
    x, y = m.input("a", 2), m.input("b", 2)
    m.Mul(m.Add(x, y), x)
    m.Where(m.input("a", 1, dtype=bool), y, m.weight(3, 2))
    m.MatMul(m.input("e", 2, 4), m.input("f", 4, 5))
    m.Expand(x, m.Shape(y))
    m.Sub(m.input("c"), m.weight(3))
    m.PRelu(m.input(2, 3), m.input("d"))
    assert_agrees(kiln, device, tmp_path, m)


def test_one_gives_way_to_zero(kiln, device, tmp_path):
    m = Model()
    zero, one = (m.Cast(m.Range(0, m.given(np.array(n)), 1), to=TensorProto.FLOAT) for n in (0, 1))
    m.Add(zero, one)
    m.Add(one, zero)
    assert_agrees(kiln, device, tmp_path, m)


@pytest.mark.parametrize(
    ("fill", "words"),
    [
        (lambda m: m.Reshape(m.input(2, 3), m.given(ints(4, 2))), ["Reshape", "element count"]),
        (lambda m: m.Reshape(m.input(2, 3), m.given(ints(-2, -3))), ["Reshape", "-2"]),
        (lambda m: m.Add(m.input("a"), m.input("b")), ["Add", "agree or be 1"]),
        (lambda m: m.Split(m.input(4), m.given(ints(1, 2)), results=2), ["Split", "add up"]),
        (lambda m: m.Range(1, 5, m.given(np.array(0))), ["Range"]),
    ],
)
def test_bad_sizes_fail_the_run(kiln, tmp_path, fill, words):
    m = Model(a=2, b=3)
    fill(m)
    message = refusal(kiln, tmp_path, m.proto(), m.feed)
    for word in words:
        assert word in message


def test_a_window_that_does_not_fit_the_guessed_sizes(kiln, device, tmp_path):
    m = Model()
    image = m.Reshape(m.input(1, 24), m.given(ints(1, 1, 24)))
    m.Conv(image, m.weight(1, 1, 5), strides=[2])
    m.MaxPool(image, kernel_shape=[9])
    assert_agrees(kiln, device, tmp_path, m)


def open_sizes_that_weights_fix():
    """Only checks tie these sizes to those of the weights, so their formulas stay open."""
    m = Model(n=2, depth=16, channels=8)
    m.MatMul(m.input(2, "depth"), m.weight(16, 8))
    m.MatMul(m.Reshape(m.input(80, 16), m.given(ints(80, 16))), m.weight(16, 32))
    m.MatMul(m.Concat(*[m.input("n", 3, 16)] * 2, axis=0), m.weight(4, 16, 8))
    image = m.input(1, "channels", 6, 6)
    m.Conv(image, m.weight(8, 8, 1, 1))
    m.Conv(image, m.weight(8, 8, 3, 3))
    m.Conv(image, m.weight(8, 1, 3, 3), group=8)
    m.ConvTranspose(image, m.weight(8, 4, 2, 2))
    return m


def test_open_sizes_that_weights_fix(kiln, device, tmp_path):
    assert_agrees(kiln, device, tmp_path, open_sizes_that_weights_fix())


@pytest.mark.large
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_gpu_kernels_compile_for_open_sizes_that_weights_fix(kiln, tmp_path, precision):
    onnx.save(open_sizes_that_weights_fix().proto(), tmp_path / "model.onnx")
    options = ["--device", "cpu", "--arch", "sm_90a", "--effort", 0, "--precision", precision]
    kiln("build", tmp_path / "model.onnx", "-o", tmp_path / "model.plan", *options)
    assert "sm_90a" in kiln("inspect", tmp_path / "model.plan").stdout

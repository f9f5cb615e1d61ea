"""kilnrt.backend, as ONNX's own test runner calls it."""

from pathlib import Path

import kilnrt
import numpy as np
import onnx
import pytest
from kilnrt import backend
from models import assert_same, conv_inputs, expected, normal, save_model
from onnx import helper


def test_prepare_and_run(model, device):
    proto, inputs, name = onnx.load(model), conv_inputs(), device.upper()
    assert backend.supports_device(name)
    assert backend.is_compatible(proto, name)
    prepared = backend.prepare(proto, name, rtol=1e-3, atol=1e-7)
    for got in (prepared.run(inputs), prepared.run(list(inputs.values())), backend.run_model(proto, inputs, name)):
        assert_same({"z": got[0], "a": got["a"]}, expected(model, inputs))


def test_devices(has_gpu):
    assert backend.supports_device("CUDA") == backend.supports_device("CUDA:0") == has_gpu
    assert not any(map(backend.supports_device, ["CUDA:99", "TPU", "auto", ""]))


def test_run_node():
    x = normal(2, 3)
    (y,) = backend.run_node(helper.make_node("Clip", ["x", "", "most"], ["y"]), [x, np.float32(0.5)])
    np.testing.assert_array_equal(y, np.minimum(x, 0.5), strict=True)
    (y,) = backend.run_node(helper.make_node("Unsqueeze", ["x"], ["y"], axes=[0]), [x], opset_version=11)
    assert y.shape == (1, 2, 3)


def test_an_input_without_a_shape_takes_any():
    prepared = backend.prepare(
        onnx.load(save_model(Path("m"), [helper.make_node("Neg", ["x"], ["y"])], {"x": None}, ["y"]))
    )
    for x in (normal(2), normal(2, 3)):
        np.testing.assert_array_equal(prepared.run(x)[0], -x)


def test_there_is_no_fallback():
    node = helper.make_node("Binarizer", ["x"], ["y"], domain="ai.onnx.ml")
    proto = onnx.load(save_model(Path("m"), [node], {"x": [2]}, ["y"]))
    assert not backend.is_compatible(proto)
    with pytest.raises(kilnrt.InputError, match="Binarizer"):
        backend.prepare(proto)

"""Models that are quantised already run on the kernels for bytes, with any zero points."""

from pathlib import Path

import numpy as np
import pytest
from models import expected, save_model, saved_outputs
from onnx.helper import make_node
from onnxruntime import quantization
from test_int8 import FRESH, SAMPLES, detector, relative_error

RANDOM = np.random.default_rng(0)
ZERO_POINTS = [(np.uint8, 0), (np.uint8, 128), (np.uint8, 37), (np.int8, 0), (np.int8, -128), (np.int8, -5)]
WEIGHTS = [(np.int8, 0), (np.uint8, 128), (np.uint8, "each")]


def whole(dtype, *shape):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def products_of(kiln, model, device):
    kiln("build", model, "-o", "m.plan", "--device", device, "--effort", 0)
    layers = kiln.json("inspect", "m.plan", "--device", device)["tunings"][0]["layers"]
    return [layer["precision"] for layer in layers if layer["op"] in ("Conv", "MatMul")]


def convolved(x, w, groups):
    """With a border of 1, in exact integers."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    pairs = zip(np.split(windows, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("ncyxij,fcij->nfyx", part, filters) for part, filters in pairs], 1)


@pytest.mark.parametrize(("x_type", "x_zero"), ZERO_POINTS)
def test_every_zero_point_gives_the_exact_sums(kiln, device, x_type, x_zero):
    inputs = {"image": whole(x_type, 2, 32, 6, 5), "rows": whole(x_type, 2, 7, 48)}
    constants = {"zero": x_type(x_zero), "half": np.float32(0.5), "scales": np.float32(2) ** (np.arange(16) % 3)}
    constants["scales"] = constants["scales"].astype(np.float32)
    nodes = [make_node("DequantizeLinear", [name, "half", "zero"], [f"{name}_real"]) for name in inputs]
    image, rows = (value.astype(np.int64) - x_zero for value in inputs.values())
    want = {}
    for i, (w_type, w_zero) in enumerate(WEIGHTS):
        groups = 1 + i // 2
        zeros = whole(w_type, 16) if w_zero == "each" else np.full(16, w_zero, w_type)
        filters, matrix = whole(w_type, 16, 32 // groups, 3, 3), whole(w_type, 16, 48)
        constants |= {f"z{i}": zeros, f"f{i}": filters, f"m{i}": matrix, f"t{i}": matrix.T.copy()}
        window = {"pads": [1] * 4, "group": groups}
        nodes += [
            make_node("ConvInteger", ["image", f"f{i}", "zero", f"z{i}"], [f"conv{i}"], **window),
            make_node("MatMulInteger", ["rows", f"t{i}", "zero", f"z{i}"], [f"matmul{i}"]),
            *(make_node("DequantizeLinear", [f"{w}{i}", "scales", f"z{i}"], [f"{w}{i}_real"], axis=0) for w in "fm"),
            make_node("Conv", ["image_real", f"f{i}_real"], [f"real_conv{i}"], **window),
            make_node("Transpose", [f"m{i}_real"], [f"t{i}_real"]),
            make_node("MatMul", ["rows_real", f"t{i}_real"], [f"real_matmul{i}"]),
        ]
        want[f"conv{i}"] = convolved(image, filters.astype(np.int64) - zeros.reshape(16, 1, 1, 1), groups)
        want[f"matmul{i}"] = rows @ (matrix.T.astype(np.int64) - zeros)
        want[f"real_conv{i}"] = want[f"conv{i}"] * constants["scales"].reshape(16, 1, 1) / 2
        want[f"real_matmul{i}"] = want[f"matmul{i}"] * constants["scales"] / 2
    types = {name: (x_type, list(value.shape)) for name, value in inputs.items()}
    model = save_model(Path("m.onnx"), nodes, types, list(want), {k: np.asarray(v) for k, v in constants.items()})
    assert set(products_of(kiln, model, device)) == {"int8"}
    got = saved_outputs(kiln, "m.plan", "--device", device, inputs=inputs)
    for name, sums in want.items():
        np.testing.assert_array_equal(got[name], sums, name)


def test_a_scale_that_changes_within_a_sum_stays_in_floats(kiln):
    x, w, scales = whole(np.uint8, 4, 32), whole(np.int8, 32, 32), RANDOM.random(32, np.float32)
    nodes = [
        make_node("DequantizeLinear", ["x", "one"], ["left"]),
        make_node("DequantizeLinear", ["w", "scales"], ["right"], axis=0),
        make_node("MatMul", ["left", "right"], ["y"]),
    ]
    constants = {"w": w, "scales": scales, "one": np.array(1, np.float32)}
    assert products_of(
        kiln, save_model(Path("m.onnx"), nodes, {"x": (np.uint8, [4, 32])}, ["y"], constants), "cpu"
    ) == ["fp32"]
    np.testing.assert_allclose(
        saved_outputs(kiln, "m.plan", inputs={"x": x})["y"], x @ (w * scales[:, None]), atol=0.05
    )


class Reader:
    def __init__(self):
        self.batches = iter(np.split(SAMPLES["x"][:6], 3))

    def get_next(self):
        return next(({"x": batch} for batch in self.batches), None)


@pytest.mark.parametrize("activations", ["QUInt8", "QInt8"])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_model_from_onnx_runtime(kiln, device, form, activations):
    quantization.quantize_static(
        detector(),
        "q.onnx",
        Reader(),
        quantization.QuantFormat[form],
        op_types_to_quantize=["Conv"] if form == "QOperator" else None,  # Its other operators are not ONNX's own.
        per_channel=True,
        reduce_range=True,  # Or its own sums saturate.
        activation_type=quantization.QuantType[activations],
    )
    assert products_of(kiln, "q.onnx", device) == ["int8"] * 10
    want = expected(Path("q.onnx"), FRESH)
    assert relative_error(saved_outputs(kiln, "m.plan", "--device", device, inputs=FRESH), want) < 0.01
    half = saved_outputs(kiln, "q.onnx", "--device", device, "--precision", "int8", "--effort", 1, inputs=FRESH)
    # FP16 between the layers sends some values to the other side of a step, which leaves the result no worse.
    unquantized = expected(Path("m.onnx"), FRESH)
    assert relative_error(half, unquantized) < 1.1 * relative_error(want, unquantized)
    assert kiln.json("diff", "q.onnx", "--device", device, "--effort", 0, "--inputs", "in.npz")["ok"]


@pytest.mark.large
def test_a_model_from_pytorch(kiln, device):
    import torch

    class Simulated(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.linear = torch.nn.Conv2d(3, 32, 3, padding=1), torch.nn.Linear(32, 20)

        def forward(self, x):
            def rounded(weight):
                scales, zeros = torch.full([len(weight)], 0.002), torch.zeros(len(weight), dtype=torch.int32)
                return torch.fake_quantize_per_channel_affine(weight, scales, zeros, 0, -128, 127)

            x = torch.fake_quantize_per_tensor_affine(x, 0.03, 120, 0, 255)
            x = torch.nn.functional.conv2d(x, rounded(self.conv.weight), self.conv.bias, padding=1).relu().mean((2, 3))
            x = torch.fake_quantize_per_tensor_affine(x, 0.004, 0, 0, 255)
            return torch.nn.functional.linear(x, rounded(self.linear.weight), self.linear.bias)

    torch.manual_seed(0)
    module, x = Simulated().requires_grad_(False), torch.tensor(FRESH["x"])
    torch.onnx.export(module, (x,), "m.onnx", input_names=["x"], output_names=["y"], opset_version=17, dynamo=False)
    assert products_of(kiln, "m.onnx", device) == ["int8"] * 2
    assert (
        relative_error(saved_outputs(kiln, "m.plan", "--device", device, inputs=FRESH), {"y": module(x).numpy()}) < 2e-3
    )


def test_a_sum_that_could_leave_32_bits_stays_in_floats(kiln):
    terms = 70_000
    nodes = [make_node("DequantizeLinear", [name, "scale"], [f"{name}_real"]) for name in "xw"]
    nodes.append(make_node("MatMul", ["x_real", "w_real"], ["y"]))
    constants = {"scale": np.asarray(np.float32(0.5)), "w": np.full((terms, 16), 127, np.int8)}
    model = save_model(Path("m.onnx"), nodes, {"x": (np.uint8, [1, terms])}, ["y"], constants)
    got = saved_outputs(kiln, model, "--device", "cpu", inputs={"x": np.full((1, terms), 255, np.uint8)})["y"]
    np.testing.assert_allclose(got, terms * 255 * 127 / 4, 1e-3)

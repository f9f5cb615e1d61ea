"""ONNX's own node tests, unchanged, through `kilnrt.backend`. They come in shares, for `pytest -n` to spread."""

import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx_models import difference

pytestmark = pytest.mark.large

SHARES = 16

LEFT_OUT = r"image_decoder|bernoulli|training_dropout(_default)?(_mask)?$"
"""ImageDecoder's cases, and those that expect NumPy's random numbers."""

OVERHANG = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
"""It divides by taps beyond the padding. ONNX Runtime, like PyTorch, does not, and so is the judge."""

ROUNDED = ["test_dft_inverse", "test_dft_inverse_opset19"]
"""They expect NumPy's rounding error of 2e-7 where the answer is 0, so the judge is NumPy in double precision."""

ERRATA = [
    "test_attention_4d_with_qk_matmul_softcap",
    "test_attention_3d_with_past_and_present_qk_matmul_softcap",
    "test_maxunpool_export_with_output_shape",
    *(f"test_qlinearmatmul_{rank}D_int8_float{bits}" for rank in (2, 3) for bits in (16, 32)),
    *(f"test_resize_downsample_scales_{mode}_align_corners" for mode in ("linear", "cubic")),
]
"""Wrong in onnx 1.21, and put right by 1.24. Before that, ONNX Runtime is the judge."""

IS_OLD = tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 24)
DISAGREEMENTS = [OVERHANG, *ROUNDED, *(ERRATA if IS_OLD else [])]


def plain(value):
    """As an array, if it is a tensor of booleans or of numbers that take whole bytes."""
    if isinstance(value, onnx.TensorProto):
        value = numpy_helper.to_array(value)
    is_array = isinstance(value, np.ndarray | np.generic)
    if is_array and re.fullmatch(r"bool|(u?int|b?float)(8|16|32|64)", value.dtype.name):
        return np.asarray(value)
    return None


def in_default_domain(model):
    return all(node.domain in ("", "ai.onnx") for node in model.graph.node)


@pytest.fixture(scope="session")
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        every = collect_testcases(None)
    chosen = []
    for case in sorted(every, key=lambda case: case.name):
        inputs, outputs = ([plain(value) for value in values] for values in case.data_sets[0])
        is_plain = all(array is not None for array in inputs + outputs)
        if is_plain and in_default_domain(case.model) and not re.search(LEFT_OUT, case.name):
            chosen.append((case, inputs, outputs))
    return chosen


def corrected(case, inputs):
    """The right outputs of a case whose own are at fault."""
    if case.name in ROUNDED:
        signal = np.fft.ifft(inputs[0].astype(float) @ [1, 1j], axis=1)
        return [np.stack([signal.real, signal.imag], -1).astype(np.float32)]
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    model.ir_version = min(model.ir_version, 11)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, {each.name: array for each, array in zip(model.graph.input, inputs, strict=True)})


def fault_of(case, inputs, outputs, device):
    """What went wrong, or None."""
    import kilnrt.backend

    try:
        results = kilnrt.backend.prepare(case.model, device.upper()).run(inputs)
    except kilnrt.Error as error:
        return str(error)
    for declared, got, want in zip(case.model.graph.output, results, outputs, strict=True):
        # ONNX's own runner allows BF16 this much.
        rtol = max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol
        if fault := difference(np.asarray(got), want, rtol, case.atol):
            return f"{declared.name} {fault}"
    return None


@pytest.mark.parametrize("share", range(SHARES))
def test_node_cases_pass(cases, device, share):
    faults = []
    for case, inputs, outputs in cases[share::SHARES]:
        expected = corrected(case, inputs) if case.name in DISAGREEMENTS else outputs
        if fault := fault_of(case, inputs, expected, device):
            faults.append(f"{case.name}: {fault}")
    assert not faults, "\n".join(faults)


def test_the_exceptions_are_few_and_documented(cases):
    excepted = [case.name for case, _, _ in cases if case.name in DISAGREEMENTS]
    print(f"{len(cases) - len(excepted)} of {len(cases)} cases of onnx {onnx.__version__} must pass as they are")
    assert len(cases) > 1300
    assert len(excepted) <= len(cases) / 100
    docs = (Path(__file__).parents[2] / "docs/operators.md").read_text()
    assert [name for name in DISAGREEMENTS + ERRATA if f"`{name}`" not in docs] == []

"""ONNX's own node tests. Kiln may refuse what the docs leave out, and must get all the rest right."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_models import difference, run

ADMITTED_REFUSALS = r"operators? (is|are) not supported|only tensors are supported|in training mode"

DISAGREEMENTS = {
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts the taps of a window that overhangs the padding, unlike ONNX Runtime"
    ),
    r"dft_inverse(_opset19)?$": "it expects its own rounding error of 2e-7 where the answer is 0",
    r"small_(log_probability|loss)_float(32|64)": "Kiln gives 0 where the logarithm is below the epsilon of the type",
}


def plain(value):
    """As an array, if it is a tensor of one of Kiln's types."""
    if isinstance(value, onnx.TensorProto):
        value = numpy_helper.to_array(value)
    if isinstance(value, np.ndarray | np.generic) and re.fullmatch(
        r"bool|(u?int|b?float)(8|16|32|64)", value.dtype.name
    ):
        return np.asarray(value)
    return None


def fault_of(kiln, device, folder, case, inputs, outputs):
    """None if the results are right, "refused" if that is admitted, or else what went wrong."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    feed = {declared.name: array for declared, array in zip(model.graph.input, inputs, strict=True)}
    while True:
        done, got = run(kiln, folder, model, feed, "--device", device, status=None)
        # The cases pass shapes and axes as inputs, where exporters write constants.
        needed = re.search(r"depends on the values in (.*);", done.stderr)
        if got is not None or not needed:
            break
        for name in re.findall(r'"(.*?)"', needed[1]):
            model.graph.initializer.append(numpy_helper.from_array(feed.pop(name), name))
    if got is None:
        return "refused" if done.returncode == 2 and re.search(ADMITTED_REFUSALS, done.stderr) else done.stderr
    for declared, want in zip(model.graph.output, outputs, strict=True):
        rtol = case.rtol
        if want.dtype.name == "bfloat16":
            # NumPy has no BF16, so it is saved as FP32. The tolerance is that of ONNX's own runner.
            want, rtol = want.astype(np.float32), max(rtol, 2**-6)
        if fault := difference(got[declared.name], want, rtol, case.atol):
            return f"{declared.name} {fault}"
    return None


@pytest.mark.large
def test_no_node_case_gives_a_wrong_answer(kiln, device, tmp_path):
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    faults = {}
    for case in cases:
        inputs, outputs = ([plain(value) for value in values] for values in case.data_sets[0])
        if all(array is not None for array in inputs + outputs) and not re.search("|".join(DISAGREEMENTS), case.name):
            faults[case.name] = fault_of(kiln, device, tmp_path, case, inputs, outputs)
    verdicts = list(faults.values())
    print(f"{verdicts.count(None)} of {len(verdicts)} right, {verdicts.count('refused')} refused")
    wrong = [f"{name}: {fault}" for name, fault in faults.items() if fault not in (None, "refused")]
    assert not wrong, "\n".join(wrong)
    assert verdicts.count(None) > 0.8 * len(verdicts)

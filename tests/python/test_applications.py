"""Whole models, as both of PyTorch's exporters write them. A CPU gets pretrained weights, and a GPU seeded ones."""

import numpy as np
import pytest
from models import MODELS, saved_outputs

pytestmark = pytest.mark.large

TRANSFORMERS = ("vit", "detr", "distilgpt2", "whisper_encoder")
CASE_NAMES = [
    *("faster_rcnn", "mask_rcnn"),
    *(f"{name}-{exporter}" for name in TRANSFORMERS for exporter in ("torchscript", "dynamo")),
    "minilm",
]


@pytest.mark.parametrize("case", CASE_NAMES)
def test_it_matches_pytorch(kiln, device, case):
    from applications import CASES, MOST_ERROR, error_of, exported

    assert list(CASES) == CASE_NAMES
    folder = exported(case, MODELS, seeded=device == "cuda")
    want = dict(np.load(folder / "expected.npz"))
    assert all(y.size > 0 for y in want.values())
    got = saved_outputs(kiln, folder / "model.onnx", "--device", device, inputs=dict(np.load(folder / "inputs.npz")))
    print(f"error {error_of(got, want):.1e}")
    assert error_of(got, want) <= MOST_ERROR


@pytest.mark.parametrize("case", ["minilm", "distilgpt2-torchscript", "distilgpt2-dynamo"])
def test_one_plan_is_right_at_every_length(kiln, device, case):
    import onnxruntime
    from applications import MOST_ERROR, error_of, exported, tokens

    model = exported(case, MODELS, seeded=device == "cuda") / "model.onnx"
    session = onnxruntime.InferenceSession(model)
    names, others = [y.name for y in session.get_outputs()], [x.name for x in session.get_inputs()[2:]]
    kiln("build", model, "-o", "m.plan", "--device", device)
    for batch, length in [(1, 1), (1, 7), (3, 33), (2, 128), (1, 512)]:
        inputs = {name: x.numpy() for name, x in tokens(batch, length, *others).items()}
        got = saved_outputs(kiln, "m.plan", "--device", device, inputs=inputs)
        assert error_of(got, dict(zip(names, session.run(None, inputs), strict=True))) <= MOST_ERROR, (batch, length)

"""Full-size models against PyTorch. Exports are kept in $KILN_MODELS."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from models import saved_outputs
from PIL import Image, ImageOps

pytestmark = pytest.mark.large

MODELS = Path(os.environ.get("KILN_MODELS", Path(__file__).parents[2] / "build/models")).absolute()
PRECISION = {"cpu": "fp32", "cuda": "fp16"}
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
ZOO_NAMES = [
    *("resnet50", "residual_stem", "yolov3", "cspdarknet53_mish", "efficientnet_b0"),
    *("deeplabv3", "coatnet0", "vit_b16", "bert_base"),
]


def export_resnet18(folder):
    import skimage.data
    import timm
    import torch

    folder.mkdir(parents=True, exist_ok=True)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval().requires_grad_(False)
    labels = timm.data.ImageNetInfo().label_descriptions()
    (folder / "labels.txt").write_text("\n".join(labels) + "\n")
    cat = Image.fromarray(skimage.data.chelsea())
    cat.save(folder / "cat.png")
    pixels = np.asarray(ImageOps.fit(cat, (224, 224), Image.Resampling.BILINEAR))
    x = torch.tensor((pixels / 255 - MEAN) / STD).float().permute(2, 0, 1)[None]
    names = {"input_names": ["input"], "output_names": ["scores"], "dynamic_axes": {"input": {0: "batch"}}}
    torch.onnx.export(model, (x,), str(folder / "resnet18.onnx"), opset_version=17, dynamo=False, **names)
    best = model(x)[0].softmax(0).topk(5)
    top = {labels[index]: share for index, share in zip(best.indices.tolist(), best.values.tolist(), strict=True)}
    (folder / "pytorch.json").write_text(json.dumps(top, indent=2))


def test_pretrained_resnet18_names_the_cat_as_pytorch_does(kiln, device):
    folder = MODELS / "resnet18"
    if not (folder / "pytorch.json").exists():
        export_resnet18(folder)
    want = json.loads((folder / "pytorch.json").read_text())
    image = ["--resize", "crop", "--mean", ",".join(map(str, MEAN)), "--std", ",".join(map(str, STD))]
    kiln(
        "build", folder / "resnet18.onnx", "-o", "m.plan", "--device", device, "--precision", PRECISION[device], *image
    )
    report = kiln.json("run", "m.plan", "--input", folder / "cat.png", "--labels", folder / "labels.txt")
    got = {entry["label"]: entry["probability"] for entry in report["outputs"][0]["top"][0]}
    assert report["device"].startswith(device)
    assert "cat" in next(iter(got))
    assert list(got) == list(want)
    assert got == pytest.approx(want, abs=1e-3 if device == "cpu" else 5e-3)


def pytorch_fp16_error(name, inputs, want):
    import torch
    from compare import relative_error
    from zoo import ZOO

    with torch.no_grad():
        outputs = ZOO[name].model().cuda().half()(*((x.half() if x.is_floating_point() else x).cuda() for x in inputs))
    return relative_error([y.cpu().numpy() for y in (outputs if isinstance(outputs, tuple) else (outputs,))], want)


@pytest.mark.parametrize("name", ZOO_NAMES)
def test_one_plan_is_right_at_every_batch(kiln, device, name):
    from compare import reference, relative_error
    from zoo import ZOO

    assert list(ZOO) == ZOO_NAMES
    source = MODELS / f"{name}.onnx"
    if not source.exists():
        MODELS.mkdir(parents=True, exist_ok=True)
        ZOO[name].export(source)
    kiln("build", source, "-o", "m.plan", "--device", device, "--precision", PRECISION[device])
    model = ZOO[name].model()
    for batch in (1, 3, 8):
        inputs = ZOO[name].inputs(batch)
        want = reference(model, inputs)
        got = saved_outputs(kiln, "m.plan", "--device", device, inputs={k: v.numpy() for k, v in inputs.items()})
        # The benchmark's bounds.
        allowed = 2e-4 if device == "cpu" else 2 * pytorch_fp16_error(name, inputs.values(), want)
        assert relative_error(list(got.values()), want) <= allowed, f"at batch {batch}"
    Path("m.plan").unlink()

"""Full-size models against PyTorch. Exports are kept in $KILN_MODELS."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from models import MODELS, saved_outputs, zoo_model
from PIL import Image, ImageOps

pytestmark = pytest.mark.large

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
    kiln("build", zoo_model(name), "-o", "m.plan", "--device", device, "--precision", PRECISION[device])
    model = ZOO[name].model()
    for batch in (1, 3, 8):
        inputs = ZOO[name].inputs(batch)
        want = reference(model, inputs)
        got = saved_outputs(kiln, "m.plan", "--device", device, inputs={k: v.numpy() for k, v in inputs.items()})
        # The benchmark's bounds.
        allowed = 2e-4 if device == "cpu" else 2 * pytorch_fp16_error(name, inputs.values(), want)
        assert relative_error(list(got.values()), want) <= allowed, f"at batch {batch}"
    Path("m.plan").unlink()


def seeded_inputs(name, batch, seed=0):
    random = np.random.default_rng(seed)
    if name != "bert_base":
        return {"input": random.standard_normal((batch, 3, 224, 224), dtype=np.float32)}
    mask = np.arange(128) < random.integers(64, 128, (batch, 1))
    return {"input_ids": random.integers(1000, 30000, (batch, 128)), "attention_mask": mask.astype(np.int64)}


def fixed_fp16(inputs):
    shapes = [f"--shape={key}={'x'.join(map(str, value.shape))}" for key, value in inputs.items()]
    return ["--precision", "fp16", "--kernels", "generated", *shapes]


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("name", ["resnet50", "efficientnet_b0", "bert_base"])
def test_ten_thousand_runs_from_four_gpu_contexts_give_the_same_bits(kiln, name):
    import kilnrt

    feeds = [seeded_inputs(name, 2, seed) for seed in range(3)]
    kiln("build", zoo_model(name), "-o", "m.plan", "--device", "cuda", *fixed_fp16(feeds[0]))
    engine = kilnrt.load("m.plan")

    def bits(context, turn):
        for key, value in feeds[turn % 3].items():
            context.set_input(key, value)
        context.run()
        return context.output(0).tobytes()

    wanted = [bits(kilnrt.Context(engine), turn) for turn in range(3)]
    assert len(set(wanted)) == 3

    def equal_runs(first):
        context = kilnrt.Context(engine)
        return sum(bits(context, turn) == wanted[turn % 3] for turn in range(first, first + 2500))

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(equal_runs, range(4))) == 10_000


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("built_on", ["cuda", "cpu"])
def test_a_plan_of_generated_kernels_needs_only_the_gpus_driver(kiln, built_on):
    import torch
    from compare import reference, relative_error
    from zoo import ZOO

    inputs = seeded_inputs("resnet50", 2)
    flags = ["--device", built_on, *fixed_fp16(inputs)]
    if built_on == "cpu":
        flags += ["--effort", 0, "--arch", "sm_{}{}".format(*torch.cuda.get_device_capability()).replace("90", "90a")]
    no_gpu = {"CUDA_VISIBLE_DEVICES": ""} if built_on == "cpu" else {}
    kiln("build", zoo_model("resnet50"), "-o", "m.plan", *flags, env=kiln.env | no_gpu)

    np.savez("in.npz", **inputs)
    bare = kiln.env | {"KILN_CUDA_PATH": "", "KILN_CUDA_PATH_ONLY": "1", "LD_DEBUG": "files"}
    opened = kiln("run", "m.plan", "--device", "cuda", "--inputs", "in.npz", "--save", "out.npz", env=bare).stderr
    assert "libcuda.so" in opened
    assert not re.search("libnvrtc|libcudnn|libcublas", opened)
    tensors = {key: torch.from_numpy(value) for key, value in inputs.items()}
    want = reference(ZOO["resnet50"].model(), tensors)
    allowed = 2 * pytorch_fp16_error("resnet50", tensors.values(), want)
    assert relative_error(list(np.load("out.npz").values()), want) <= allowed

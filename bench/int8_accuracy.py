"""What INT8 costs trained networks in accuracy.

    python int8_accuracy.py --kiln PATH --models DIR [--device cuda] [fashion | resnet50 | detr ...]

It needs Debian's dataset-fashion-mnist, and downloads two pretrained models. The photographs are those that
scikit-image and scikit-learn ship, and none that is judged on is calibrated on.
"""

from __future__ import annotations

import argparse
import gzip
import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from command import output_of
from PIL import Image

FASHION = Path("/usr/share/datasets/fashion-mnist")
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CALIBRATED_ON = ("china", "rocket", "motorcycle_left", "immunohistochemistry", "camera", "brick", "coins")
JUDGED_ON = ("chelsea", "astronaut", "coffee", "flower")
CONFIDENT = 0.9


@dataclass(frozen=True)
class Bench:
    kiln: Path
    models: Path
    device: str
    scratch: Path

    def command(self, *words: object) -> str:
        return output_of(self.kiln, *words)

    def build(self, model: Path, name: str, shape: Sequence[int], *words: object) -> Path:
        plan = self.scratch / "m.plan"
        size = f"{name}={'x'.join(map(str, shape))}"
        self.command("build", model, "-o", plan, "--device", self.device, "--shape", size, *words)
        return plan

    def outputs(self, plan: Path, name: str, batches: np.ndarray) -> list[np.ndarray]:
        import kilnrt

        engine = kilnrt.load(plan, device=self.device)
        results = [engine.run({name: batch}) for batch in batches]
        return [np.concatenate([each[port.name] for each in results]) for port in engine.outputs]

    def in_both(self, model: Path, name: str, samples: np.ndarray, batches: np.ndarray) -> tuple[Any, Any, float]:
        """The outputs in FP32 and in INT8, and the share of the convolutions' multiply-adds that is in INT8."""
        exact = self.outputs(self.build(model, name, batches.shape[1:], "--effort", 0), name, batches)
        np.savez(self.scratch / "samples.npz", allow_pickle=False, **{name: samples})
        int8 = ("--precision", "int8", "--calibrate", self.scratch / "samples.npz")
        plan = self.build(model, name, batches.shape[1:], *int8)
        products = json.loads(self.command("inspect", plan, "--json"))["int8"]
        work = [(each["multiply_adds"], each["int8"]) for each in products if each["op"] == "Conv"]
        share = sum(count for count, in_bytes in work if in_bytes) / sum(count for count, _ in work)
        return exact, self.outputs(plan, name, batches), share


def fashion_set(part: str) -> tuple[np.ndarray, np.ndarray]:
    def contents(kind: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((FASHION / f"{part}-{kind}-ubyte.gz").read_bytes()), np.uint8, -1, header)

    return contents("images-idx3", 16).reshape(-1, 1, 28, 28) / np.float32(255), contents("labels-idx1", 8)


def export(module: Any, example: np.ndarray, path: Path) -> None:
    import torch

    path.parent.mkdir(parents=True, exist_ok=True)
    names: dict[str, Any] = {"input_names": ["input"], "dynamic_axes": {"input": {0: "batch"}}}
    torch.onnx.export(module.eval(), (torch.tensor(example),), str(path), opset_version=17, dynamo=False, **names)


def train_fashion(path: Path) -> None:
    import torch
    from torch import nn

    def unit(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]

    torch.manual_seed(0)
    features = [*unit(1, 32), nn.MaxPool2d(2), *unit(32, 64), nn.MaxPool2d(2), *unit(64, 64)]
    module = nn.Sequential(*features, nn.Flatten(), nn.Linear(64 * 49, 128), nn.ReLU(), nn.Linear(128, 10))
    images, labels = map(torch.tensor, fashion_set("train"))
    batches = torch.randperm(len(images)).split(100)
    optimizer = torch.optim.Adam(module.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=len(batches))
    for batch in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(images[batch]), labels[batch].long()).backward()
        optimizer.step()
        schedule.step()
    export(module, images[:2].numpy(), path)


def fashion(bench: Bench) -> dict[str, float]:
    """The accuracy on the test set, in percent."""
    model = bench.models / "fashion.onnx"
    if not model.exists():
        train_fashion(model)
    images, labels = fashion_set("t10k")
    exact, int8, share = bench.in_both(
        model, "input", fashion_set("train")[0][:1000], images.reshape(-1, 500, 1, 28, 28)
    )
    accuracy = [100 * float(np.mean(outputs[0].argmax(1) == labels)) for outputs in (exact, int8)]
    return {"fp32": accuracy[0], "int8": accuracy[1], "share": share}


def photograph(name: str) -> Image.Image:
    import skimage.data
    import sklearn.datasets

    if name in ("china", "flower"):
        return Image.fromarray(sklearn.datasets.load_sample_image(f"{name}.jpg"))
    pixels = skimage.data.stereo_motorcycle()[0] if name == "motorcycle_left" else getattr(skimage.data, name)()
    return Image.fromarray(pixels).convert("RGB")


def crops(names: Sequence[str], count: int, height: int, width: int, least: float) -> np.ndarray:
    """Normalised. Each is at least the share `least` of its photograph's side, and may be mirrored."""
    random, photographs = np.random.default_rng(0), [photograph(name) for name in names]

    def each() -> Iterator[np.ndarray]:
        for number in range(count):
            whole = photographs[number % len(names)]
            scale = random.uniform(least, 1) * min(whole.width / width, whole.height / height)
            left, top = random.uniform(0, whole.width - scale * width), random.uniform(0, whole.height - scale * height)
            box = (left, top, left + scale * width, top + scale * height)
            pixels = np.asarray(whole.resize((width, height), Image.Resampling.BICUBIC, box))[
                :, :: random.choice([1, -1])
            ]
            yield ((pixels / 255 - MEAN) / STD).astype(np.float32).transpose(2, 0, 1)

    return np.ascontiguousarray(np.stack(list(each())))


def resnet50(bench: Bench) -> dict[str, float]:
    """How often the first class is FP32's, in percent. The peer has the better of two widths of weights."""
    from onnxruntime import InferenceSession
    from onnxruntime_int8 import quantized_by_onnxruntime

    model = bench.models / "resnet50.a1_in1k.onnx"
    samples, images = crops(CALIBRATED_ON, 105, 224, 224, 0.3), crops(JUDGED_ON, 600, 224, 224, 0.3)[:, None]
    if not model.exists():
        import timm

        export(timm.create_model("resnet50.a1_in1k", pretrained=True), samples[:2], model)
    exact, int8, share = bench.in_both(model, "input", samples, images)

    def agreement(scores: np.ndarray) -> float:
        return 100 * float(np.mean(scores.argmax(1) == exact[0].argmax(1)))

    def of_peer(bits: int) -> float:
        session = InferenceSession(quantized_by_onnxruntime(model, samples, bench.scratch, bits == 7))
        return agreement(np.concatenate([session.run(None, {"input": each})[0] for each in images]))

    peers = {f"with {bits} bits": of_peer(bits) for bits in (7, 8)}
    return {"int8": agreement(int8[0]), "peer": max(peers.values()), "share": share, **peers}


def overlaps(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Intersection over union of every pair. A box is its centre and its size."""
    a, b = boxes[:, None], others[None]
    low = np.maximum(a[..., :2] - a[..., 2:] / 2, b[..., :2] - b[..., 2:] / 2)
    high = np.minimum(a[..., :2] + a[..., 2:] / 2, b[..., :2] + b[..., 2:] / 2)
    common = np.maximum(high - low, 0).prod(-1)
    return np.asarray(common / (a[..., 2:].prod(-1) + b[..., 2:].prod(-1) - common))


def detr(bench: Bench) -> dict[str, float]:
    """For each of FP32's confident boxes, its best overlap with a box of INT8's that is likely of its class."""
    from applications import exported

    model = exported("detr-torchscript", bench.models) / "model.onnx"
    samples, images = crops(CALIBRATED_ON, 28, 480, 640, 0.6), crops(JUDGED_ON, 24, 480, 640, 0.8)[:, None]
    exact, int8, share = bench.in_both(model, "pixel_values", samples, images)

    def chances(logits: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(logits) / np.exp(logits).sum(-1, keepdims=True))[:, :-1]

    best: list[float] = []
    for logits, boxes, our_logits, our_boxes in zip(*exact, *int8, strict=True):
        queries, classes = np.nonzero(chances(logits) > CONFIDENT)
        best += (overlaps(boxes[queries], our_boxes) * (chances(our_logits)[:, classes].T > 0.5)).max(1).tolist()
    return {"boxes": len(best), "least_iou": min(best), "mean_iou": float(np.mean(best)), "share": share}


def main() -> None:
    measures = {"fashion": fashion, "resnet50": resnet50, "detr": detr}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(measures))
    parser.add_argument("--kiln", required=True, type=Path)
    parser.add_argument("--models", required=True, type=Path)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_intermixed_args()
    for case in options.cases:
        with tempfile.TemporaryDirectory() as scratch:
            figures = measures[case](Bench(options.kiln, options.models, options.device, Path(scratch)))
        print(f"{case}:", ", ".join(f"{key} {value:.4g}" for key, value in figures.items()), flush=True)


if __name__ == "__main__":
    main()

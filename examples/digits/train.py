"""Trains the demo's model, a small residual network that reads handwritten digits, and writes this folder's files.

    python train.py        needs torch, onnx, scikit-learn and pillow; takes under a minute

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and C. Kaynak, 1998; UCI
Machine Learning Repository; CC BY 4.0): 1,797 images of 8x8. The last 297 are held out, and seven.png is one of them.
"""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import Tensor, nn

FOLDER = Path(__file__).parent
NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
SIDE = 16
TRAINED = 1500
EPOCHS = 20
BATCH = 50


def conv_norm(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(conv_norm(width, width), nn.ReLU(), conv_norm(width, width))

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + self.body(x))


def network() -> nn.Module:
    stages = [conv_norm(1, 16), nn.ReLU(), Residual(16), conv_norm(16, 32, 2), nn.ReLU(), Residual(32)]
    return nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, len(NAMES)))


def as_input(picture: Image.Image) -> Tensor:
    """What Kiln does with an image by default: stretch it, and scale it to 0..1."""
    return torch.tensor(np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR)))[None] / 255


def train(model: nn.Module, images: Tensor, labels: Tensor) -> None:
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=EPOCHS * len(images) // BATCH)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            shifted = images[batch].roll(torch.randint(-1, 2, (2,)).tolist(), (2, 3))
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(shifted), labels[batch], label_smoothing=0.02).backward()
            optimizer.step()
            schedule.step()
    model.eval().requires_grad_(False)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = load_digits()
    inked = [Image.fromarray((255 - image * 255 / 16).astype(np.uint8)) for image in digits.images]
    pictures = [picture.resize((64, 64), Image.Resampling.BICUBIC) for picture in inked]
    images, labels = torch.stack([as_input(picture) for picture in pictures]), torch.tensor(digits.target)
    model = network()
    train(model, images[:TRAINED], labels[:TRAINED])
    right = (model(images[TRAINED:]).argmax(1) == labels[TRAINED:]).sum()
    print(f"{right} of {len(images) - TRAINED} held-out digits are read right")

    seven = labels.tolist().index(7, TRAINED)
    pictures[seven].save(FOLDER / "seven.png")
    (FOLDER / "labels.txt").write_text("\n".join(NAMES) + "\n")
    probabilities = model(images[seven][None])[0].softmax(0).tolist()
    (FOLDER / "seven.json").write_text(json.dumps(dict(zip(NAMES, probabilities, strict=True)), indent=2) + "\n")
    torch.onnx.export(
        model,
        (images[:2],),
        str(FOLDER / "digits.onnx"),
        input_names=["image"],
        output_names=["scores"],
        dynamic_axes={"image": {0: "batch"}, "scores": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()

"""The benchmark models: real architectures with seeded weights, so nothing is downloaded.

python zoo.py OUT_DIR [MODEL ...]     writes MODEL.onnx with a dynamic batch axis
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn


class ResidualStem(nn.Module):
    """Two thin convolutions on a large frame: bound by memory, not arithmetic."""

    def __init__(self) -> None:
        super().__init__()
        self.first = conv_unit(3, 16, 3, activation=nn.ReLU())
        self.second = conv_unit(16, 16, 3, activation=nn.ReLU())

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x)
        return x + self.second(x)


def conv_unit(
    inputs: int, outputs: int, size: int, stride: int = 1, activation: nn.Module | None = None
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False),
        nn.BatchNorm2d(outputs),
        activation or nn.LeakyReLU(0.1),
    )


class DarknetBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(conv_unit(width, width // 2, 1), conv_unit(width // 2, width, 3))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


class YoloV3(nn.Module):
    """Darknet-53 and its three detection heads, up to the raw box predictions."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = conv_unit(3, 32, 3)
        self.stages = nn.ModuleList(
            nn.Sequential(conv_unit(w // 2, w, 3, 2), *(DarknetBlock(w) for _ in range(depth)))
            for w, depth in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4))
        )
        self.necks = nn.ModuleList(
            nn.Sequential(
                conv_unit(inputs, w, 1),
                *(unit for _ in range(2) for unit in (conv_unit(w, 2 * w, 3), conv_unit(2 * w, w, 1))),
            )
            for inputs, w in ((1024, 512), (768, 256), (384, 128))
        )
        self.heads = nn.ModuleList(
            nn.Sequential(conv_unit(w, 2 * w, 3), nn.Conv2d(2 * w, 255, 1)) for w in (512, 256, 128)
        )
        self.ups = nn.ModuleList(
            nn.Sequential(conv_unit(w, w // 2, 1), nn.Upsample(scale_factor=2)) for w in (512, 256)
        )

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        x, features, outputs = self.stem(x), [], []
        for stage in self.stages:
            x = stage(x)
            features.append(x)
        for level, (neck, head) in enumerate(zip(self.necks, self.heads, strict=True)):
            if level:
                x = torch.cat([self.ups[level - 1](x), features[-1 - level]], 1)
            x = neck(x)
            outputs.append(head(x))
        return tuple(outputs)


class Pick(nn.Module):
    """Keeps one entry of a model's dictionary of outputs."""

    def __init__(self, model: nn.Module, key: str) -> None:
        super().__init__()
        self.model, self.key = model, key

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(*inputs)[self.key]


def from_timm(name: str, **options: object) -> nn.Module:
    import timm

    return timm.create_model(name, **options)


def from_torchvision(name: str, **options: object) -> nn.Module:
    import torchvision

    return torchvision.models.get_model(name, weights=None, **options)


def deeplabv3() -> nn.Module:
    model = from_torchvision("deeplabv3_resnet50", weights_backbone=None)
    # Pooled noise barely varies, so a norm fitted to it would magnify rounding errors a hundredfold.
    model.classifier[0].convs[-1][2].eps = 1.0
    return Pick(model, "out")


def bert_base() -> nn.Module:
    from transformers import BertConfig, BertModel

    return Pick(BertModel(BertConfig(), add_pooling_layer=False), "last_hidden_state")


def images(height: int, width: int) -> Callable[[int], dict[str, Tensor]]:
    return lambda batch: {"input": torch.randn(batch, 3, height, width)}


def tokens(length: int) -> Callable[[int], dict[str, Tensor]]:
    def make(batch: int) -> dict[str, Tensor]:
        used = torch.randint(length // 2, length, (batch, 1))
        return {
            "input_ids": torch.randint(1000, 30000, (batch, length)),
            "attention_mask": (torch.arange(length) < used).long(),
        }

    return make


@dataclass(frozen=True)
class Workload:
    create: Callable[[], nn.Module]
    inputs: Callable[[int], dict[str, Tensor]]
    gpu_batches: tuple[int, ...] = (1,)

    def model(self) -> nn.Module:
        """Seeded weights, with batch-norm statistics fitted so that activations stay near 1."""
        torch.manual_seed(0)
        model = self.create().eval()
        norms = [m for m in model.modules() if isinstance(m, nn.BatchNorm2d)]
        with torch.no_grad():
            # Fresh biases are 0 and fresh norm scales 1, which would hide a kernel that drops them.
            for name, parameter in model.named_parameters():
                if "relative_position_bias" in name:
                    parameter.normal_(0, 3)
                elif parameter.ndim == 1:
                    parameter.add_(0.1 * torch.randn_like(parameter))
            for norm in norms:
                norm.weight.uniform_(0.3, 0.7)
                norm.bias.uniform_(0.0, 0.4)
                norm.momentum = 1.0
                norm.train()
            if norms:
                model(*self.inputs(2).values())
            for norm in norms:
                norm.running_var.clamp_(min=1e-2 * norm.running_var.mean().item())
        return model.eval()

    def export(self, path: Path) -> None:
        model, inputs = self.model(), self.inputs(2)
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            str(path),
            input_names=list(inputs),
            dynamic_axes={name: {0: "batch"} for name in inputs},
            opset_version=17,
            dynamo=False,
        )


ZOO = {
    "resnet50": Workload(lambda: from_torchvision("resnet50"), images(224, 224), (1, 32)),
    "residual_stem": Workload(ResidualStem, images(736, 1280)),
    "yolov3": Workload(YoloV3, images(608, 608), (1, 8)),
    "cspdarknet53_mish": Workload(lambda: from_timm("cspdarknet53", act_layer="mish"), images(448, 448), (8,)),
    "efficientnet_b0": Workload(lambda: from_torchvision("efficientnet_b0"), images(224, 224), (1, 32)),
    "deeplabv3": Workload(deeplabv3, images(520, 520)),
    "coatnet0": Workload(lambda: from_timm("coatnet_0_rw_224"), images(224, 224), (1, 64)),
    "vit_b16": Workload(lambda: from_timm("vit_base_patch16_224"), images(224, 224), (1, 32)),
    "bert_base": Workload(bert_base, tokens(128), (1, 32)),
}


def model_file(name: str, folder: Path) -> Path:
    """Exported if it is not there yet."""
    path = folder / f"{name}.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        ZOO[name].export(path)
    return path


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for model_name in sys.argv[2:] or ZOO:
        ZOO[model_name].export(folder / f"{model_name}.onnx")

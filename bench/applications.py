"""Whole models as people export them, with control flow and sizes that depend on data.

    python applications.py DIR [--seeded] [NAME ...]

Each case becomes a folder of DIR with `model.onnx`, `inputs.npz`, and PyTorch's outputs in `expected.npz`. With
--seeded nothing is downloaded: the same architectures get seeded weights.
"""

from __future__ import annotations

import argparse
import shutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

Feed = dict[str, Tensor]
MOST_ERROR = 2e-4


class Picked(nn.Module):
    """Takes inputs by position and gives the named outputs as a tuple, as the exporters want."""

    def __init__(self, model: nn.Module, inputs: list[str], outputs: tuple[str, ...]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        results = self.model(**dict(zip(self.inputs, values, strict=True)))
        return tuple(results[name] for name in self.outputs)


class Detector(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Any:
        return self.model([images[0]])[0]


def photograph(height: int, width: int) -> Tensor:
    import skimage.data

    pixels = torch.tensor(skimage.data.astronaut()).permute(2, 0, 1)[None] / 255
    return nn.functional.interpolate(pixels, (height, width), mode="bilinear", antialias=True)


def fit_batch_norms(backbone: nn.Module, images: Tensor) -> None:
    """Seeded weights need statistics of their own, and damped residual branches, or the activations explode."""

    def fit(norm: Any, inputs: tuple[Tensor]) -> None:
        norm.running_mean.copy_(inputs[0].mean((0, 2, 3)))
        norm.running_var.copy_(inputs[0].var((0, 2, 3)))

    hooks = []
    for name, module in backbone.named_modules():
        if hasattr(module, "running_var"):
            hooks.append(module.register_forward_pre_hook(fit))
            if name.endswith("bn3"):
                module.weight.fill_(0.2)
    backbone(images)
    for hook in hooks:
        hook.remove()


def from_hub(kind: str, repository: str, seeded: bool, **sizes: Any) -> Any:
    """`sizes` are where the published model differs from its class's default."""
    import transformers

    model_class = getattr(transformers, kind)
    return model_class(model_class.config_class(**sizes)) if seeded else model_class.from_pretrained(repository)


def vit(seeded: bool) -> nn.Module:
    return from_hub("ViTForImageClassification", "google/vit-base-patch16-224", seeded, num_labels=1000)


def detr(seeded: bool) -> nn.Module:
    model = from_hub("DetrForObjectDetection", "facebook/detr-resnet-50", seeded, num_labels=91).eval()
    if seeded:
        fit_batch_norms(next(part for part in model.modules() if hasattr(part, "layer4")), photograph(480, 640))
    return model


def distilgpt2(seeded: bool) -> nn.Module:
    model = from_hub("GPT2LMHeadModel", "distilbert/distilgpt2", seeded, n_layer=6)
    model.config.use_cache = False
    return model


def whisper_encoder(seeded: bool) -> nn.Module:
    heads = {"encoder_attention_heads": 6, "decoder_attention_heads": 6}
    sizes = {"d_model": 384, "encoder_layers": 4, "encoder_ffn_dim": 1536, **heads}
    return from_hub("WhisperModel", "openai/whisper-tiny", seeded, **sizes).encoder


def minilm(seeded: bool) -> nn.Module:
    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
    return from_hub("BertModel", "sentence-transformers/all-MiniLM-L6-v2", seeded, **sizes)


def rcnn(kind: str) -> nn.Module:
    import torchvision

    model = getattr(torchvision.models.detection, kind)(weights=None, weights_backbone=None).eval()
    fit_batch_norms(model.backbone, model.transform.normalize(photograph(480, 640)[0])[None])
    model.roi_heads.box_predictor.cls_score.weight *= 8  # Spreads the scores, so that rounding does not reorder them.
    return Detector(model)


def tokens(batch: int, length: int, *names: str) -> Feed:
    """The last row ends in padding."""
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length - length // 4 :] = 0
    feed = {"input_ids": torch.randint(1000, 30000, (batch, length)), "attention_mask": mask}
    return feed | {name: torch.zeros_like(mask) for name in names}


@dataclass(frozen=True)
class Application:
    make: Callable[[bool], nn.Module]
    inputs: Callable[[], Feed]
    outputs: tuple[str, ...]
    exporters: tuple[str, ...] = ("torchscript", "dynamo")
    open_axes: dict[int, str] = field(default_factory=dict)  # Of every input.
    ready_made: str = ""  # A repository that holds the export.

    @torch.no_grad()
    def export(self, exporter: str, folder: Path, seeded: bool) -> None:
        torch.manual_seed(0)
        feed, model = self.inputs(), self.make(seeded)
        module = (model if isinstance(model, Detector) else Picked(model, list(feed), self.outputs)).eval()
        arguments, path = tuple(feed.values()), folder / "model.onnx"
        results = module(*arguments)
        results = results.values() if isinstance(results, dict) else results
        folder.mkdir(parents=True, exist_ok=True)
        names = {"input_names": list(feed), "output_names": list(self.outputs)}
        if self.ready_made and not seeded:
            import huggingface_hub

            shutil.copyfile(huggingface_hub.hf_hub_download(self.ready_made, "onnx/model.onnx"), path)
        elif exporter == "dynamo":
            shapes = (tuple(self.open_axes for _ in feed),) if self.open_axes else None
            torch.onnx.export(module, arguments, path, dynamic_shapes=shapes, verbose=False, **names)
        else:
            axes = dict.fromkeys(feed, self.open_axes)
            torch.onnx.export(module, arguments, path, dynamo=False, opset_version=17, dynamic_axes=axes, **names)
        np.savez(folder / "inputs.npz", **{name: value.numpy() for name, value in feed.items()})
        np.savez(folder / "expected.npz", **{name: y.numpy() for name, y in zip(self.outputs, results, strict=True)})


TEXT_AXES = {0: "batch", 1: "length"}
DETECTIONS = ("boxes", "labels", "scores")
APPLICATIONS = {
    "faster_rcnn": Application(
        lambda _: rcnn("fasterrcnn_resnet50_fpn"),
        lambda: {"images": photograph(480, 640)},
        DETECTIONS,
        ("torchscript",),
    ),
    "mask_rcnn": Application(
        lambda _: rcnn("maskrcnn_resnet50_fpn"),
        lambda: {"images": photograph(480, 640)},
        (*DETECTIONS, "masks"),
        ("torchscript",),
    ),
    "vit": Application(vit, lambda: {"pixel_values": photograph(224, 224) * 2 - 1}, ("logits",)),
    "detr": Application(detr, lambda: {"pixel_values": photograph(480, 640) * 4 - 2}, ("logits", "pred_boxes")),
    "distilgpt2": Application(distilgpt2, lambda: tokens(2, 64), ("logits",), open_axes=TEXT_AXES),
    "whisper_encoder": Application(
        whisper_encoder, lambda: {"input_features": torch.randn(1, 80, 3000) / 2}, ("last_hidden_state",)
    ),
    "minilm": Application(
        minilm,
        lambda: tokens(2, 128, "token_type_ids"),
        ("last_hidden_state",),
        ("torchscript",),
        TEXT_AXES,
        ready_made="Xenova/all-MiniLM-L6-v2",
    ),
}
CASES = {
    f"{name}-{exporter}" if len(application.exporters) > 1 else name: (application, exporter)
    for name, application in APPLICATIONS.items()
    for exporter in application.exporters
}


def exported(case: str, root: Path, seeded: bool = False) -> Path:
    """The case's folder, which is filled if it is not yet."""
    folder = root / (f"{case}-seeded" if seeded else case)
    if not (folder / "expected.npz").exists():
        application, exporter = CASES[case]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            application.export(exporter, folder, seeded)
    return folder


def error_of(got: dict[str, np.ndarray], want: dict[str, np.ndarray]) -> float:
    """The relative L2 error of the worst output. Detections are matched as sets, by label and box."""
    if {name: y.shape for name, y in got.items()} != {name: y.shape for name, y in want.items()}:
        return float("inf")
    if "boxes" in want:
        distances = np.abs(want["boxes"][:, None] - got["boxes"]).sum(-1)
        order = np.where(want["labels"][:, None] == got["labels"], distances, np.inf).argmin(1)
        if len(set(order)) != len(order):
            return float("inf")
        got = {name: y[order] for name, y in got.items()}
    errors = [np.linalg.norm(got[name] - y.astype(np.float64)) / np.linalg.norm(y) for name, y in want.items()]
    return float(np.max(errors))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeded", action="store_true")
    options = parser.parse_intermixed_args()
    for case in options.cases:
        print(exported(case, options.folder, options.seeded), flush=True)


if __name__ == "__main__":
    main()

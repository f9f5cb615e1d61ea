"""How often `kiln diff` and `kilnrt.diff` name a fault that was planted at a seeded random place, and its cause.

    python planted_faults.py --kiln PATH --models DIR [--trials 60] [--healthy]

With --healthy it looks for false alarms on the whole zoo instead. The package kilnrt must be importable, and
planted_diff must lie beside the command.
"""

from __future__ import annotations

import argparse
import functools
import json
import multiprocessing
import random
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import kilnrt
import numpy as np
import onnx
import onnxruntime
import torch
from command import output_of
from faults import in_onnx, in_pytorch
from zoo import ZOO

SUBJECTS = ("coatnet0", "resnet50", "bert_base")
LEAST_SHARE = 0.95
Verdict = tuple[str, str] | None  # The cause, and the node or module.
MISTAKES: dict[str, Callable[[Any], Any]] = {
    "image_channels": lambda pixels: pixels[..., ::-1].transpose(2, 0, 1) / 255,
    "image_layout": lambda pixels: pixels.reshape(3, *pixels.shape[:2]) / 255,
    "image_flipped": lambda pixels: pixels[::-1].transpose(2, 0, 1) / 255,
    "image_scaling": lambda pixels: pixels.transpose(2, 0, 1),
}


class Trial:
    """Each `plant_` method gives the place to blame, and the verdict."""

    def __init__(self, options: argparse.Namespace, subject: str, seed: int, folder: Path) -> None:
        self.options, self.subject, self.folder, self.random = options, subject, folder, random.Random(seed)
        self.path = Path(options.models) / f"{subject}.onnx"
        torch.manual_seed(seed)
        self.inputs = {name: x.numpy() for name, x in ZOO[subject].inputs(1).items()}

    def diff(self, model: Any, **options: Any) -> Verdict:
        found = kilnrt.diff(
            model, self.inputs, device=self.options.device, effort=self.options.effort, **options
        ).first_bad
        return (found.cause, found.node) if found else None

    def heavy_node(self, model: Any) -> Any:
        return self.random.choice(
            [
                node
                for node in model.graph.node
                if node.op_type in ("Conv", "Gemm") or (node.op_type == "MatMul" and node.input[1].startswith("onnx::"))
            ]
        )

    def plant_in_file(self, cause: str) -> tuple[str, Verdict]:
        model = onnx.load(self.path)
        node = getattr(in_onnx, cause)(in_onnx.Splice(model, self.heavy_node(model).output[0]))
        return node, self.diff(model, precision="fp16" if cause.startswith("fp16") else "fp32")

    def plant_tie(self, _cause: str) -> tuple[str, Verdict]:
        ours, theirs = onnx.load(self.path), onnx.load(self.path)
        tensor = self.heavy_node(ours).output[0]
        node = in_onnx.tie(in_onnx.Splice(ours, tensor))
        in_onnx.tie(in_onnx.Splice(theirs, tensor), last=True)
        return node, self.diff(
            ours, expect=onnxruntime.InferenceSession(theirs.SerializeToString()).run(None, self.inputs)
        )

    def plant_low_precision(self, _cause: str) -> tuple[str, Verdict]:
        def as_tf32(x: Any) -> Any:
            return (x.view(torch.int32) + 0x1000 & -0x2000).view(torch.float32)

        module, autocast = ZOO[self.subject].model(), self.random.random() < 0.5
        for part in module.modules():
            if isinstance(part, torch.nn.Conv2d | torch.nn.Linear) and not autocast:
                part.weight.data = as_tf32(part.weight.data)
                part.register_forward_pre_hook(lambda _, given: as_tf32(given[0]))
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            expected = module(*map(torch.from_numpy, self.inputs.values())).float()
        graph = onnx.load(self.path).graph
        node = next(each.name for each in graph.node if graph.output[0].name in each.output)
        return node, self.diff(self.path, expect=expected)

    def plant_in_kiln(self, cause: str) -> tuple[str, Verdict]:
        model = onnx.load(self.path)
        node = self.heavy_node(model)
        if cause == "wrong_rewrite":  # A residual connection.
            residuals = [
                each
                for each in model.graph.node
                if each.op_type == "Add" and all("Constant" not in name and name.startswith("/") for name in each.input)
            ]
            node = self.random.choice(
                [each for each in residuals if not any(word in each.name for word in ("attn/", "self/"))]
            )
        program = Path(self.options.kiln).with_name("planted_diff")
        lines = output_of(program, self.path, cause.removeprefix("wrong_"), node.name).splitlines()
        # One kernel may run several of the model's nodes, and the report lists them.
        return node.name, (
            lines[0],
            node.name if cause == "wrong_kernel" and node.name in lines[3:] else lines[1],
        ) if lines else None

    def plant_in_image(self, cause: str) -> tuple[str, Verdict]:
        import skimage.data
        from PIL import Image

        picture = Image.fromarray(
            getattr(skimage.data, self.random.choice(["astronaut", "chelsea", "coffee", "rocket"]))()
        )
        picture.save(self.folder / "photo.png")
        pixels = MISTAKES[cause](np.asarray(picture.resize((224, 224), self.random.randrange(4))))
        self.inputs = {"input": self.random.choice([pixels, (pixels - 0.45) / 0.225])[None].astype(np.float32)}
        return "input", self.diff(self.path, image=self.folder / "photo.png")

    def plant_in_module(self, cause: str) -> tuple[str, Verdict]:
        module, names, path = ZOO[self.subject].model(), list(self.inputs), self.folder / "exported.onnx"

        def export(inputs: in_pytorch.Inputs) -> None:
            axes = {name: {0: "batch"} for name in names}
            torch.onnx.export(
                module, inputs, path, input_names=names, dynamic_axes=axes, opset_version=17, dynamo=False
            )

        scene = in_pytorch.Scene(
            module, lambda batch: tuple(ZOO[self.subject].inputs(batch).values()), export, self.random
        )
        name, inputs = getattr(in_pytorch, cause)(scene)
        found = kilnrt.diff(
            module, inputs, onnx=path if path.exists() else None, device=self.options.device, effort=self.options.effort
        ).first_bad
        return name, (found.cause, found.module or "") if found else None


PLANTS = {
    **dict.fromkeys(("fp16_overflow", "fp16_underflow", "ill_conditioned", "training_mode"), Trial.plant_in_file),
    "tie": Trial.plant_tie,
    "expected_low_precision": Trial.plant_low_precision,
    **dict.fromkeys(("wrong_rewrite", "wrong_kernel"), Trial.plant_in_kiln),
    **dict.fromkeys(MISTAKES, Trial.plant_in_image),
    **dict.fromkeys(
        ("left_in_training", "drifted_statistics", "ignores_eval", "frozen_branch", "frozen_size", "weights_differ"),
        Trial.plant_in_module,
    ),
}


@torch.no_grad()
def planted_trial(options: argparse.Namespace, number: int) -> bool:
    warnings.simplefilter("ignore")
    fault = list(PLANTS)[number % len(PLANTS)]
    subjects = SUBJECTS[:2] if fault in (*MISTAKES, "drifted_statistics") else SUBJECTS
    subject = subjects[(number // len(PLANTS) + number % len(PLANTS)) % len(subjects)]
    with tempfile.TemporaryDirectory() as folder:
        place, verdict = PLANTS[fault](Trial(options, subject, options.seed + number, Path(folder)), fault)
    right = verdict == ("training_mode" if fault == "left_in_training" else fault, place)
    print(f"{number:3} {subject:10} {fault:23} {place}{'' if right else f'   MISSED: {verdict}'}", flush=True)
    return right


def healthy_trial(options: argparse.Namespace, number: int) -> bool:
    name, precision = list(ZOO)[number // 2], ("fp32", "fp16")[number % 2]
    torch.manual_seed(options.seed)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/in.npz", **{key: x.numpy() for key, x in ZOO[name].inputs(1).items()})
        command: list[Any] = [
            options.kiln,
            "diff",
            f"{options.models}/{name}.onnx",
            "--inputs",
            f"{folder}/in.npz",
            "--json",
            "-q",
        ]
        command += ["--device", options.device, "--precision", precision, "--effort", str(options.effort)]
        report = json.loads(subprocess.run(command, check=False, stdout=subprocess.PIPE).stdout)
    worst = max(report["tensors"], key=lambda row: row["made"] or 0)
    print(f"{name:18} {precision}  {report['summary']}; {worst['kernel']} makes {worst['made']:.1e}", flush=True)
    return bool(report["ok"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kiln", required=True)
    parser.add_argument("--models", required=True, help="where zoo.py has written them")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--effort", type=int, default=0)
    parser.add_argument("--trials", type=int, default=60)
    parser.add_argument("--only", type=int, nargs="*", help="the numbers of the trials to run")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--healthy", action="store_true")
    options = parser.parse_args()
    numbers = options.only or range(2 * len(ZOO) if options.healthy else options.trials)
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        right = pool.map(functools.partial(healthy_trial if options.healthy else planted_trial, options), numbers, 1)
    print(f"{sum(right)} of {len(right)} right")
    return int(sum(right) < (1 if options.healthy else LEAST_SHARE) * len(right))


if __name__ == "__main__":
    sys.exit(main())

"""PyTorch alone, PyTorch with Kiln inside, and Kiln alone, on one model of the zoo, with the answers checked.

    python compare_inside_pytorch.py cpu|cuda [MODEL:BATCH ...]

The CPU runs FP32. The GPU runs FP16 with channels last. All are called from Python as a program would call them, and a
time is that of many calls, and one wait at the end, over their number. The package kilnrt must be importable.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import kilnrt.torch
import torch
from zoo import ZOO

SECONDS = 0.3
MOST_FP32_ERROR = 2e-4


def mean_ms(run: Callable[[], object], device: str) -> float:
    def timed(calls: int) -> float:
        began = time.perf_counter()
        for _ in range(calls):
            run()
        if device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - began) / calls

    seconds = timed(max(3, int(SECONDS / timed(3))))
    time.sleep(0.1)  # Idle workers spin for a while, and would slow whoever runs next.
    return 1e3 * seconds


def plain_engine(name: str, inputs: dict[str, Any], device: str, folder: Path) -> Callable[[], Any]:
    """Built from the exported file, with its memory bound once."""
    lean: Any = {"precision": "fp16", "io_type": "f16", "io_layout": "nhwc"} if device == "cuda" else {}
    ZOO[name].export(folder / "model.onnx")
    shapes = {key: tuple(value.shape) for key, value in inputs.items()}
    engine = kilnrt.build(folder / "model.onnx", device=device, shapes=shapes, **lean)
    feed = {key: x.permute(0, 2, 3, 1) if lean and x.ndim == 4 else x for key, x in inputs.items()}
    ((output, result),) = ((key, torch.as_tensor(value)) for key, value in engine.run(feed).items())
    context = kilnrt.Context(engine)
    for key, value in {**feed, output: result}.items():
        context.bind(key, value)
    stream = torch.cuda.current_stream() if device == "cuda" else None

    def run() -> Any:
        context.enqueue(stream) if stream else context.run()
        return result.permute(0, 3, 1, 2) if lean and result.ndim == 4 else result

    return run


@torch.no_grad()
def measure(case: str, device: str, rounds: int) -> bool:
    """Prints the case's row, and tells whether the answers were right."""
    name, batch = case.split(":")
    model, inputs = ZOO[name].model().to(device), {key: x.to(device) for key, x in ZOO[name].inputs(int(batch)).items()}
    want = model(*inputs.values())
    if device == "cuda":
        model = model.half().to(memory_format=torch.channels_last)
        inputs = {k: x.half().to(memory_format=torch.channels_last) if x.ndim == 4 else x for k, x in inputs.items()}
    inside = torch.compile(model, backend="kiln")
    with tempfile.TemporaryDirectory() as folder:
        alone = plain_engine(name, inputs, device, Path(folder))
        runs = [lambda: model(*inputs.values()), lambda: inside(*inputs.values()), alone]
        errors = [float((run().float() - want).norm() / want.norm()) for run in runs]
        times = [[mean_ms(run, device) for run in runs] for _ in range(rounds)]
    medians = [statistics.median(column) for column in zip(*times, strict=True)]
    print(f"| {name} | {batch} | {' | '.join(f'{each:.3f}' for each in medians)} | {max(errors[1:]):.1e} |", flush=True)
    return max(errors[1:]) <= (2 * errors[0] if device == "cuda" else MOST_FP32_ERROR)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("cases", nargs="*", default=["resnet50:1", "resnet50:32"])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_intermixed_args()
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    print("| Model | Batch | PyTorch, ms | Kiln inside, ms | Kiln alone, ms | Error |\n|---|--:|--:|--:|--:|--:|")
    wrong = [case for case in options.cases if not measure(case, options.device, options.rounds)]
    return sys.exit(f"wrong answers: {', '.join(wrong)}") if wrong else 0


if __name__ == "__main__":
    sys.exit(main())

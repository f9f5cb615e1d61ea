"""Kiln beside its fastest peers, on the same models and the same machine, with its answers checked.

    python compare.py cpu  --kiln PATH --models DIR [MODEL:BATCH ...]
    python compare.py cuda --kiln PATH --models DIR --peers PEERS.jsonl [MODEL:BATCH ...]

Missing models are exported into DIR. The CPU runs FP32 against ONNX Runtime and OpenVINO, in alternating
rounds; the GPU runs FP16 against the rows that peers_gpu.py wrote on the same card.
"""

from __future__ import annotations

import argparse
import functools
import importlib.metadata
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from command import THREADS, output_of, shapes_of
from timing import median_ms
from zoo import ZOO, model_file

Arrays = dict[str, np.ndarray]


def onnxruntime_peer(model: Path, feed: Arrays) -> Callable[[], object]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.add_free_dimension_override_by_name("batch", len(next(iter(feed.values()))))
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feed)


def openvino_peer(model: Path, feed: Arrays) -> Callable[[], object]:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # A benchmark sends no usage reports.
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: list(value.shape) for name, value in feed.items()})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)


CPU_PEERS = {"onnxruntime": onnxruntime_peer, "openvino": openvino_peer}


@torch.no_grad()
def reference(model: torch.nn.Module, feed: dict[str, torch.Tensor]) -> list[np.ndarray]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.allow_tf32 = False
    outputs = model.to(device)(*(value.to(device) for value in feed.values()))
    return [output.cpu().numpy() for output in (outputs if isinstance(outputs, tuple) else (outputs,))]


@functools.cache
def gpu_ceilings() -> tuple[float, float]:
    """Operations and bytes a millisecond, of a large FP16 product and a large copy."""

    def best_ms(work: Callable[[], object]) -> float:
        times = []
        for _ in range(5):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            work()
            end.record()
            end.synchronize()
            times.append(float(start.elapsed_time(end)))
        return min(times)

    side = 8192
    matrix, source = torch.randn(side, side, dtype=torch.half, device="cuda"), torch.randn(2**28, device="cuda")
    target = torch.empty_like(source)
    return 2 * side**3 / best_ms(lambda: matrix @ matrix), 2 * source.nbytes / best_ms(lambda: target.copy_(source))


def as_gpu_io(value: np.ndarray) -> np.ndarray:
    value = value.astype(np.float16) if value.dtype == np.float32 else value
    return np.ascontiguousarray(value.transpose(0, 2, 3, 1)) if value.ndim == 4 else value


def relative_error(got: list[np.ndarray], want: list[np.ndarray]) -> float:
    if [x.shape for x in got] != [x.shape for x in want]:
        return float("inf")
    a, b = (np.concatenate([x.ravel() for x in side], dtype=np.float64) for side in (got, want))
    return float(np.linalg.norm(a - b) / np.linalg.norm(b))


def read_rows(path: Path | None) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path and path.exists() else []


def measure(case: str, options: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    """Prints the case's row, and returns it for the record."""
    kiln = functools.partial(output_of, options.kiln)
    name, batch = case.split(":")
    source = model_file(name, options.models)
    plan, inputs, outputs = (scratch / file for file in ("m.plan", "i.npz", "o.npz"))
    model, tensors = ZOO[name].model(), ZOO[name].inputs(int(batch))
    want, feed = reference(model, tensors), {key: value.numpy() for key, value in tensors.items()}
    machine = ["--device", options.device, "--threads", THREADS]
    flags = shapes_of(feed)
    if options.device == "cuda":
        flags += ["--precision", "fp16", "--io-type", "f16", "--io-layout", "nhwc"]
        want, feed = [as_gpu_io(x) for x in want], {key: as_gpu_io(value) for key, value in feed.items()}
    np.savez(inputs, **feed)
    began = time.monotonic()
    kiln("build", source, "-o", plan, *machine, *flags, *options.build_option)
    build_s = time.monotonic() - began
    kiln("run", plan, *machine, "--inputs", inputs, "--save", outputs)
    with np.load(outputs) as saved:
        error = relative_error([saved[key] for key in saved.files], want)

    report: dict[str, Any] = {}
    floor: dict[str, float] = {}

    def ours(*more: str) -> float:
        report.update(json.loads(kiln("bench", plan, *machine, "--inputs", inputs, "--json", *more)))
        return float(max(report["median_ms"], report["wall_ms"] if options.device == "cuda" else 0))

    if options.device == "cuda":
        card = torch.cuda.get_device_name()
        rows = [row for row in read_rows(options.peers) if (row["case"], row["gpu"]) == (case, card)]
        if not rows:
            sys.exit(f"{options.peers} has no row for {case} on {card}: run peers_gpu.py on this card")
        rival = f"PyTorch {torch.__version__} in FP16, compiled, as one CUDA graph"
        allowed = 2 * rows[0]["fp16_error"]
        best = min(row.get(key, np.inf) for row in rows for key in ("compiled_ms", "eager_graph_ms"))
        rounds = [(ours(), {"Peer": best}) for _ in range(options.rounds or 1)]
        operations, bandwidth = gpu_ceilings()
        moved = 1e6 * rows[0]["weights_mb"] + sum(x.nbytes for x in (*feed.values(), *want))
        floor["floor_ms"] = max(1e9 * rows[0]["gflop"] / operations, moved / bandwidth)
    else:
        rival = " and ".join(f"{peer} {importlib.metadata.version(peer)}" for peer in options.against.split(","))
        allowed, peers = 2e-4, {peer: CPU_PEERS[peer](source, feed) for peer in options.against.split(",")}
        rounds = [(ours(), {peer: median_ms(run) for peer, run in peers.items()}) for _ in range(options.rounds or 5)]
        ours("--profile")
        # The floor of a layer that is bound by arithmetic tells the peak rate.
        peak = max(layer["flops"] / layer["floor_ms"] for layer in report["layers"] if layer["floor_ms"])
        floor["peak_ms"] = sum(layer["flops"] for layer in report["layers"]) / peak
    our_ms, peers_ms = sorted(rounds, key=lambda each: min(each[1].values()) / each[0])[len(rounds) // 2]
    peer_ms = min(peers_ms.values())
    lead = peer_ms / our_ms
    right = error <= allowed
    verdict = "" if right else f"  WRONG: {allowed:.1e} is allowed"
    print(
        f"{case:22} kiln {our_ms:9.3f} ms  peer {peer_ms:9.3f} ms  lead {lead:5.2f}x"
        f"  build {build_s:5.1f} s  error {error:.1e}{verdict}",
        flush=True,
    )
    return {
        "case": case,
        "kiln_ms": our_ms,
        "peer_ms": peer_ms,
        "peers_ms": peers_ms,
        "lead": lead,
        "build_s": build_s,
        "error": error,
        "right": right,
        "arena_over_live_peak": report["arena_bytes"] / report["live_peak_bytes"] if report["live_peak_bytes"] else 1,
        "hardware": report["hardware"],
        "peer": rival,
        **floor,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--kiln", required=True)
    parser.add_argument("--models", required=True, type=Path)
    parser.add_argument("--peers", type=Path, help="output of peers_gpu.py")
    parser.add_argument("--against", default=",".join(CPU_PEERS), help="CPU peers")
    parser.add_argument("--rounds", type=int, help="default 5 on the CPU, 1 on the GPU")
    parser.add_argument("--record", type=Path, help="keep each result here, and skip the cases that it holds")
    parser.add_argument("--build-option", action="append", default=[], help="as in --build-option=--effort=3")
    parser.add_argument("--mean", type=float, default=0, help="fail below this geometric mean of the leads")
    parser.add_argument("--least", type=float, default=0, help="fail if any lead is below this")
    options = parser.parse_intermixed_args()
    if options.device == "cuda" and not options.peers:
        parser.error("cuda needs --peers")
    cases = options.cases or [
        f"{name}:{batch}" for name, work in ZOO.items() for batch in (work.gpu_batches if options.peers else (1,))
    ]
    results = {row["case"]: row for row in read_rows(options.record)}
    for case in [case for case in cases if case not in results]:
        with tempfile.TemporaryDirectory() as scratch:
            results[case] = measure(case, options, Path(scratch))
        if options.record:
            with options.record.open("a") as record:
                print(json.dumps(results[case]), file=record)
    leads, right = ([results[case][key] for case in cases] for key in ("lead", "right"))
    mean = statistics.geometric_mean(leads)
    print(f"lead: geometric mean {mean:.2f}x, least {min(leads):.2f}x; {sum(right)} of {len(right)} answers right")
    return int(not all(right) or mean < options.mean or min(leads) < options.least)


if __name__ == "__main__":
    sys.exit(main())

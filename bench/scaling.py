"""How the time and memory of `kiln build --effort 0`, and of loading and running its plan once, grow with the graph."""

from __future__ import annotations

import argparse
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

WIDTH = 8


class Chain:
    """A graph that grows by one link at a time. `last` is its newest tensor, and always an output."""

    def __init__(self, shape: tuple[int | str, ...]) -> None:
        self.shape = shape
        self.random = np.random.default_rng(0)
        self.nodes: list[Any] = []
        self.weights: list[Any] = []
        self.inputs: list[str] = []
        self.outputs: list[str] = []
        self.joined: list[str] = []
        self.bodies = 0  # Their nodes.
        self.last = self.first = self.input()

    def input(self) -> str:
        self.inputs.append(f"input_{len(self.inputs)}")
        return self.inputs[-1]

    def constant(self, array: Any) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"layer.{len(self.weights)}.weight"))
        return self.weights[-1].name

    def weight(self, *shape: int) -> str:
        return self.constant(self.random.uniform(-0.5, 0.5, shape).astype(np.float32))

    def node(self, op: str, *operands: str, **attributes: Any) -> str:
        name = f"/layer.{len(self.nodes)}/{op}"
        self.nodes.append(helper.make_node(op, operands, [f"{name}_output"], name, **attributes))
        return f"{name}_output"

    def then(self, op: str, *others: str, **attributes: Any) -> Chain:
        self.last = self.node(op, self.last, *others, **attributes)
        return self

    def save(self, folder: Path) -> None:
        inputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, self.shape) for name in self.inputs]
        outputs = [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys([*self.outputs, self.last])]
        graph = helper.make_graph(self.nodes, "chain", inputs, outputs, self.weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), folder / "chain.onnx")
        open_sizes = {"batch": 2, "width": len(self.nodes) + 1}
        value = np.full([open_sizes[size] if isinstance(size, str) else size for size in self.shape], 0.5, np.float32)
        feed: dict[str, Any] = dict.fromkeys(self.inputs, value)
        np.savez(folder / "inputs.npz", **feed)


def residual(chain: Chain) -> None:
    skip = chain.last
    chain.then("MatMul", chain.weight(WIDTH, WIDTH)).then("Relu").then("Add", skip).then("Tanh")


def views(chain: Chain) -> None:
    chain.then("Reshape", chain.constant([2, 4, 4])).then("Transpose", perm=[1, 0, 2])
    chain.then("Reshape", chain.constant([4, WIDTH])).then("Transpose")


def reductions(chain: Chain) -> None:
    chain.then("Softmax").then("Sub", chain.node("ReduceMean", chain.last, chain.constant([0])))


def shape_arithmetic(chain: Chain) -> None:
    batch = chain.node("Gather", chain.node("Shape", chain.last), chain.constant([0]))
    chain.then("Reshape", chain.node("Concat", batch, chain.constant([-1]), axis=0)).then("Softmax")


def growing(chain: Chain) -> None:
    """Each link has a size, and so a kernel, of its own."""
    chain.then("Concat", chain.first, axis=0).then("Tanh")


def split_and_join(chain: Chain) -> None:
    left, right = (
        chain.node("Slice", chain.last, *(chain.constant([n]) for n in (start, start + WIDTH // 2, 1)))
        for start in (0, WIDTH // 2)
    )
    chain.last = chain.node("Concat", left, chain.node("Softmax", right), axis=1)


def branches(chain: Chain) -> None:
    """Each link makes the host take part."""

    def body(op: str) -> Any:
        name = f"{op}_{len(chain.nodes)}"
        nodes = [helper.make_node(op, [chain.last], [name])]
        return helper.make_graph(nodes, op, [], [helper.make_empty_tensor_value_info(name)])

    condition = chain.node("Less", chain.node("ReduceSum", chain.last, keepdims=0), chain.weight())
    chain.last = chain.node("If", condition, then_branch=body("Sin"), else_branch=body("Cos"))
    chain.bodies += 2


def spoke(chain: Chain) -> None:
    chain.joined.append(chain.node("Mul", chain.first, chain.weight(WIDTH)))


MATRIX, OPEN, IMAGE = (4, WIDTH), ("batch", WIDTH), (1, WIDTH, 4, 4)
# The input's shape, and one link.
KINDS: dict[str, tuple[tuple[int | str, ...], Callable[[Chain], object]]] = {
    "elementwise": (MATRIX, lambda c: c.then("Mul", c.weight(WIDTH)).then("Add", c.weight()).then("Tanh")),
    "relu": (MATRIX, lambda c: c.then("Relu")),
    "add": (MATRIX, lambda c: c.then("Add", c.weight(WIDTH))),
    "identity": (MATRIX, lambda c: c.then("Identity")),
    "softmax": (MATRIX, lambda c: c.then("Softmax", axis=0).then("Softmax", axis=1)),
    "matmul": (MATRIX, lambda c: c.then("MatMul", c.weight(WIDTH, WIDTH))),
    "gemm": (MATRIX, lambda c: c.then("Gemm", c.weight(WIDTH, WIDTH), c.weight(WIDTH))),
    "conv": (IMAGE, lambda c: c.then("Conv", c.weight(WIDTH, WIDTH, 1, 1))),
    "norm": (MATRIX, lambda c: c.then("LayerNormalization", c.weight(WIDTH), c.weight(WIDTH))),
    "views": (MATRIX, views),
    "residual": (MATRIX, residual),
    "reductions": (MATRIX, reductions),
    "open": (OPEN, residual),
    "shapes": (OPEN, shape_arithmetic),
    "growing": ((1, 1), growing),
    "windows": ((1, 1, "width"), lambda c: c.then("MaxPool", kernel_shape=[2])),
    "branches": (MATRIX, branches),
    "split": (MATRIX, split_and_join),
    "outputs": (MATRIX, lambda c: c.outputs.append(c.then("Sin").last)),
    "inputs": (MATRIX, lambda c: c.then("Add", c.input())),
    "concat": (MATRIX, spoke),
    "sum": (MATRIX, spoke),
}


def make(kind: str, nodes: int, folder: Path) -> None:
    shape, link = KINDS[kind]
    chain = Chain(shape)
    while len(chain.nodes) + chain.bodies < nodes:
        link(chain)
    if chain.joined:
        chain.last = (
            chain.node("Concat", *chain.joined, axis=0) if kind == "concat" else chain.node("Sum", *chain.joined)
        )
    chain.save(folder)


def cost(*command: object) -> str:
    """Seconds of the processor, and peak memory. GNU time is small, so its child inherits no high-water mark."""
    done = subprocess.run(["time", "-f", "%U %S %M", *map(str, command)], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    user, system, kibibytes = map(float, done.stderr.splitlines()[-1].split())
    return f"{user + system:.2f} s, {kibibytes * 1024 / 1e6:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS), help=", ".join(KINDS))
    parser.add_argument("--kiln", default="build/release/bin/kiln")
    parser.add_argument("--nodes", type=int, nargs="+", default=[12_500, 50_000])
    options = parser.parse_args()

    columns = [f"{step} {nodes:,}" for nodes in options.nodes for step in ("Build", "Load and run")]
    print(f"| Chain | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plan, device = folder / "chain.plan", ("--device", "cpu", "--threads", 1)
        for kind in options.kinds:
            cells = []
            for nodes in options.nodes:
                make(kind, nodes, folder)
                cells.append(cost(options.kiln, "build", folder / "chain.onnx", "-o", plan, "--effort", 0, *device))
                cells.append(cost(options.kiln, "run", plan, "--inputs", folder / "inputs.npz", *device))
            print(f"| {kind} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

"""A quick run of the fuzzer, and proof that it would notice a fault."""

import collections
import itertools
from dataclasses import replace

import numpy as np
import pytest

from .campaign import campaign
from .case import Case, generate
from .judge import judge
from .moves.layers import matmul
from .net import Net
from .runtimes import Server
from .shrink import shrink
from .sizes import Unfit


def test_random_graphs_agree(device, tmp_path):
    faults = []
    seeds = range(60 if device == "cpu" else 12)  # A GPU compiles every kernel.
    tally = campaign(seeds, device, tmp_path, shrink_seconds=3, say=faults.append)
    assert not faults, "\n".join(faults)
    assert tally["cases that ONNX Runtime cannot run"] <= len(seeds) / 5
    assert tally["elements that rounding decides"] <= tally["elements"] / 100


@pytest.mark.large
def test_many_random_graphs_agree(device, tmp_path):
    faults = []
    campaign(range(60, 3000 if device == "cpu" else 200), device, tmp_path, say=faults.append)
    assert not faults, "\n".join(faults)


def test_a_seed_decides_the_model():
    assert generate(7, "cpu").model() == generate(7, "cuda").model() != generate(8, "cpu").model()


def test_factors_that_do_not_fit_make_no_product():
    net = Net(0, {})
    with pytest.raises(Unfit):
        matmul(net, net.input([1, 64]), net.input([1, 64]))


def test_long_sums_of_equal_terms_agree():
    net = Net(0, {})
    x = net.input([4000, 2, 4], make=lambda _, sizes: np.full(sizes, 0.987))
    sums = [net.reduce(op, x, [0, 1]).name for op in ("ReduceSum", "ReduceMean", "ReduceL1", "ReduceL2")]
    case = Case(net.opset, net.nodes, net.weights, net.tensors, sums, net.feeds, {"device": "cpu", "effort": 0}, False)
    tally = collections.Counter()
    with Server() as server:
        assert judge(case, server, tally) is None
    assert tally["cases that ONNX Runtime cannot run"] == 0


class FlawedServer(Server):
    """In a model with a Conv, the largest element of each FP32 output is off by a thousandth."""

    def load(self, model, flags):
        super().load(model, flags)
        self.flawed = b"Conv" in model

    def run(self, feed):
        outputs = {name: value.copy() for name, value in super().run(feed).items()}
        for value in outputs.values():
            if self.flawed and value.dtype == np.float32 and value.size > 0:
                value.flat[np.argmax(np.abs(value))] *= 1.001
        return outputs


def test_a_small_flaw_is_found_and_shrunk():
    def suits(case):
        convolutions = [node for node in case.nodes if node.op_type == "Conv"]
        in_fp32 = all(x.dtype != np.float16 for x in case.tensors.values())
        return convolutions and in_fp32 and 10 <= len(case.nodes) <= 16

    case = next(filter(suits, (generate(seed, "cpu") for seed in itertools.count())))
    case = replace(
        case, outputs=[*case.outputs, *{n.output[0] for n in case.nodes if n.op_type == "Conv"} - {*case.outputs}]
    )
    with FlawedServer() as server:
        fault = judge(case, server)
        assert fault.culprit == "kiln"
        small, _ = shrink(case, fault, server, seconds=60)
    assert [node.op_type for node in small.nodes if node.op_type != "Identity"] == ["Conv"]
    assert len(small.feeds) == 1

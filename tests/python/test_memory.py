"""What `inspect` says of memory, --memory-limit, and that results do not depend on threads or on luck."""

import os
import re
import resource
from pathlib import Path

import kilnrt
import numpy as np
import pytest
from models import assert_same, expected, normal, save_model, saved_outputs, zoo_model
from onnx.helper import make_node

MIB = 1 << 20


def classifier(batch, tail=(), weights=None):
    """A sample takes two activations of 128 KiB, and gives 12 bytes."""
    nodes = [
        make_node("Conv", ["x", "w0"], ["a"], "conv0", pads=[1] * 4),
        make_node("Relu", ["a"], ["b"], "relu"),
        make_node("Conv", ["b", "w1"], ["c"], "conv1", pads=[1] * 4),
        make_node("GlobalMaxPool", ["c"], ["d"], "pool"),
        make_node("Flatten", ["d"], ["e"], "flatten"),
        make_node("MatMul", ["e", "w2"], ["scores"], "head"),
        *tail,
    ]
    own = {"w0": normal(32, 3, 3, 3) / 5, "w1": normal(32, 32, 3, 3) / 17, "w2": normal(32, 3) / 6}
    return save_model(Path("m.onnx"), nodes, {"x": [batch, 3, 32, 32]}, [nodes[-1].output[0]], own | (weights or {}))


def test_inspect_states_what_a_run_takes_at_any_shape(kiln, device):
    kiln("build", classifier("batch"), "-o", "m.plan", "--device", device, "--effort", 0)
    for batch in (1, 9):
        words = ("m.plan", "--shape", f"x={batch}x3x32x32", "--device", device)
        stated, used = kiln.json("inspect", *words)["memory"], kiln.json("bench", *words, "--seconds", 0)
        assert stated["weight_bytes"] == used["weight_bytes"]
        assert stated["activation_bytes"] + stated["scratch_bytes"] == used["arena_bytes"] >= batch * 128 * 1024
    vast = kiln.json("inspect", "m.onnx", "--shape", "x=1000000x3x32x32", "--device", device)["memory"]
    assert vast["activation_bytes"] > 100e9


@pytest.mark.parametrize("batch", ["batch", 37])
def test_a_batch_that_does_not_fit_runs_in_slices(kiln, device, batch):
    model, inputs = classifier(batch), {"x": normal(37, 3, 32, 32)}
    kiln("build", model, "-o", "m.plan", "--device", device, "--effort", 1, "--memory-limit", "2M")
    assert_same(saved_outputs(kiln, "m.plan", inputs=inputs), expected(model, inputs))
    used = kiln.json("bench", "m.plan", "--inputs", "in.npz", "--seconds", 0)
    assert used["memory_bytes"] <= 2 * MIB
    assert 1 < used["slice"] < 8


# Each keeps the samples apart, by a way that hides them for a while.
APART = {
    "samples inside": [
        make_node("Transpose", ["scores"], ["t"]),
        make_node("Reshape", ["t", "flat"], ["f"]),
        make_node("Tanh", ["f"], ["g"]),
        make_node("Reshape", ["g", "rows"], ["h"]),
        make_node("Softmax", ["h"], ["s"], axis=0),
        make_node("Transpose", ["s"], ["y"]),
    ],
    "a token for each": [
        make_node("Shape", ["scores"], ["shape"]),
        make_node("Expand", ["token", "shape"], ["tokens"]),
        make_node("Concat", ["tokens", "scores"], ["y"], axis=1),
    ],
}
MIXING = {
    "softmax": [make_node("Softmax", ["scores"], ["y"], "mixer", axis=0)],
    "mean": [make_node("ReduceMean", ["scores"], ["m"], "mixer", axes=[0]), make_node("Sub", ["scores", "m"], ["y"])],
    "running sum": [make_node("CumSum", ["scores", "zero"], ["y"], "mixer")],
    "similarity": [make_node("Transpose", ["scores"], ["t"]), make_node("MatMul", ["scores", "t"], ["y"], "mixer")],
    "reversal": [make_node("Slice", ["scores", "flat", "start", "first", "flat"], ["y"], "mixer")],
    "own offsets": [make_node("Add", ["scores", "offsets"], ["y"], "mixer")],
}
CONSTANTS = {
    "flat": np.array([-1]),
    "rows": np.array([3, -1]),
    "token": normal(1, 3),
    "zero": np.array(0),
    "start": np.array([-(2**62)]),
    "first": np.array([0]),
    "offsets": normal(16, 3),
}


@pytest.mark.parametrize("batch", ["batch", 16])
@pytest.mark.parametrize("tail", APART)
def test_samples_are_followed_through_the_graph(tail, batch):
    model, inputs = classifier(batch, APART[tail], CONSTANTS), {"x": normal(16, 3, 32, 32)}
    assert_same(kilnrt.build(model, device="cpu", effort=0, memory_limit="1M").run(inputs), expected(model, inputs))


@pytest.mark.parametrize("batch", ["batch", 16])
@pytest.mark.parametrize("tail", MIXING)
def test_samples_that_meet_are_never_parted(tail, batch):
    model = classifier(batch, MIXING[tail], CONSTANTS)
    with pytest.raises(
        kilnrt.MachineError, match=r'(?s)needs .* the largest batch that fits is (about )?[123].*"mixer"'
    ):
        kilnrt.build(model, device="cpu", effort=0, memory_limit=MIB).run({"x": normal(16, 3, 32, 32)})


def test_the_engine_is_still_usable_at_the_batch_that_it_names(device):
    model = classifier("batch", MIXING["softmax"])
    engine = kilnrt.build(model, device=device, effort=0, memory_limit="2MiB")
    with pytest.raises(kilnrt.MachineError, match="the largest batch that fits") as refusal:
        engine.run({"x": normal(64, 3, 32, 32)})
    largest = int(re.search(r"fits is (\d+)", str(refusal.value))[1])
    inputs = {"x": normal(largest, 3, 32, 32)}
    assert_same(engine.run(inputs), expected(model, inputs))
    with pytest.raises(kilnrt.MachineError):
        engine.run({"x": normal(largest + 1, 3, 32, 32)})


@pytest.mark.parametrize("effort", [0, 2])
def test_a_scratch_limit_leaves_only_kernels_that_need_none(kiln, device, effort):
    """Without it, a CPU would take Winograd's kernel, whose threads share the transformed input."""
    node = make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)
    model = save_model(Path("m.onnx"), [node], {"x": [1, 128, 16, 16]}, ["y"], {"w": normal(128, 128, 3, 3) / 34})
    machine, inputs = ("--device", device, "--threads", 2), {"x": normal(1, 128, 16, 16)}
    done = kiln("build", model, "-o", "m.plan", *machine, "--effort", effort, "--scratch-limit", 1)
    assert "scratch" not in done.stderr
    assert kiln.json("inspect", "m.plan", *machine)["memory"]["scratch_bytes"] == 0
    assert_same(saved_outputs(kiln, "m.plan", *machine, inputs=inputs), expected(model, inputs))


def test_a_layer_that_needs_more_scratch_than_the_limit_is_named(kiln):
    node = make_node("MatMul", ["a", "b"], ["y"], "packer")
    model = save_model(Path("m.onnx"), [node], {"a": [64, 64], "b": [64, 64]}, ["y"])
    done = kiln("build", model, "-o", "m.plan", "--device", "cpu", "--scratch-limit", "1K")
    assert re.search(r'"packer".* of scratch, although the limit is 1', done.stderr)


def test_a_plan_keeps_the_scratch_limit_that_python_gave(kiln):
    kilnrt.build(classifier(1), device="cpu", effort=0, scratch_limit=MIB).save("m.plan")
    assert kiln.json("inspect", "m.plan")["options"]["scratch-limit"] == "1.0 MiB"


def test_limits_that_cannot_be_met_say_what_is_needed(kiln):
    words = ("bench", classifier(4), "--device", "cpu", "--effort", 0, "--memory-limit")
    assert "weights alone need" in kiln(*words, "8K", status=3).stderr
    assert "one sample at a time" in kiln(*words, "100K", status=3).stderr
    for text in ("much", "0", "-1M", "5X", "1MM", ""):
        assert "512M" in kiln(*words, text, status=2).stderr


def test_running_out_of_memory_names_a_batch_that_fits(kiln):
    def confine():
        resource.setrlimit(resource.RLIMIT_AS, (1024 * MIB, 1024 * MIB))

    kiln("build", classifier("batch"), "-o", "m.plan", "--device", "cpu", "--effort", 0)
    refusal = kiln("bench", "m.plan", "--shape", "x=8000x3x32x32", "--threads", 1, status=3, preexec_fn=confine)
    assert 500 < int(re.search(r"the largest batch that fits is (\d+)", refusal.stderr)[1]) < 4096


def test_one_plan_gives_the_same_bits_with_any_number_of_threads(kiln, device):
    tail = [make_node("ReduceSum", ["c"], ["total"]), make_node("Mul", ["scores", "total"], ["y"])]
    kiln("build", classifier("batch", tail), "-o", "m.plan", "--device", device, "--effort", 1)
    inputs = {"x": normal(5, 3, 32, 32)}
    results = {
        saved_outputs(kiln, "m.plan", "--threads", count, inputs=inputs)["y"].tobytes() for count in (1, 2, 3, 7, 7)
    }
    assert len(results) == 1


def test_one_model_and_one_timing_cache_give_the_same_plan(kiln, device):
    model = classifier("batch")
    for name in "abc":
        kiln("build", model, "-o", name, "--device", device, "--timing-cache", "timings", "--dim", "batch=1:2:8")
    assert Path("a").read_bytes() == Path("b").read_bytes() == Path("c").read_bytes()


@pytest.mark.large
@pytest.mark.parametrize("name", ["efficientnet_b0", "coatnet0", "bert_base"])
def test_real_models_give_the_same_bits_with_any_number_of_threads(name):
    from zoo import ZOO

    plan = kilnrt.Network.load(zoo_model(name)).build(device="cpu", effort=0)
    inputs = ZOO[name].inputs(1)
    results = [kilnrt.Engine(plan, threads=count).run(inputs) for count in (1, 2, 5, 16)]
    assert len({np.asarray(*result.values()).tobytes() for result in results}) == 1


@pytest.mark.large
def test_mish_takes_no_more_activation_memory_than_relu(kiln, device):
    from zoo import Workload, from_timm, images

    Workload(lambda: from_timm("cspdarknet53", act_layer="relu"), images(448, 448)).export(Path("relu.onnx"))
    words = ("--shape", "input=8x3x448x448", "--device", device, "--precision", "fp16")
    mish, relu = (
        kiln.json("inspect", each, *words)["memory"] for each in (zoo_model("cspdarknet53_mish"), "relu.onnx")
    )
    print(mish, relu)
    assert mish["activation_bytes"] <= relu["activation_bytes"]


@pytest.mark.large
def test_resnet50_at_batch_256_runs_within_512_mib(kiln, device):
    model, x = zoo_model("resnet50"), normal(256, 3, 224, 224)
    words = ("--shape", "input=256x3x224x224", "--memory-limit", "512M", "--device", device, "--effort", 0)
    kiln("build", model, "-o", "m.plan", *words)
    use = kiln.json("inspect", "m.plan")["memory"]
    print(use)
    assert sum(use[f"{part}_bytes"] for part in ("weight", "activation", "scratch", "port")) <= 512 * MIB
    (got,) = saved_outputs(kiln, "m.plan", inputs={"input": x}).values()
    some = slice(None, None, 1 if (os.cpu_count() or 1) > 8 else 5)
    (want,) = expected(model, {"input": x[some]}).values()
    np.testing.assert_allclose(got[some], want, atol=1e-4 * np.abs(want).max())

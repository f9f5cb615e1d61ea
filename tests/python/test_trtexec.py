"""`kiln trtexec`, as the scripts written for TensorRT call it."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from models import DEMO, DIGITS, assert_same, conv_inputs, echo_model, expected, normal, save_model, saved_outputs
from onnx import helper

BRIEF = ("--duration=0", "--warmUp=0", "--iterations=4")
RANGE = ("--minShapes=x:1x3x4x4", "--optShapes=x:2x3x9x7", "--maxShapes=x:4x3x16x16")


@pytest.fixture
def trtexec(kiln):
    def run(*flags, device="cpu", status=0):
        where = f"--device={'0' if device == 'cuda' else device}"
        done = kiln("trtexec", where, "--builderOptimizationLevel=0", *BRIEF, *flags, status=status)
        assert done.stdout.splitlines()[-1].startswith("&&&& PASSED" if status == 0 else "&&&& FAILED")
        return done

    return run


@pytest.fixture
def built(kiln, trtexec):
    def inspected(model, *flags):
        trtexec(f"--onnx={model}", "--saveEngine=m.plan", "--buildOnly", *flags)
        return kiln.json("inspect", "m.plan")

    return inspected


def loading(inputs):
    for number, value in enumerate(inputs.values()):
        value.tofile(f"{number}.raw")
    return "--loadInputs=" + ",".join(f"{name}:{number}.raw" for number, name in enumerate(inputs))


def exported(dtype=np.float32):
    outputs = json.loads(Path("out.json").read_text())
    return {x["name"]: np.array(x["values"], dtype).reshape([*map(int, x["dimensions"].split("x"))]) for x in outputs}


def test_a_script_builds_and_then_runs_another_shape(trtexec, model, device):
    old_flags = ("--explicitBatch", "--workspace=4096", "--noTF32", "--timingCacheFile=times")
    done = trtexec(f"--onnx={model}", "--saveEngine=m.plan", "--skipInference", *RANGE, *old_flags, device=device)
    assert "Throughput" not in done.stdout
    inputs = conv_inputs(3, 16, 5)
    new_flags = ("--memPoolSize=workspace:1G", "--useCudaGraph", "--useSpinWait", "--verbose")
    running = ("--loadEngine=m.plan", loading(inputs), "--exportOutput=out.json", *new_flags)
    trtexec(*running, "--shapes=x:3x3x16x5,gain:scalar", device=device)
    assert_same(exported(), expected(model, inputs))
    assert "batch" in trtexec("--loadEngine=m.plan", "--shapes=x:5x3x4x4", device=device, status=2).stderr


@pytest.mark.parametrize(("flag", "limit"), [("--workspace=16", "16.0 MiB"), ("--memPoolSize=workspace:0", "1 B")])
def test_the_workspace_becomes_the_plans_scratch_limit(built, flag, limit):
    assert built(DIGITS, flag)["options"]["scratch-limit"] == limit


def test_raw_inputs_have_the_tuned_shape_unless_another_is_given(trtexec, model):
    inputs = conv_inputs(2, 9, 7)
    trtexec(f"--onnx={model}", *RANGE, loading(inputs), "--exportOutput=out.json")
    assert_same(exported(), expected(model, inputs))


def test_the_summary_agrees_with_the_exported_times(trtexec, device):
    flags = ("--iterations=6", "--streams=2", "--avgRuns=4", "--exportTimes=times.json")
    text = trtexec(f"--onnx={DIGITS}", *flags, device=device).stdout
    times = json.loads(Path("times.json").read_text())
    assert len(times) == 12
    assert text.count("Average on 4 runs - GPU latency: ") == 3
    seconds = (max(each["endD2hMs"] for each in times) - times[0]["startH2dMs"]) / 1000
    assert float(re.search(r"\[I\] Throughput: ([\d.]+) qps", text)[1]) == pytest.approx(12 / seconds)
    for title, key in [("Latency", "latencyMs"), ("GPU Compute Time", "computeMs"), ("H2D Latency", "h2dMs")]:
        shown = dict(re.findall(r"(\S+) = ([\d.]+) ms", re.search(rf"\[I\] {title}: (.*)", text)[1]))
        values = np.array([each[key] for each in times])
        wanted = {"min": values.min(), "max": values.max(), "mean": values.mean(), "median": np.median(values)}
        wanted |= {f"percentile({share}%)": np.percentile(values, share) for share in (90, 95, 99)}
        assert {name: float(value) for name, value in shown.items()} == pytest.approx(wanted, abs=1e-6)


def test_transfers_can_be_left_out_and_the_duration_is_kept(trtexec):
    trtexec(f"--onnx={DIGITS}", "--noDataTransfers", "--warmUp=30", "--duration=0.05", "--exportTimes=times.json")
    times = json.loads(Path("times.json").read_text())
    assert {(each["h2dMs"], each["d2hMs"]) for each in times} == {(0, 0)}
    assert times[0]["startH2dMs"] >= 30
    assert times[-1]["endD2hMs"] >= 79


def test_layers_and_outputs_are_shown(trtexec, model):
    text = trtexec(f"--onnx={model}", "--dumpProfile", "--dumpOutput", "--exportProfile=layers.json").stdout
    assert "stem/conv" in text
    assert "a: (1x8x1x1)" in text
    layers = json.loads(Path("layers.json").read_text())[1:]
    assert sum(layer["percentage"] for layer in layers) == pytest.approx(100)


@pytest.mark.parametrize("name", ["'in:0,a'", '"in:0,a"', "in*"])
def test_names_may_be_quoted(built, name):
    model = save_model(Path("m.onnx"), [helper.make_node("Relu", ["in:0,a"], ["y"])], {"in:0,a": [None, 2]}, ["y"])
    assert built(model, f"--shapes={name}:5x2")["inputs"][0]["shape"] == [5, 2]


def test_unnamed_axes_and_names_with_colons_take_a_range(trtexec):
    model = save_model(Path("m.onnx"), [helper.make_node("Relu", ["in:0"], ["y"])], {"in:0": [None, 2]}, ["y"])
    inputs = {"in:0": normal(3, 2)}
    sizes = ("--minShapes=in:0:1x2", "--optShapes=in:0:2x2", "--maxShapes=in:0:4x2", "--shapes=in:0:3x2")
    trtexec(f"--onnx={model}", *sizes, loading(inputs), "--exportOutput=out.json")
    assert_same(exported(), expected(model, inputs))


@pytest.mark.parametrize(
    ("flags", "precision"),
    [
        ("", "tf32"),
        ("--noTF32", "fp32"),
        ("--stronglyTyped", "tf32"),
        ("--fp16", "fp16"),
        ("--bf16", "bf16"),
        ("--best", "fp16"),
        ("--int8 --calibrate=samples.npz", "int8"),
    ],
)
def test_precisions(built, flags, precision):
    name = built(DIGITS)["inputs"][0]
    np.savez("samples.npz", **{name["name"]: np.abs(normal(8, *name["shape"][1:]))})
    assert built(DIGITS, *flags.split())["options"]["precision"] == precision


def test_int8_without_samples_says_that_it_has_none(trtexec):
    assert "--calibrate" in trtexec(f"--onnx={DIGITS}", "--int8").stderr


def test_layers_are_kept_in_fp32(built, model):
    flags = ("--fp16", "--precisionConstraints=obey", "--layerPrecisions=*:fp16,stem/conv:fp32")
    assert "stem/conv" in json.dumps(built(model, *flags)["kept_in_fp32"])


@pytest.mark.parametrize(
    ("given", "taken", "layout"), [("fp16", "fp16", "chw"), ("fp16", "fp32", "chw"), ("fp32", "fp16", "hwc")]
)
def test_formats(kiln, trtexec, device, given, taken, layout):
    model = save_model(Path("m.onnx"), [helper.make_node("Softmax", ["x"], ["y"], axis=1)], {"x": [1, 2, 3, 4]}, ["y"])
    formats = (f"--inputIOFormats={given}:{layout}", f"--outputIOFormats={taken}:chw4+{layout}")
    trtexec(f"--onnx={model}", "--saveEngine=m.plan", *formats, device=device)
    types, order = {"fp16": np.float16, "fp32": np.float32}, (0, 2, 3, 1) if layout == "hwc" else (0, 1, 2, 3)
    x = normal(1, 2, 3, 4).astype(types[given])
    got = saved_outputs(kiln, "m.plan", "--device", device, inputs={"x": x.transpose(order)})["y"]
    assert got.dtype == types[taken]
    np.testing.assert_allclose(got, expected(model, {"x": x.astype(np.float32)})["y"].transpose(order), atol=5e-4)


def test_indices_may_be_passed_in_32_bits(trtexec):
    model, x = echo_model(Path("m.onnx"), [3], np.int64), np.array([1, -2, 2**31 - 1], np.int32)
    trtexec(f"--onnx={model}", "--inputIOFormats=int32:chw", loading({"x": x}), "--exportOutput=out.json")
    assert exported(np.int64)["y"].tolist() == x.tolist()


def test_a_link_named_trtexec_is_that_command(kiln):
    Path("trtexec").symlink_to(kiln.path)
    name = kiln.json("inspect", DIGITS)["inputs"][0]["name"]
    flags = (f"--onnx={DIGITS}", f"--loadInputs={name}:{DEMO / 'seven.png'}", "--exportOutput=out.json")
    subprocess.run(["./trtexec", "--device=cpu", *BRIEF, *flags], check=True, capture_output=True, env=kiln.env)
    assert exported()["scores"].argmax() == 7


@pytest.mark.parametrize(
    ("flags", "mentions"),
    [
        ("--useDLACore=0", ["--useDLACore", "DLA"]),
        ("--memPoolSize=dlaSRAM:1", ["--memPoolSize", "dlaSRAM"]),
        ("--uff=m.uff", ["--uff", "source model"]),
        ("--deploy=m.prototxt", ["--deploy", "Caffe"]),
        ("--calib=cache", ["--calib:", "--calibrate"]),
        ("--sparsity=force", ["--sparsity", "--help"]),
        ("--fp16=1", ["--fp16", "no value"]),
        ("--iterations=many", ["--iterations", "many"]),
        ("--saveEngine m.plan", ["--saveEngine=FILE"]),
        ("--stronglyTyped --fp16", ["--stronglyTyped"]),
        ("--shapes=y:1x3x4x4", ["--shapes", '"y"', '"x"']),
        ("--shapes=x:1x3xx4x4", ["--shapes", "give a number"]),
        ("--optShapes=x:1x3", ["--optShapes", "2 axes"]),
        ("--minShapes=x:2x3x4x4 --optShapes=x:1x3x4x4", ["axis 0", "ascend"]),
        ("--minShapes=x:1x1x4x4 --optShapes=x:1x3x4x4", ["axis 1", "fixes it"]),
        ("--inputIOFormats=fp16:chw16", ["--inputIOFormats", "chw16"]),
        ("--inputIOFormats=int8:chw", ["--inputIOFormats", "i8"]),
        ("--inputIOFormats=fp32:hwc", ["--outputIOFormats", "hwc"]),
        ("--precisionConstraints=obey --layerPrecisions=amplify:fp16", ["--layerPrecisions", "amplify"]),
        ("--loadEngine=theirs.engine", ["theirs.engine", "TensorRT engine", "source model"]),
        ("--exportTimes=absent/times.json", ["absent/times.json"]),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(trtexec, model, flags, mentions):
    Path("theirs.engine").write_bytes(b"ftrt" + bytes(60))
    message = trtexec(f"--onnx={model}", *flags.split(), status=2).stderr.split("kiln: error: ")[1]
    assert [word for word in mentions if word not in message] == [], message


def test_the_model_is_never_overwritten(trtexec):
    before = echo_model(Path("m.onnx"), [2]).read_bytes()
    for flag in ("--saveEngine", "--exportOutput"):
        assert "being read" in trtexec("--onnx=m.onnx", f"{flag}=m.onnx", status=2).stderr
    assert Path("m.onnx").read_bytes() == before

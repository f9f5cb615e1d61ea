"""build, run, bench, inspect and doctor, as a user calls them."""

import contextlib
import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from models import DEMO, DIGITS, assert_same, conv_inputs, echo_model, expected, normal, save_model, saved_outputs
from onnx import helper

SMALL = ("--dim", "height=1:9:16", "--dim", "width=1:7:16")


def test_a_model_runs_and_saves_outputs_in_its_order(kiln, model, device):
    inputs = conv_inputs()
    assert_same(saved_outputs(kiln, model, "--device", device, inputs=inputs), expected(model, inputs))


def test_one_plan_serves_every_size(kiln, model, device):
    built = kiln.json("build", model, "-o", "m.plan", "--device", device, "--effort", 1, *SMALL)
    assert built["bytes"] == Path("m.plan").stat().st_size
    for sizes in [(1, 1, 1), (3, 16, 5), (8, 9, 7)]:
        inputs = conv_inputs(*sizes)
        assert_same(saved_outputs(kiln, "m.plan", "--device", device, inputs=inputs), expected(model, inputs))


def test_one_plan_serves_every_sequence_length(kiln, device):
    nodes = [
        helper.make_node("Gather", ["words", "ids"], ["embedded"]),
        helper.make_node("Shape", ["ids"], ["length"], start=1),
        helper.make_node("Slice", ["places", "zero", "length"], ["placed"]),
        helper.make_node("Add", ["embedded", "placed"], ["x"], "embedding/add"),
        helper.make_node("Transpose", ["x"], ["keys"], perm=[0, 2, 1]),
        helper.make_node("MatMul", ["x", "keys"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["shares"]),
        helper.make_node("MatMul", ["shares", "x"], ["y"]),
    ]
    weights = {"words": normal(50, 16) / 4, "places": normal(150, 16) / 4, "zero": np.array([0])}
    model = save_model(Path("m.onnx"), nodes, {"ids": (np.int64, ["batch", "length"])}, ["y"], weights)
    kiln("build", model, "-o", "m.plan", "--device", device, "--effort", 0)
    for shape in [(1, 1), (3, 7), (2, 150)]:
        inputs = {"ids": np.random.default_rng(1).integers(0, 50, shape)}
        assert_same(saved_outputs(kiln, "m.plan", "--device", device, inputs=inputs), expected(model, inputs))
    refusal = kiln("bench", "m.plan", "--shape", "ids=1x151", status=2).stderr
    assert "embedding/add" in refusal
    assert "length = 150 would do" in refusal


def test_a_plan_moves_to_another_device(kiln, model, plan, device):
    inputs = conv_inputs()
    assert_same(saved_outputs(kiln, plan, "--device", device, inputs=inputs), expected(model, inputs))


def test_half_precision_ports_with_channels_last(kiln, model, device):
    def passed(arrays):
        return {k: (v.transpose(0, 2, 3, 1) if v.ndim == 4 else v).astype(np.float16) for k, v in arrays.items()}

    inputs = conv_inputs()
    options = ["--precision", "fp16", "--io-type", "f16", "--io-layout", "nhwc", "--shape", "x=2,3,9,7"]
    got = saved_outputs(kiln, model, "--device", device, *options, inputs=passed(inputs))
    assert_same(got, passed(expected(model, inputs)), 1e-2)


def test_fp16_on_a_cpu_says_that_it_computes_in_fp32(kiln):
    done = kiln("build", DIGITS, "-o", "m.plan", "--device", "cpu", "--precision", "fp16", "--effort", 0)
    assert "fp32" in done.stderr.lower()


def test_auto_says_once_which_device_it_took(kiln, has_gpu):
    done = kiln("run", DIGITS, "--input", DEMO / "seven.png", "--effort", 0, "--json")
    assert json.loads(done.stdout)["device"] == ("cuda:0" if has_gpu else "cpu")
    assert len(done.stderr.splitlines()) == 1
    assert any(word in done.stderr.lower() for word in (["cuda", "gpu"] if has_gpu else ["cpu"]))
    assert kiln("run", DIGITS, "--input", DEMO / "seven.png", "--effort", 0, "--quiet").stderr == ""


def test_set_and_output_reshape_the_network(kiln, model):
    inputs = conv_inputs()
    got = saved_outputs(
        kiln, model, "--set", "gain=3", "--output", "z", "--output", "active", inputs={"x": inputs["x"]}
    )
    z = expected(model, inputs)["z"]
    assert_same(got, {"z": 2 * z, "active": z / 1.5})


def test_kernels_for_a_gpu_are_built_without_one(kiln):
    kiln("build", echo_model(Path("m.onnx"), [5]), "-o", "m.plan", "--device", "cpu", "--arch", "sm_86")
    tunings = kiln.json("inspect", "m.plan")["tunings"]
    assert [(t["architecture"], t["timed_on"]) for t in tunings if t["kind"] == "cuda"] == [("sm_86", "")]
    assert all(tuning["layers"] for tuning in tunings)


def test_timings_go_to_the_named_cache(kiln):
    kiln("build", DIGITS, "-o", "m.plan", "--device", "cpu", "--timing-cache", "timings")
    assert Path("timings").stat().st_size > 0


def test_the_demo_reads_its_digit_as_pytorch_does(kiln, device):
    words = ["run", DIGITS, "--device", device, "--input", DEMO / "seven.png", "--labels", DEMO / "labels.txt"]
    subprocess.run([sys.executable, DEMO / "check.py"], input=kiln(*words, "--json").stdout, text=True, check=True)
    assert kiln(*words).stdout.splitlines()[1].split()[1:] == ["seven", "(class", "7)"]


def test_bench_reports_latency_memory_and_layers(kiln, device):
    report = kiln.json("bench", DIGITS, "--device", device, "--effort", 0, "--seconds", 0.05, "--profile")
    assert report["device"].startswith(device)
    assert 0 < report["median_ms"] <= report["p90_ms"] <= report["p99_ms"]
    assert report["wall_ms"] * report["runs_per_second"] == pytest.approx(1000)
    assert report["memory_bytes"] > report["weight_bytes"] + report["arena_bytes"]
    assert report["arena_bytes"] >= report["live_peak_bytes"] > 0
    convolutions = [layer for layer in report["layers"] if layer["op"] == "Conv"]
    assert len(convolutions) == 6
    assert {"/0/0.0/Conv", "/1/Relu"} <= set(convolutions[0]["nodes"])
    for layer in convolutions:
        assert layer["kernel"]
        assert layer["share_of_limit"] == pytest.approx(layer["floor_ms"] / layer["ms"])


def test_bench_sizes_random_inputs_as_tuned_or_as_told(kiln, plan):
    assert kiln.json("bench", plan, "--seconds", 0)["shapes"]["x"][0] == 2
    assert kiln.json("bench", plan, "--seconds", 0, "--shape", "x=3x3x5x6")["shapes"] == {"x": [3, 3, 5, 6], "gain": []}
    text = kiln("bench", plan, "--seconds", 0, "--profile").stdout
    assert all(word in text for word in ["median", "p99", "runs/s", "stem/conv", "of limit"])


def test_inspect_describes_a_model(kiln, model):
    report = kiln.json("inspect", model)
    assert report["inputs"][0] == {"name": "x", "type": "f32", "shape": ["batch", 3, "height", "width"]}
    assert report["outputs"][1] == {"name": "a", "type": "f32", "shape": ["batch", 8, 1, 1]}
    assert report["operators"] == {"Conv": 1, "GlobalAveragePool": 1, "Mul": 1, "Relu": 1}
    assert report["parameters"] >= 8 * 27
    text = kiln("inspect", model, "--graph", "--shape", "x=1x3x4x5").stdout
    assert "f32[1, 8, 4, 5]" in text.split("graph:")[1]


def test_inspect_describes_a_plan(kiln, plan):
    report = kiln.json("inspect", plan)
    assert report["options"]["dim batch"] == "1:2:4"
    first = report["tunings"][0]["layers"][0]
    assert first["nodes"][:2] == ["stem/conv", "stem/relu"]
    assert first["kernels"][0] in kiln("inspect", plan).stdout


def test_doctor_covers_both_devices(kiln):
    text = kiln("doctor").stdout.lower()
    assert all(word in text for word in ["processor", "driver", "nvrtc", "cudnn"])
    assert {finding["level"] for finding in kiln.json("doctor")["findings"]} <= {"ok", "note", "problem"}


def test_help_and_version_go_to_standard_output(kiln):
    assert "--precision" in kiln("build", "--help").stdout
    assert kiln("--version").stdout.startswith("kiln ")


def test_a_progress_bar_shows_on_a_terminal_only(kiln):
    words = ["build", DIGITS, "-o", "m.plan", "--device", "cpu", "--timing-cache", "", "--effort", "1"]
    assert "\x1b[K" not in kiln(*words).stderr
    screen, terminal = pty.openpty()
    with subprocess.Popen([kiln.path, *words], stdout=subprocess.DEVNULL, stderr=terminal, env=kiln.env):
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # How a terminal says that it has closed.
            while more := os.read(screen, 4096):
                shown += more
    os.close(screen)
    assert b"[#" in shown
    assert shown.endswith(b"\r\x1b[K")


def test_a_closed_pipe_is_no_failure(kiln, model):
    reader, writer = os.pipe()
    os.close(reader)
    assert kiln("inspect", model, stdout=writer).stderr == ""
    os.close(writer)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
@pytest.mark.parametrize("top", [".venv", "lib"])
def test_libraries_that_a_stranger_left_above_the_command_are_not_opened(kiln, top):
    folder = Path(".venv/lib" if top == ".venv" else "lib", "python3.12/site-packages/nvidia/cuda_nvrtc/lib")
    folder.mkdir(parents=True)
    (folder / "libnvrtc.so.12").touch()
    Path("unpacked").mkdir()
    command = type(kiln)(Path(shutil.copy(kiln.path, "unpacked")).absolute(), Path("cache").absolute())
    assert str(folder.absolute()) in command("doctor", status=None).stdout
    os.chown(top, 4321, 4321)
    assert str(folder.absolute()) not in command("doctor", status=None).stdout

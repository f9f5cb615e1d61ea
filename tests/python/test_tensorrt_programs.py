"""The programs of examples/tensorrt: over a stand-in for the CUDA runtime, and over the real one."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from models import expected, normal, save_model, saved_outputs
from onnx import helper

ROOT = Path(__file__).parents[2]
TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))


@pytest.fixture
def program(kiln, device):
    def with_toolkit(name):
        if not (TOOLKIT / "include/cuda_runtime_api.h").exists():
            pytest.skip("no CUDA toolkit")
        source, generation = name.split("_")
        flags = ["-std=c++11", f"-DKILN_TENSORRT_MAJOR={generation}", "-o", name]
        flags += [f"-I{folder}" for folder in (ROOT / "include", ROOT / "include/kiln/compat", TOOLKIT / "include")]
        for folder in (kiln.path.parent.parent / "lib", TOOLKIT / "lib64"):
            flags += [f"-L{folder}", f"-Wl,-rpath,{folder}"]
        subprocess.run(["g++", ROOT / f"examples/tensorrt/{source}.cpp", *flags, "-lkiln", "-lcudart"], check=True)
        return Path(name).absolute()

    def run(name, *words, status=0):
        if not (kiln.path.parent / name).exists() and device == "cpu":
            pytest.skip("the command under test is not in a build folder")
        path = kiln.path.parent / name if device == "cpu" else with_toolkit(name)
        done = subprocess.run([path, *map(str, words)], capture_output=True, text=True, env=kiln.env)
        assert done.returncode == status, done.stderr
        return done.stderr

    return run


def dense_model(*further, dtype=np.float32):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"]), *further]
    weights = {"w": normal(4, 6).astype(dtype)}
    return save_model(Path("m.onnx"), nodes, {"x": (dtype, [None, 4])}, nodes[-1].output, weights)


def repeat(**attributes):
    return helper.make_node("Repeat", ["y"], ["z"], "head/repeat", domain="any.domain", **attributes)


def index_model():
    nodes = [helper.make_node("Gather", ["w", "x"], ["rows"]), helper.make_node("ArgMax", ["rows"], ["y"], axis=2)]
    return save_model(Path("m.onnx"), nodes, {"x": (np.int64, ["batch", 3])}, ["y"], {"w": normal(10, 7)})


@pytest.mark.parametrize("name", ["bindings_8", "bindings_10"])
def test_bindings_by_index(program, name):
    model, x = dense_model(), normal(5, 4)
    x.tofile("in.raw")
    program(name, model, 5, "in.raw", "out.raw")
    np.testing.assert_allclose(np.fromfile("out.raw", np.float32).reshape(5, 6), x @ normal(4, 6), atol=1e-5)
    assert "9" in program(name, model, 9, "in.raw", "out.raw", status=1)


def test_generation_8_passes_indices_in_32_bits(program):
    model, x = index_model(), np.array([[9, 0, 4], [1, -1, 2]])
    x.astype(np.int32).tofile("in.raw")
    program("bindings_8", model, 2, "in.raw", "out.raw")
    assert np.fromfile("out.raw", np.int32).tolist() == expected(model, {"x": x})["y"].ravel().tolist()
    assert "-DKILN_TENSORRT_MAJOR=8" in program("bindings_10", model, 2, "in.raw", "out.raw", status=1)


def test_so_does_the_command_if_asked(kiln, device):
    model, x = index_model(), np.array([[9, 0, 4]])
    y = saved_outputs(kiln, model, "--index-type", "i32", "--device", device, inputs={"x": x.astype(np.int32)})["y"]
    assert (y.dtype, y.tolist()) == (np.int32, expected(model, {"x": x})["y"].tolist())


def test_tensors_by_name_and_a_plugin_in_another_process(program):
    program("tensors_10", "build", dense_model(repeat(times=3)), "m.plan")
    for batch in (1, 7):
        x = normal(batch, 4)
        x.tofile("in.raw")
        program("tensors_10", "run", "m.plan", batch, "in.raw", "out.raw")
        wanted = np.tile(x @ normal(4, 6), (3, 1))
        np.testing.assert_allclose(np.fromfile("out.raw", np.float32).reshape(-1, 6), wanted, atol=2e-2)


def test_the_workspace_becomes_the_plans_scratch_limit(kiln, program):
    program("tensors_10", "build", dense_model(), "m.plan")
    assert kiln.json("inspect", "m.plan")["options"]["scratch-limit"] == "256.0 MiB"


def test_a_plugin_gets_a_clone_for_each_thread_and_for_greater_shapes():
    folders = [f"-I{ROOT / folder}" for folder in ("include", "include/kiln/compat", "tests/compat")]
    flags = ["-std=c++11", "-pthread", "-DKILN_TENSORRT_MAJOR=8", "-o", "adapter"]
    subprocess.run(["g++", ROOT / "tests/compat/adapter.cpp", *folders, *flags], check=True)
    *runs, refusal = subprocess.check_output(["./adapter"], text=True).splitlines()
    assert runs == [f"clone {clone} has room for {size}" for clone, size in [(1, 2), (2, 5), (2, 5), (3, 3)]]
    assert "int64" in refusal


def test_failures_reach_the_logger(program):
    message = program("tensors_10", "build", dense_model(repeat()), "m.plan", status=1)
    assert "head/repeat" in message
    assert "createPlugin" in message
    later = dense_model(repeat(times=2, plugin_version="2"))
    assert "version 2" in program("tensors_10", "build", later, "m.plan", status=1)
    integers = dense_model(repeat(times=2), dtype=np.int32)
    assert "supportsFormatCombination" in program("tensors_10", "build", integers, "m.plan", status=1)
    fixed = save_model(Path("fixed.onnx"), [helper.make_node("Relu", ["x"], ["y"])], {"x": [1, 4]}, ["y"])
    assert "fixed at 1" in program("tensors_10", "build", fixed, "m.plan", status=1)
    Path("theirs.engine").write_bytes(b"ftrt" + bytes(60))
    assert "source model" in program("tensors_10", "run", "theirs.engine", 1, "in.raw", "out.raw", status=1)

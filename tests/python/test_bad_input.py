"""Bad input gets one message that names the file or node and the remedy, and loses nothing."""

import os
import resource
import zipfile
from pathlib import Path

import numpy as np
import pytest
from models import CPU, DEMO, DIGITS, conv_inputs, echo_model, normal, save_model
from onnx import helper
from PIL import Image

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 102400\n"


def assert_refused(kiln, words, mentions, status=2, **settings):
    done = kiln(*words, status=status, **settings)
    assert not done.stdout
    assert done.stderr.count("kiln: error: ") == 1
    message = done.stderr.split("kiln: error: ")[1]
    assert "internal" not in message
    assert [word for word in mentions if word.lower() not in message.lower()] == [], message


def limited(kind, amount):
    return lambda: resource.setrlimit(kind, (amount, amount))


@pytest.mark.parametrize(
    ("content", "mentions"),
    [
        (b"", ["empty"]),
        (DIGITS.read_bytes()[:50000], ["again"]),
        (LFS_POINTER, ["git lfs pull"]),
        (b"<!DOCTYPE html>\n<html><body>Sign in</body></html>", ["web page", "download"]),
        (b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19.", ["torch", "export"]),
        (bytes(range(256)), ["onnx"]),
        (b"ftrt" + bytes(60), ["TensorRT engine", "source model"]),
        (b"\x08\x01\x10\x01\x1a\x18\x0a\x14tensorflow_extension\x10\x01", ["UFF", "TensorFlow graph"]),
        (b"\x0a\x03net\xa2\x06\x13\x0a\x04conv\x12\x0bConvolution", ["Caffe", "source model"]),
        (b"\x0a\x03net\x12\x0e\x1a\x04conv\x22\x04conv\x28\x04", ["Caffe", "source model"]),
        (b'name: "net"\nlayer {\n  name: "conv"\n  type: "Convolution"\n  top: "conv"\n}\n', ["Caffe", "source model"]),
    ],
    ids=["empty", "cut short", "LFS", "web page", "pickle", "noise", "engine", "UFF", "Caffe", "old Caffe", "prototxt"],
)
@pytest.mark.parametrize("command", ["build -o m.plan", "run", "inspect"])
def test_a_file_that_is_no_model(kiln, command, content, mentions):
    Path("m.bin").write_bytes(content)
    assert_refused(kiln, [*command.split(), "m.bin"], ["m.bin", *mentions])


def test_a_pytorch_checkpoint(kiln):
    with zipfile.ZipFile("m.pt", "w") as archive:
        archive.writestr("m/data.pkl", b"\x80\x02}q\x00.")
    assert_refused(kiln, ["build", "m.pt", "-o", "m.plan"], ["m.pt", "checkpoint", "torch.onnx.export"])


@pytest.mark.parametrize(("name", "cause"), [("absent.onnx", "no such file"), (".", "folder")])
def test_a_path_that_is_no_file(kiln, name, cause):
    assert_refused(kiln, ["bench", name], [name, cause])


def test_an_unknown_operator(kiln):
    model = save_model(Path("m.onnx"), [helper.make_node("Frobnicate", ["x"], ["y"], "neck/odd")], {"x": [2]}, ["y"])
    assert_refused(kiln, ["build", model, "-o", "m.plan", "--no-fallback"], ["m.onnx", "neck/odd", "Frobnicate"])


@pytest.mark.parametrize("share", [0.05, 0.3, 0.6, 0.9])
def test_a_damaged_plan(kiln, plan, share):
    content = bytearray(plan.read_bytes())
    place = int(share * len(content))
    Path("short.plan").write_bytes(content[:place])
    content[place] ^= 1
    Path("flipped.plan").write_bytes(content)
    for name in ["short.plan", "flipped.plan"]:
        assert_refused(kiln, ["bench", name], [name, "again"])


@pytest.mark.parametrize(
    ("change", "mentions"),
    [
        ({"images": normal(1)}, ["in.npz", '"images"', '"x" f32[batch, 3, height, width]']),
        ({"x": None}, ["conv.", '"x"', "--input x=FILE"]),
        ({"x": normal(2, 9, 7, 3)}, ["in.npz", '"x"', "[2, 9, 7, 3]", "[batch, 3, height, width]"]),
        ({"x": normal(3, 9, 7)}, ["in.npz", '"x"', "[3, 9, 7]", "[batch, 3, height, width]"]),
        ({"x": np.zeros((2, 3, 9, 7))}, ["in.npz", '"x"', "f32", "f64", "astype"]),
        ({"x": np.array(["text"])}, ["in.npz", '"x"', "astype"]),
    ],
    ids=["name", "missing", "shape", "rank", "type", "strings"],
)
@pytest.mark.parametrize("source", ["model", "plan"])
def test_a_wrong_input(kiln, request, source, change, mentions):
    np.savez("in.npz", **{name: value for name, value in (conv_inputs() | change).items() if value is not None})
    words = ["run", request.getfixturevalue(source), "--device", "cpu", "--inputs", "in.npz", "--save", "out.npz"]
    assert_refused(kiln, words, mentions)
    assert list(Path().glob("out*")) == []


def test_a_size_outside_the_plans_range(kiln, plan):
    np.savez("in.npz", **conv_inputs(batch=5))
    assert_refused(kiln, ["run", plan, "--inputs", "in.npz"], ['"x"', "batch", "5", "4", "--dim"])


def test_raw_bytes_of_the_wrong_size(kiln):
    Path("x.bin").write_bytes(bytes(6))
    words = ["run", echo_model(Path("m.onnx"), [2, 3]), *CPU, "--input", "x.bin"]
    assert_refused(kiln, words, ["x.bin", "f32[2, 3]", "24 bytes", "has 6"])


@pytest.mark.parametrize("name", ["x.npz", "x.npy", "x.png", "x.jpg", "x.bmp"])
def test_an_input_file_cut_short(kiln, name):
    x = normal(1, 1, 16, 16)
    np.savez("x.npz", x=x)
    np.save("x.npy", x)
    for image in ["x.png", "x.jpg", "x.bmp"]:
        Image.fromarray(np.uint8(abs(x[0, 0]) * 50)).save(image)
    content, model = Path(name).read_bytes(), echo_model(Path("m.onnx"), list(x.shape))
    for length in [0, 3, 20, len(content) // 2, len(content) - 40]:
        Path(name).write_bytes(content[:length])
        assert_refused(kiln, ["run", model, *CPU, "--inputs" if name == "x.npz" else "--input", name], [name])


def test_an_image_for_an_input_that_cannot_take_it(kiln):
    image = ["--input", DEMO / "seven.png"]
    assert_refused(kiln, ["run", echo_model(Path("m.onnx"), [1, 9]), *image], ["seven.png", "[N, C, H, W]"])
    assert_refused(kiln, ["run", echo_model(Path("m.onnx"), [2, 3, 4, 4]), *image], ["seven.png", "batch of 2"])


def test_labels_of_another_model(kiln):
    Path("pets.txt").write_text("cat\ndog\n")
    words = ["run", DIGITS, *CPU, "--input", DEMO / "seven.png", "--labels", "pets.txt"]
    assert_refused(kiln, words, ["pets.txt", "2 labels", "f32[1, 10]"])


@pytest.mark.parametrize(
    ("option", "mentions"),
    [
        ("--precision fp8", ["fp8", "fp32, tf32, fp16"]),
        ("--effort 9", ["--effort", "0, 1, 2, 3"]),
        ("--threads -1", ["--threads"]),
        ("--device tpu", ["tpu", "cuda"]),
        ("--arch sm_1", ["sm_1"]),
        ("--shape image=1x-3", ["--shape", "8x3x224x224"]),
        ("--shape picture=1x1x16x16", ["picture", "image"]),
        ("--shape image=1x2x16x16", ["image"]),
        ("--dim batch=8:4:1", ["--dim", "least"]),
        ("--dim bath=1:2:3", ["bath", "batch"]),
        ("--set training=false", ["training", "image"]),
        ("--output nothing", ["nothing"]),
        ("--mean 1,2", ["--mean", "three"]),
        ("--std 0", ["--std"]),
        ("--fast", ["--fast", "kiln build --help"]),
    ],
)
def test_a_wrong_option(kiln, option, mentions):
    assert_refused(kiln, ["build", DIGITS, "-o", "m.plan", *CPU, *option.split()], mentions)
    assert list(Path().iterdir()) == []


def test_a_missing_or_unknown_command(kiln):
    assert_refused(kiln, [], ["build", "--help"])
    assert_refused(kiln, ["bake", "m.onnx"], ["bake", "no command", "--help"])


def test_a_plan_cannot_be_built_differently(kiln, plan):
    assert_refused(kiln, ["bench", plan, "--precision", "fp16"], ["conv.plan", "--precision", "kiln build"])
    assert_refused(kiln, ["build", plan, "-o", "m.plan"], ["conv.plan", "kiln run"])


def test_a_gpu_that_is_not_there(kiln):
    done = kiln("bench", DIGITS, "--device", "cuda:99", status=None)
    assert done.returncode in (2, 3)
    assert "--device" in done.stderr


def test_too_little_memory(kiln, plan):
    words = ["bench", plan, "--device", "cpu", "--threads", 2, "--shape", "x=4x3x4000x4000"]
    assert_refused(kiln, words, ["conv.plan", "memory", "smaller"], 3, preexec_fn=limited(resource.RLIMIT_AS, 1 << 29))


@pytest.mark.parametrize("megabytes", [32, 96])
def test_too_little_memory_at_any_stage_names_the_model(kiln, megabytes):
    nodes = [helper.make_node("Neg", ["w"], ["v"]), helper.make_node("MatMul", ["x", "v"], ["y"])]
    model = save_model(Path("m.onnx"), nodes, {"x": [1, 4096]}, ["y"], {"w": np.ones((4096, 4096), np.float32)})
    words = ["bench", model, *CPU, "--threads", 1]
    assert_refused(
        kiln, words, ["m.onnx", "free some memory"], 3, preexec_fn=limited(resource.RLIMIT_AS, megabytes << 20)
    )


def test_a_failed_build_leaves_the_plan_as_it_was(kiln):
    Path("m.plan").write_bytes(b"earlier")
    Path("bad.onnx").write_bytes(LFS_POINTER)
    assert_refused(kiln, ["build", "bad.onnx", "-o", "m.plan"], ["bad.onnx"])
    full_disk = limited(resource.RLIMIT_FSIZE, 10000)
    assert_refused(kiln, ["build", DIGITS, "-o", "m.plan", *CPU], ["m.plan", "write", "room"], 3, preexec_fn=full_disk)
    assert Path("m.plan").read_bytes() == b"earlier"
    assert sorted(path.name for path in Path().iterdir()) == ["bad.onnx", "m.plan"]


def test_a_destination_that_would_lose_work(kiln):
    model = echo_model(Path("m.onnx"), [2])
    content = model.read_bytes()
    assert_refused(kiln, ["build", model, "-o", "./m.onnx"], ["m.onnx", "another name"])
    assert_refused(kiln, ["build", model, "-o", "absent/m.plan"], ["absent/m.plan", "write"])
    assert model.read_bytes() == content


def test_results_that_cannot_be_written(kiln):
    full = os.open("/dev/full", os.O_WRONLY)
    assert_refused(kiln, ["inspect", DIGITS], ["standard output"], 3, stdout=full)
    os.close(full)


@pytest.mark.parametrize(
    ("change", "option", "mentions"),
    [
        ({"c": normal(1)}, "", ['"c"']),
        ({"a": normal(2, 5)}, "", ["in.npz", '"a"', "[2, 5]"]),
        ({"a": normal(2, 4).astype(np.float64)}, "", ["in.npz", '"a"', "f64"]),
        ({"a": normal(4, 4)}, "", ['"n"', "agree"]),
        ({"a": normal(3, 4), "b": normal(3, 4)}, "", ['node "fold"', "n = 3"]),
        ({}, "--dim n=4:4:8", ['"n"', "from 4 to 8"]),
        ({}, "--labels absent.txt", ["absent.txt"]),
        ({}, "--labels pets.txt", ["pets.txt", "f32[1, 8]"]),
        ({}, "--save absent/out.npz", ["absent/out.npz"]),
        ({"a": None}, f"--input a={DEMO / 'seven.png'}", ["seven.png", "image"]),
    ],
    ids=["name", "shape", "type", "disagreement", "check", "range", "no labels", "other labels", "save", "image"],
)
def test_a_run_is_refused_before_its_build(kiln, change, option, mentions):
    """A build that started would fail first, for want of its device."""
    nodes = [helper.make_node("Add", ["a", "b"], ["sum"]), helper.make_node("Reshape", ["sum", "to"], ["y"], "fold")]
    model = save_model(Path("m.onnx"), nodes, {"a": ["n", 4], "b": ["n", 4]}, ["y"], {"to": np.array([-1, 8])})
    inputs = {"a": normal(2, 4), "b": normal(2, 4)} | change
    np.savez("in.npz", **{name: value for name, value in inputs.items() if value is not None})
    Path("pets.txt").write_text("cat\ndog\n")
    assert_refused(kiln, ["run", model, "--device", "cuda:99", "--inputs", "in.npz", *option.split()], mentions)


@pytest.mark.parametrize("option", ["--input x.npy", "--input x=x.npy", "--inputs x.npz"])
def test_outputs_do_not_replace_inputs(kiln, option):
    np.save("x.npy", normal(2))
    np.savez("x.npz", x=normal(2))
    words = ["run", echo_model(Path("m.onnx"), [2]), *option.split(), "--save", option[-5:]]
    assert_refused(kiln, words, [option[-5:], "another name"])


@pytest.mark.parametrize("option", ["build -o", "run --save", "run --labels", "bench --inputs"])
def test_an_empty_file_name(kiln, option):
    command, flag = option.split()
    assert_refused(kiln, [command, DIGITS, flag, ""], [flag, "empty"])


def test_an_empty_value_does_not_take_the_next_word(kiln):
    """A script's unset variable gives one."""
    assert_refused(kiln, ["run", DIGITS, "--save=", "--json"], ["--save", "empty"])
    kiln("build", DIGITS, "-o", "m.plan", "--device", "cpu", "--timing-cache=", "--memory-limit=200M", "--json=")
    assert "memory-limit" in kiln.json("inspect", "m.plan")["options"]


@pytest.mark.parametrize("seconds", ["nan", "-1", "1e9", ""])
def test_a_time_that_cannot_be_measured(kiln, seconds):
    assert_refused(kiln, ["bench", DIGITS, "--seconds", seconds], ["--seconds"])


def test_colour_statistics_for_a_grey_input(kiln):
    words = ["run", DIGITS, "--input", DEMO / "seven.png", "--mean", "0.5,0.4,0.3"]
    assert_refused(kiln, words, ["--mean", "one channel"])

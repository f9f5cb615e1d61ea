"""Plugins from a library, in Python and as CUDA source."""

import contextlib
import runpy
import shutil
import subprocess
from pathlib import Path

import kilnrt
import numpy as np
import pytest
from kilnrt.plugins import FromData, Launch, Spec
from models import MODELS, ROOT, assert_same, expected, normal, save_model, saved_outputs
from onnx.helper import make_node

EXAMPLES = ROOT / "examples/plugins"
X = {"x": np.abs(normal(3, 5))}


@pytest.fixture
def library(kiln):
    return lambda kind="assorted": kiln.path.parent.parent / f"lib/lib{kind}_plugins.so"


@pytest.fixture(autouse=True)
def no_plugin_outlives_a_test():
    yield
    for domain, name in [("test", "Op"), ("", "Resize"), ("", "Relu"), ("", "RoiAlign")]:
        with contextlib.suppress(kilnrt.InputError):
            kilnrt.plugins.unregister(name, domain=domain)


def around(op, outputs=("y",), **attributes):
    """The operator between two of Kiln's own."""
    nodes = [
        make_node("Add", ["x", "x"], ["twice"], "before"),
        make_node(op, ["twice"], [f"{name} inside" for name in outputs], "middle", domain="test", **attributes),
        *(make_node("Neg", [f"{name} inside"], [name]) for name in outputs),
    ]
    return save_model(Path("m.onnx"), nodes, {"x": ["rows", 5]}, list(outputs))


def test_a_plan_records_its_plugins_and_never_opens_one_itself(kiln, device, library):
    kiln("build", around("Scale", ("y", "sums"), gain=1.5), "-o", "m.plan", "--plugin", library(), "--device", device)
    got = saved_outputs(kiln, "m.plan", "--plugin", library(), inputs=X)
    assert_same(got, {"y": -3 * X["x"], "sums": -3 * X["x"].sum(1)})
    missing = kiln("run", "m.plan", "--inputs", "in.npz", status=2).stderr
    assert all(words in missing for words in ('"test.Scale"', '"middle"', "--plugin"))
    assert (
        "version 2 is loaded"
        in kiln("run", "m.plan", "--inputs", "in.npz", "--plugin", library("later"), status=2).stderr
    )
    kiln("diff", "m.onnx", "--inputs", "in.npz", "--plugin", library(), "--device", device)


def test_a_size_may_depend_on_data(device, library):
    engine = kilnrt.build(around("Positives"), device=device, plugins=[library()])
    for x in (normal(4, 5), normal(9, 5), -X["x"]):
        assert_same(engine.run(x), {"y": -2 * x[x > 0]})


def test_a_native_plugin_that_fails_is_named_and_the_engine_lives_on(device, library):
    engine = kilnrt.build(around("Scale", ("y", "sums")), device=device, plugins=[library()])
    with pytest.raises(kilnrt.InputError, match=r'"middle".*"test.Scale" failed: the first element is negative'):
        engine.run(-X["x"])
    np.testing.assert_allclose(engine.run(X)["y"], -2 * X["x"])
    with pytest.raises(kilnrt.InputError, match=r'"test.Scale" failed: the gain must not be 0'):
        kilnrt.build(around("Scale", ("y", "sums"), gain=0.0), device=device, plugins=[library()])
    with pytest.raises(kilnrt.InputError, match=r'"test.Positives" gave output 0 the shape \[15, 15\]'):
        kilnrt.build(around("Positives", rank=2), device=device, plugins=[library()]).run(X)


def test_what_is_no_library_of_this_abi_is_refused(kiln, library):
    Path("short.so").write_bytes(library().read_bytes()[:4096])
    refusals = {
        library("other_abi"): '"Scale" was built for version 2 of the plugin ABI',
        "short.so": "cut short",
        around("Scale"): "no shared library",
        "./absent.so": "absent.so",
        kiln.path.parent.parent / "lib/libkiln.so": "no function kiln_plugins",
    }
    for path, message in refusals.items():
        assert message in kiln("check", "m.onnx", "--plugin", path, status=2).stderr


def test_a_python_function_works_on_the_engines_memory(device):
    seen = []

    @kilnrt.plugin("Op", domain="test", shapes=lambda x, times: (x.shape[0] * times, x.shape[1]))
    def repeat(x, *, times, label, weights, out):
        seen.append((label, weights, x.flags.owndata, x.flags.writeable, out.flags.owndata))
        out[...] = np.tile(x, (times, 1))

    engine = kilnrt.build(around("Op", times=2, label="twice", weights=[0.5, 2.0]), device=device)
    kilnrt.plugins.unregister("Op", domain="test")
    assert_same(engine.run(X), {"y": np.tile(-2 * X["x"], (2, 1))})
    assert seen == [("twice", [0.5, 2.0], False, False, False)]


def test_a_python_function_may_return_several_results_of_any_size(device):
    @kilnrt.plugin("Op", domain="test", shapes=lambda x: [Spec([FromData(4)], np.int64), ()])
    def large(x):
        return np.flatnonzero(x > 1), x.max()

    got = kilnrt.build(around("Op", ("places", "most")), device=device).run(X)
    assert_same(got, {"places": -np.flatnonzero(X["x"] > 0.5), "most": np.asarray(-2 * X["x"].max())})


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda x: 1 / 0, "ZeroDivisionError.*test_plugins.py"),
        (lambda x: x[:2], r"the shape \[2, 5\], but its shape rule said \[3, 5\]"),
        (lambda x: x > 0, "is bool"),
        (lambda x: None, "must return 1"),
    ],
)
def test_a_python_plugin_that_fails_is_named_and_the_engine_lives_on(device, result, message):
    kilnrt.plugin("Op", domain="test")(lambda x: result(x) if len(x) == 3 else x)
    engine = kilnrt.build(around("Op"), device=device)
    with pytest.raises(kilnrt.InputError, match=f'"middle".*"test.Op".*{message}'):
        engine.run(X)
    assert_same(engine.run(X["x"][:1]), {"y": -2 * X["x"][:1]})


def test_an_attribute_that_the_function_does_not_take_stops_the_build():
    kilnrt.plugin("Op", domain="test")(lambda x: x)
    with pytest.raises(kilnrt.InputError, match="alpha"):
        kilnrt.build(around("Op", alpha=2), device="cpu")


def test_a_plugin_may_replace_an_operator_or_decline():
    kilnrt.plugin("Relu", shapes=lambda x: x.shape if x.shape[1] == 5 else None)(lambda x: x + 100)
    for width, shift in ((5, 100), (4, 0)):
        model = save_model(Path("m.onnx"), [make_node("Relu", ["x"], ["y"])], {"x": [3, width]}, ["y"])
        assert_same(kilnrt.build(model, device="cpu").run(X["x"][:, :width]), {"y": X["x"][:, :width] + shift})


def resizing_model():
    nodes = [
        make_node("Conv", ["x", "w"], ["features"], "conv"),
        make_node("Shape", ["features"], ["kept"], end=2),
        make_node("Concat", ["kept", "sides"], ["sizes"], axis=0),
        make_node("Resize", ["features", "", "", "sizes"], ["resized"], "resize", mode="linear"),
        make_node("Tanh", ["resized"], ["y"], "after"),
    ]
    weights = {"w": normal(8, 3, 3, 3) / 5, "sides": np.array([23, 6])}
    return save_model(Path("resize.onnx"), nodes, {"x": ["batch", 3, 12, 11]}, ["y"], weights)


def assert_resizes_as_the_operator_does(kiln, device, **options):
    """Gives the operator's outputs, and the inputs."""
    inputs = {"x": normal(2, 3, 12, 11)}
    want = saved_outputs(kiln, resizing_model(), "--device", device, "--effort", 0, inputs=inputs)
    assert_same(want, expected("resize.onnx", inputs))
    engine = kilnrt.build("resize.onnx", device=device, **options)
    for _ in range(3):
        assert_same(engine.run(inputs), want, 1e-5)
    assert b"Plugin" in bytes(engine.plan)
    engine.save("resize.plan")
    return want, inputs


@pytest.mark.parametrize(("name", "most_lines"), [("resize.cu", 80), ("resize.py", 15), ("resize_source.py", 30)])
def test_the_examples_are_short(name, most_lines):
    assert len((EXAMPLES / name).read_text().splitlines()) <= most_lines


def test_the_native_example(kiln, device):
    if device == "cuda" and not shutil.which("nvcc"):
        pytest.skip("no nvcc")
    compiler = ["nvcc", "-Xcompiler", "-fPIC"] if device == "cuda" else ["g++", "-fPIC", "-x", "c++"]
    subprocess.run(
        [*compiler, "-std=c++20", "-shared", "-I", ROOT / "include", EXAMPLES / "resize.cu", "-o", "resize.so"],
        check=True,
    )
    assert_resizes_as_the_operator_does(kiln, device, plugins=[Path("resize.so").absolute()])
    assert len(kiln.json("inspect", "resize.plan")["pieces"]) == 1


@pytest.mark.large
def test_the_python_example(kiln, device):
    runpy.run_path(str(EXAMPLES / "resize.py"))
    assert_resizes_as_the_operator_does(kiln, device)


def test_the_source_example_needs_no_file_beside_its_plan(kiln, has_gpu):
    runpy.run_path(str(EXAMPLES / "resize_source.py"))
    if has_gpu:
        want, inputs = assert_resizes_as_the_operator_does(kiln, "cuda")
        assert_same(saved_outputs(kiln, "resize.plan", inputs=inputs), want, 1e-5)
    plan = kilnrt.Network.load(resizing_model()).build(device="cpu", architectures=["sm_86"], effort=0)
    assert b".text.resize" in bytes(plan)
    with pytest.raises(kilnrt.InputError, match='"Resize" has no function for the CPU'):
        kilnrt.Engine(plan, device="cpu")


@pytest.mark.parametrize(
    ("kernel", "message"),
    [("(const float* x, float* y) { y[0] = z; }", '"z" is undefined'), ("(const float* x) {}", "1 inputs, 1 outputs")],
)
def test_source_that_does_not_fit_is_refused(kernel, message):
    kilnrt.cuda_plugin("Op", f'extern "C" __global__ void op{kernel}', domain="test")(lambda x: Launch(x.shape, 1, 1))
    with pytest.raises(kilnrt.InputError, match=f'(?s)"test.Op" does not compile.*{message}'):
        kilnrt.Network.load(around("Op")).build(device="cpu", architectures=["sm_86"], effort=0)


@pytest.mark.large
@pytest.mark.parametrize("arrays", ["torch", "cupy"])
@pytest.mark.usefixtures("gpu")
def test_frameworks_work_in_order_with_the_engines_stream(arrays):
    pytest.importorskip(arrays)
    kilnrt.plugin("Op", domain="test", arrays=arrays)(lambda x: x * x)
    engine = kilnrt.build(around("Op"), device="cuda")
    for rows in (3, 1 << 20, 1 << 20):
        x = normal(rows, 5)
        assert_same(engine.run(x), {"y": -4 * x * x})


@pytest.mark.large
def test_faster_rcnn_finds_the_same_with_its_roi_align_replaced(device):
    import torch
    import torchvision
    from applications import MOST_ERROR, error_of, exported

    folder = exported("faster_rcnn", MODELS, seeded=device == "cuda")
    calls = []

    def shapes(image, boxes, _images, output_height, output_width):
        return boxes.shape[0], image.shape[1], output_height, output_width

    @kilnrt.plugin("RoiAlign", arrays="torch", shapes=shapes)
    def roi_align(image, boxes, images, *, output_height, output_width, spatial_scale, sampling_ratio, **others):
        calls.append(len(boxes))
        aligned = others.get("coordinate_transformation_mode") == "half_pixel"
        regions = torch.cat([images[:, None].float(), boxes], 1)
        return torchvision.ops.roi_align(
            image, regions, (output_height, output_width), spatial_scale, sampling_ratio, aligned
        )

    got = kilnrt.build(folder / "model.onnx", device=device, effort=0).run(dict(np.load(folder / "inputs.npz")))
    assert sum(calls) > 0
    assert error_of(got, dict(np.load(folder / "expected.npz"))) <= MOST_ERROR

"""kilnrt with arrays in host memory."""

import gc
import logging
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kilnrt
import ml_dtypes
import numpy as np
import onnx
import pytest
from models import DEMO, DIGITS, QUICK, assert_same, conv_inputs, conv_model, echo_model, expected, normal, save_model
from onnx import helper
from PIL import Image


def echo(shape, dtype=np.float32, device="cpu", **options):
    return kilnrt.build(echo_model(Path("echo.onnx"), shape, dtype), device=device, effort=0, **options)


@pytest.fixture(scope="module")
def engine(model):
    return kilnrt.build(model, **QUICK)


def test_build_save_load_run(model, device):
    built = kilnrt.build(model, device=device, effort=0, dims={"batch": (1, 2, 4)})
    built.save("m.plan")
    engine = kilnrt.load("m.plan", device=device)
    assert engine.device.startswith(device)
    for batch in (2, 1, 4):
        assert_same(engine.run(conv_inputs(batch)), expected(model, conv_inputs(batch)))
    with pytest.raises(kilnrt.InputError, match="batch"):
        engine.run(conv_inputs(5))


def test_models_and_plans_come_from_memory_too(model, engine):
    want = engine.run(conv_inputs())
    sources = [model.read_bytes(), bytearray(model.read_bytes()), onnx.load(model), kilnrt.Network.load(str(model))]
    engines = [kilnrt.build(source, **QUICK) for source in sources]
    engines += [kilnrt.load(bytes(engine.plan)), kilnrt.Engine(pickle.loads(pickle.dumps(engine.plan)), threads=1)]
    for other in engines:
        assert_same(other.run(conv_inputs()), want, 0)


def test_the_command_and_the_package_read_each_other(kiln, model, plan, engine):
    assert_same(kilnrt.load(plan).run(conv_inputs()), expected(model, conv_inputs()))
    engine.save("m.plan")
    done = subprocess.run([sys.executable, "-m", "kilnrt", "inspect", "m.plan"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, kiln("inspect", "m.plan").stdout)
    assert kilnrt.__version__ in kiln("--version").stdout


def test_ports(model, engine):
    x, gain = kilnrt.Port("x", np.dtype("f4"), ("batch", 3, "height", "width")), kilnrt.Port("gain", np.dtype("f4"), ())
    assert engine.inputs == kilnrt.Network.load(model).inputs == (x, gain)
    assert [str(port) for port in engine.outputs][1] == '"a" float32[batch, 8, 1, 1]'


def test_options_take_python_values(model):
    options = {"shapes": {"x": (1, 3, 4, 5)}, "constants": {"gain": 2.5}, "outputs": ["features", "z"]}
    engine = kilnrt.build(model, io_type="f16", io_layout="nhwc", threads=1, timing_cache=None, **options, **QUICK)
    assert engine.inputs == (kilnrt.Port("x", np.dtype("f2"), (1, 4, 5, 3)),)
    got = engine.run(normal(1, 4, 5, 3).astype("f2"))
    assert list(got) == ["features", "z"]
    np.testing.assert_allclose(got["z"], 2.5 * np.maximum(got["features"], 0), 2e-3)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"precison": "fp16"}, TypeError, "no option 'precison'.*precision"),
        ({"shapes": [1, 3, 4, 4]}, TypeError, "shapes must be Mapping"),
        ({"precision": "fp12"}, kilnrt.InputError, "fp32, tf32, fp16"),
        ({"dims": {"batch": (4, 2, 1)}}, ValueError, "least, usual and greatest"),
        ({"device": "cuda:99"}, kilnrt.MachineError, "cpu"),
        ({"outputs": ["z\0"]}, kilnrt.InputError, "null character"),
        ({"example_inputs": 1}, TypeError, "PyTorch module"),
    ],
)
def test_bad_options(model, options, error, words):
    with pytest.raises(error, match=words):
        kilnrt.build(model, **options)


def test_bad_files(model, plan):
    for call, words in [
        (lambda: kilnrt.build("missing.onnx"), "missing.onnx"),
        (lambda: kilnrt.build(b""), "model in memory"),
        (lambda: kilnrt.build(plan), "is a plan"),
        (lambda: kilnrt.load(model), "conv.onnx"),
        (lambda: kilnrt.load(plan.read_bytes()[:-9]), "plan in memory"),
    ]:
        with pytest.raises(kilnrt.InputError, match=words):
            call()


def test_a_model_that_is_written_over_is_not_saved_as_a_plan():
    path = conv_model(Path("m.onnx"))
    engine = kilnrt.build(path, **QUICK)
    want = engine.run(conv_inputs())
    echo_model(path, [1])
    assert_same(engine.run(conv_inputs()), want, 0)
    with pytest.raises(kilnrt.InputError, match=r"m\.onnx has been written to"):
        engine.save("m.plan")


def test_inputs_go_by_name_or_place(engine):
    x, gain = conv_inputs().values()
    want = engine.run({"gain": gain, "x": x})
    for got in (engine.run(x, gain), engine.run([x, 1.5]), engine.run({0: x, 1: np.float32(1.5)})):
        assert_same(got, want, 0)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            {"x": np.zeros((1, 3, 2, 2))},
            r'input "x": float32\[batch.* but float64\[1, 3, 2, 2\].*convert it to float32',
        ),
        ({"x": np.zeros((1, 3, 2, 2), "i4")}, "int32"),
        ({"x": np.zeros((1, 4, 2, 2), "f4")}, '"x"'),
        ({"x": np.zeros((3, 2, 2), "f4")}, '"x"'),
        ({"x": None}, "object"),
        ({"x": [[1], [1, 2]]}, "no array of float32"),
        ({"gain": "1.5"}, "str"),
        ({"gain": np.float64(1)}, "float64"),
        ({"y": 0}, 'no input "y"; the network has "x" float32'),
    ],
)
def test_a_bad_input_is_named_and_harms_nothing(model, engine, change, words):
    with pytest.raises(kilnrt.InputError, match=words):
        engine.run(conv_inputs() | change)
    assert_same(engine.run(conv_inputs()), expected(model, conv_inputs()))


def test_an_input_of_an_earlier_run_never_stands_in(engine):
    engine.run(conv_inputs())
    with pytest.raises(kilnrt.InputError, match='no value was given for input "gain"'):
        engine.run({"x": conv_inputs()["x"]})


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OldDLPack(OnlyDLPack):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


def test_every_layout_in_memory_is_read_rightly(device):
    engine, x = echo(["n", "m"], device=device), normal(6, 8)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), "f4", offset=1).reshape(6, 8)
    for given in (x.T, x[::-2, 1::3], np.broadcast_to(x[0], (3, 8)), x.astype(">f4"), x.astype(">f4").T, unaligned):
        assert_same(engine.run(given), {"y": np.array(given, "f4")}, 0)
    for kind in (OnlyDLPack, OldDLPack):
        assert_same(engine.run(kind(x[1::2, ::-1].T)), {"y": x[1::2, ::-1].T}, 0)


@pytest.mark.parametrize("dtype", [*"?bhilBHILefd", ml_dtypes.bfloat16])
def test_every_type(dtype):
    x = np.array([0, 1, 100]).astype(dtype)
    y = echo([3], dtype).run(x)["y"]
    assert (y.dtype, y.tobytes()) == (x.dtype, x.tobytes())


def test_scalars_and_empty_arrays(device):
    assert_same(echo([], np.int64, device).run(2**62 + 1), {"y": np.array(2**62 + 1)}, 0)
    assert_same(echo([0, 2], device=device).run(np.zeros((0, 2), "f4")), {"y": np.zeros((0, 2), "f4")})


def test_python_numbers_are_never_cut():
    engine = echo([2], np.uint8)
    assert engine.run({"x": [1, 255]})["y"].tolist() == [1, 255]
    for numbers in ([1, 256], [1, -1], [1.5, 2]):
        with pytest.raises(kilnrt.InputError, match="uint8"):
            engine.run({"x": numbers})


def test_results_outlive_later_runs_and_the_engine(device):
    engine = echo(["n"], device=device)
    results = [engine.run(np.full(9 - i // 3, i, "f4"))["y"][::2] for i in range(12)]
    del engine
    gc.collect()
    assert [set(y.tolist()) for y in results] == [{i} for i in range(12)]
    assert results[0].flags.writeable


def test_shapes_that_depend_on_data(device):
    path = save_model(Path("m.onnx"), [helper.make_node("NonZero", ["x"], ["at"])], {"x": [9]}, ["at"])
    engine = kilnrt.build(path, device=device, effort=0)
    inputs = [(np.arange(9) < count).astype("f4") for count in (3, 0, 9, 1)]
    for x, got in zip(inputs, [engine.run(x) for x in inputs], strict=True):
        assert_same(got, {"at": np.array(x.nonzero())})
    assert engine.run(inputs[0], out=np.zeros((1, 3), "i8"))["at"].tolist() == [[0, 1, 2]]
    with pytest.raises(kilnrt.InputError, match=r"is int64\[1, 9\], but `out` gives int64\[1, 3\]"):
        engine.run(inputs[2], out=np.zeros((1, 3), "i8"))


def test_a_rank_that_depends_on_data(device):
    node = helper.make_node("ReduceMax", ["x", "axes"], ["y"], keepdims=0)
    model = onnx.load(save_model(Path("m.onnx"), [node], {"x": [2, 3, 4], "axes": (np.int64, ["n"])}, ["y"]))
    model.opset_import[0].version = 18
    engine, x = kilnrt.build(model, device=device, effort=0), normal(2, 3, 4)
    assert engine.outputs[0].shape is None
    for axes in ([1], [0, 2], [1]):
        assert_same(engine.run(x, axes), {"y": x.max(tuple(axes))}, 0)


def test_out_receives_results(model, engine):
    want = expected(model, conv_inputs())
    z = np.zeros(want["z"].shape[::-1], "f4").T
    got = engine.run(conv_inputs(), out={"z": z})
    assert got["z"] is z
    assert_same(got, want)
    for bad, words in [(z[:1], r"`out` gives float32\[1,"), (z.astype("f8"), "float64"), (z.tolist(), "float64")]:
        with pytest.raises(kilnrt.InputError, match=words):
            engine.run(conv_inputs(), out={"z": bad})
    with pytest.raises(kilnrt.InputError, match="read-only"):
        engine.run(conv_inputs(), out={"z": np.broadcast_to(z, z.shape)})


def test_threads_share_an_engine(model, device):
    engine = kilnrt.build(model, device=device, effort=0)
    inputs = [conv_inputs(1 + i % 3, 5 + i % 4) for i in range(24)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(engine.run, inputs))
    for given, got in zip(inputs, results, strict=True):
        assert_same(got, engine.run(given), 0)


def test_other_threads_run_during_a_run():
    """Python never takes the GIL from a thread here, so the other one counts only if Kiln lets go of it."""
    network = kilnrt.Network()
    x = network.input("x", np.float32, [256, 256])
    network.output("y", network.matmul(x, x))
    context = kilnrt.Context(kilnrt.build(network, **QUICK))
    context.set_input("x", normal(256, 256))
    go, seen, interval = threading.Lock(), [], sys.getswitchinterval()
    go.acquire()
    other = threading.Thread(target=lambda: seen.append(go.acquire()))
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.release()
        assert any(context.run() or seen for _ in range(5000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_a_context_step_by_step(model, engine):
    context, inputs = kilnrt.Context(engine), conv_inputs()
    z = np.zeros((2, 8, 9, 7), "f4")
    context.bind("x", inputs["x"])
    context.set_input(1, 1.5)
    context.bind("z", z)
    assert (context.input_shape("x"), context.output_shape("a")) == ((2, 3, 9, 7), (2, 8, 1, 1))
    for _ in range(2):
        inputs["x"] += 1  # It is bound, not copied.
        context.enqueue()
        context.wait()
        assert_same({"z": z, "a": context.output("a")}, expected(model, inputs))
    with pytest.raises(kilnrt.InputError, match="bound"):
        context.take_output("z")
    with pytest.raises(kilnrt.InputError, match='input "x": its elements are not contiguous'):
        context.bind_input("x", inputs["x"][:, :, ::2])
    context.bind_input("x", None)
    with pytest.raises(kilnrt.InputError, match='"x" has no data'):
        context.run()


def test_images():
    assert np.argmax(*kilnrt.build(DIGITS, **QUICK).run(Image.open(DEMO / "seven.png")).values()) == 7
    context = kilnrt.Context(echo(["n", 3, 4, 5], scale=0.5, mean=[1, 2, 3], std=2))
    rgb = np.random.default_rng(0).integers(0, 256, (4, 5, 3), np.uint8)
    want = ((rgb * 0.5 - [1, 2, 3]) / 2).transpose(2, 0, 1)
    for images, order in [([rgb, Image.fromarray(rgb).convert("RGBA")], "rgb"), ([rgb[..., ::-1]], "bgr")]:
        context.set_images("x", images, order)
        context.run()
        np.testing.assert_allclose(context.output("y"), [want] * len(images), 1e-6)
    with pytest.raises(kilnrt.InputError, match=r"not float32\[4, 5, 3\]"):
        context.set_image("x", rgb.astype("f4"))


def test_layers():
    net = kilnrt.Network()
    x, w, table = normal(2, 4, 6, 6), normal(6, 2, 1, 1), normal(9, 5)
    y = net.conv(net.input("x", "float32", ["n", 4, 6, 6]), net.constant(w), groups=2)
    y = net.pool("max", net.elementwise("relu", y), (2, 2), stride=(2, 2))
    y = net.matmul(net.reshape(y, (0, 6, -1)), net.constant(table))
    y = net.concat([net.softmax(y), net.slice(net.norm(y), -1, 1, 2)], -1)
    y = net.gather(net.transpose(y, (0, 2, 1)), net.constant(np.array([6, 0])), 1)
    net.output("y", y)
    net.output("best", net.cast(net.reduce("arg_max", y, [2]), np.int32))
    got = kilnrt.build(net, **QUICK).run(x)

    v = np.einsum("ngchw,gfc->ngfhw", x.reshape(2, 2, 2, 6, 6), w.reshape(2, 3, 2))
    v = np.maximum(v, 0).reshape(2, 6, 3, 2, 3, 2).max((3, 5)).reshape(2, 6, 9) @ table
    normed = (v - v.mean(-1, keepdims=True)) / np.sqrt(v.var(-1, keepdims=True) + 1e-5)
    want = np.stack([normed[..., 2], (np.exp(v) / np.exp(v).sum(-1, keepdims=True))[..., 0]], 1)
    assert_same(got, {"y": want, "best": want.argmax(2, keepdims=True).astype("i4")})

    net.set_scope("head/")
    with pytest.raises(kilnrt.InputError, match="head/"):
        net.matmul(y, y)
    with pytest.raises(kilnrt.InputError, match="another network"):
        kilnrt.Network().softmax(y)


def test_messages_go_to_logging(model, caplog):
    with caplog.at_level(logging.INFO, "kilnrt"):
        kilnrt.build(model, precision="fp16", **QUICK)
    assert "the CPU computes in FP32" in caplog.text


def test_progress_can_stop_a_build(model):
    options = {"device": "cpu", "effort": 1, "timing_cache": "", "shapes": {"x": (1, 3, 8, 8)}}
    with pytest.raises(kilnrt.CancelledError):
        kilnrt.build(model, on_progress=lambda stage, done, total: False, **options)
    with pytest.raises(ZeroDivisionError):
        kilnrt.build(model, on_progress=lambda stage, done, total: 1 / 0, **options)
    calls = []
    kilnrt.build(model, on_progress=lambda *call: calls.append(call), **options)
    assert all(done <= total for _, done, total in calls)
    assert {"importing", "simplifying", "tuning", "loading"} <= {stage for stage, _, _ in calls}


INTERRUPTED = """
import os, signal, sys, threading, numpy as np, kilnrt
signal.signal(signal.SIGINT, signal.default_int_handler)
net = kilnrt.Network()
for size in range(3000, 3200):
    x = net.input(f"x{size}", "float32", [size, size])
    net.output(f"y{size}", net.matmul(x, x))
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    net.build(device="cpu", effort=3, timing_cache="")
except KeyboardInterrupt:
    print(kilnrt.build(sys.argv[1], device="cpu", effort=0).run(np.ones(1, "f4"))["y"])
"""


def test_ctrl_c_stops_a_long_build():
    command = [sys.executable, "-c", INTERRUPTED, echo_model(Path("m.onnx"), [1])]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "[1.]\n", "")


FORKED = """
import os, sys, time, numpy as np, kilnrt
engine = kilnrt.build(sys.argv[1], device="cpu", threads=3, effort=0)
x = np.ones((4, 3, 64, 64), "f4")
want = engine.run(x, 1)["z"]
time.sleep(0.05)  # The workers fall asleep.
if os.fork() == 0:
    print(np.array_equal(engine.run(x, 1)["z"], want))
else:
    print(os.wait()[1])
"""


def test_a_forked_child_runs_and_ends(model):
    done = subprocess.run([sys.executable, "-c", FORKED, model], capture_output=True, text=True, timeout=120)
    assert done.stdout == "True\n0\n", done.stderr


def test_check_lists_every_problem(model):
    assert kilnrt.check(model) == kilnrt.Report([], [])
    nodes = [helper.make_node("Mystery", ["x"], [name], name, domain="acme") for name in ("a", "b")]
    path = save_model(Path("m.onnx"), nodes, {"x": [2]}, ["a", "b"])
    report = kilnrt.check(path)
    assert report == kilnrt.check(onnx.load(path))
    assert not report.ok
    assert [finding.node for finding in report.unsupported] == ["a", "b"]
    assert "Mystery" in str(report)


ALONE = """
import sys
sys.modules.update(dict.fromkeys(["onnx", "ml_dtypes", "PIL", "torch", "typing_extensions"]))
import kilnrt, numpy
engine = kilnrt.build("m.onnx", device="cpu", effort=0)
print(engine.run(numpy.zeros(1, engine.inputs[0].dtype)))
"""


def test_numpy_is_the_only_package_needed():
    echo_model(Path("m.onnx"), [1], ml_dtypes.bfloat16)
    done = subprocess.run([sys.executable, "-c", ALONE], capture_output=True, text=True)
    assert "dtype=[('bfloat16', '<u2')]" in done.stdout, done.stderr
